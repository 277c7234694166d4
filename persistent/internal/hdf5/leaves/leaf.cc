#include "tdict/persistent/internal/hdf5/leaves/leaf.h"

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"

namespace tdict::internal::h5 {
namespace {

class OpaqueLeaf final : public Leaf {
 public:
  OpaqueLeaf(Id object, std::string description)
      : object_(std::move(object)),
        opaque_{.description = std::move(description)} {}

  hid_t object() const override { return object_.get(); }

  absl::StatusOr<EntryInfo> Describe(const Part& /*part*/) const override {
    return Entry(opaque_).Describe();
  }

  absl::StatusOr<Entry> Read(const Part& /*part*/) const override {
    return opaque_;
  }

  absl::StatusOr<Id> Write(const Part& part, const Entry& source,
                           CheckRewrite /*check*/, Phase phase) const override {
    TDICT_RETURN_IF_ERROR(
        WriteEntry(opaque_, part.rows, source, part.window.axes.size(), phase));
    return Id();
  }

  absl::StatusOr<Id> PrepareAppend(Dims /*batch_size*/, const Entry& rows,
                                   CheckRewrite /*check*/,
                                   Phase phase) const override {
    TDICT_RETURN_IF_ERROR(WriteEntry(opaque_, nullptr, rows, 0, phase));
    return Id();
  }

  absl::Status Append(Dims /*batch_size*/, const Entry& /*rows*/,
                      int64_t /*count*/) override {
    return absl::OkStatus();
  }

 private:
  Id object_;
  Opaque opaque_;
};

}  // namespace

std::shared_ptr<Leaf> MakeOpaqueLeaf(Id object, std::string description) {
  return std::make_shared<OpaqueLeaf>(std::move(object),
                                      std::move(description));
}

}  // namespace tdict::internal::h5
