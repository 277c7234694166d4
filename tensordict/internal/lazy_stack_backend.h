#ifndef TDICT_TENSORDICT_INTERNAL_LAZY_STACK_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_LAZY_STACK_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/key_filter.h"

namespace tdict::internal {

// Dicts of one batch size, seen as one dict with a further dimension. Its keys
// are those that every member has.
class LazyStackBackend final : public Backend {
 public:
  static const Capabilities kCapabilities;

  // There is at least one member, all have one batch size, and `stack_dim` is
  // in range.
  static TensorDict Make(
      std::vector<TensorDict> members, int stack_dim,
      std::optional<std::string> stack_dim_name = std::nullopt);

  // Null for another kind of backend.
  static const LazyStackBackend* Of(const TensorDict& dict) {
    return Downcast<LazyStackBackend>(dict);
  }

  LazyStackBackend(std::vector<TensorDict> members, int stack_dim,
                   std::optional<std::string> stack_dim_name);

  const std::vector<TensorDict>& members() const { return members_.get(); }
  int stack_dim() const { return stack_dim_; }
  std::optional<std::string> stack_dim_name() const {
    return names().empty() ? std::nullopt : names()[stack_dim_];
  }

  // A stack like this one, of what `make` gives for each member's position.
  absl::StatusOr<TensorDict> MapMembers(
      absl::FunctionRef<absl::StatusOr<TensorDict>(size_t)> make) const;

  absl::StatusOr<Attributes> GetAttributes(Owner owner) const override {
    return members()[0].backend().GetAttributes(owner);
  }
  absl::StatusOr<AttributeTable> AllAttributes() const override {
    return members()[0].backend().AllAttributes();
  }
  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  absl::Status ChangeMembers(
      absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> change)
      override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  void ListPages(const Rows& rows, PageList& pages) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&)> visit) const override;

 private:
  absl::Status OnChangeShape(const Shape& new_batch_size,
                             const DimNames& new_names, Phase phase) override;

  PinnedMembers members_;
  int stack_dim_;
};

// False only if writing `source` to one member leaves it as it was for the
// next.
bool MayAlias(const TensorDict& member, const TensorDict& source);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_LAZY_STACK_BACKEND_H_
