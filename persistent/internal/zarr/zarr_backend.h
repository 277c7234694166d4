// A Zarr group as a read-only dict, or a view of one.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_ZARR_BACKEND_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_ZARR_BACKEND_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/zarr/array.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/key_table.h"

namespace tdict::internal::zarr {

class ZarrBackend final : public Backend {
 public:
  struct Member {
    std::string name;
    // A dense leaf is `window` of `array`. It names every dimension.
    std::shared_ptr<const StoredArray> array;
    Window window;
    // A child, or any other leaf.
    std::optional<Entry> entry;
  };

  // The members fit the batch size.
  ZarrBackend(Shape batch_size, DimNames names, std::vector<Member> members,
              bool locked = false);
  ~ZarrBackend() override;

  absl::StatusOr<std::vector<std::string>> Keys() const override {
    return keys_.names();
  }
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const override;
  absl::Status PlaceLeaf(std::string_view name, const Rows& rows,
                         absl::Span<const int64_t> places,
                         const Tensor& out) const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&)> visit) const override;
  absl::Status Flush() const override { return absl::OkStatus(); }

  absl::Status ChangeAttribute(Owner /*owner*/, std::string_view /*name*/,
                               const Attribute* /*attribute*/,
                               Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Set(std::string_view /*name*/, Entry /*entry*/,
                   Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Erase(std::string_view /*name*/, Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Rename(std::string_view /*from*/, std::string_view /*to*/,
                      Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Write(const Rows* /*rows*/, const TensorDict& /*source*/,
                     Phase /*phase*/) const override {
    return ReadOnly();
  }

 private:
  static constexpr Capabilities kCapabilities = {.may_alias = false};

  static absl::Status ReadOnly();
  absl::Status OnChangeShape(const Shape& new_batch_size,
                             const DimNames& new_names, Phase phase) override;
  absl::StatusOr<const Member*> Find(std::string_view name) const;
  void PinChildren(int64_t count) const;

  std::vector<Member> members_;
  KeyTable keys_;
};

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_ZARR_BACKEND_H_
