// The attributes and episode boundaries of a Group.

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/user_attributes.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

absl::Status StoreEpisodeStarts(hid_t group, Dims starts) {
  if (starts.empty()) return RemoveAnyAttribute(group, kEpisodesAttribute);
  return WriteAnyAttribute(group, {kEpisodesAttribute, ListOf(starts)});
}

void Group::ForgetStaleAttributes() {
  if (const int64_t now = session_->AttributeVersion();
      attributes_.version != now)
    attributes_ = {.version = now};
}

absl::StatusOr<AttributeTable> Group::AttributesOf(
    absl::Span<const std::string> names) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  ForgetStaleAttributes();
  // The attributes of a compound belong to the whole, and not to its fields.
  if (!attributes_.has_own && (!fields_ || fields_->empty())) {
    TDICT_ASSIGN_OR_RETURN(Attributes own, ReadUserAttributes(id()));
    attributes_.table.Set(kDictItself, std::move(own));
  }
  attributes_.has_own = true;
  for (const std::string& name : names) {
    if (fields_ || attributes_.members.contains(name)) continue;
    TDICT_ASSIGN_OR_RETURN(const Member member, Open(name, Use::kLook));
    if (member.leaf != nullptr && member.leaf->object() >= 0) {
      TDICT_ASSIGN_OR_RETURN(Attributes list,
                             ReadUserAttributes(member.leaf->object()));
      attributes_.table.Set(name, std::move(list));
    }
    attributes_.members.insert(name);
  }
  return attributes_.table;
}

absl::StatusOr<Id> Group::ObjectToAnnotate(Owner owner) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckWritable());
  if (fields_ && (owner || !fields_->empty()))
    return Precondition("a field of an HDF5 compound cannot have attributes");
  TDICT_ASSIGN_OR_RETURN(const Member member,
                         owner ? Open(*owner, Use::kLook) : Member());
  const hid_t object = member.leaf != nullptr ? member.leaf->object() : id();
  if (object < 0)
    return Invalid("a link that is not followed cannot have attributes");
  if (!session_->Holds(object))
    return Precondition(
        "an object in another file is read-only; open that file");
  return Id::Share(object);
}

absl::StatusOr<Boundaries> Group::GetBoundaries() {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  if (boundaries_ != nullptr) return *boundaries_;
  std::vector<int64_t> starts;
  if (HasAttribute(id(), kEpisodesAttribute)) {
    const Value stored = ReadAnyAttribute(id(), kEpisodesAttribute).value;
    TDICT_ASSIGN_OR_RETURN(starts, ReadIntegers(&stored, kEpisodesAttribute));
    // The file may be open with a batch size of the caller's.
    TDICT_RETURN_IF_ERROR(
        Annotate(AsDataLoss(CheckEpisodeStarts(
                     starts, {std::numeric_limits<int64_t>::max()})),
                 Printable(session_->path())));
  }
  boundaries_ = std::make_shared<Boundaries>(std::move(starts));
  return *boundaries_;
}

absl::Status Group::StoreBoundaries(Boundaries boundaries) {
  return session_->Modify(Session::Change::kContent, [&] {
    if (boundaries_ == nullptr) boundaries_ = std::make_shared<Boundaries>();
    *boundaries_ = std::move(boundaries);
    // A recorder adds one episode at a time, and the attribute has them all.
    session_->Defer(
        boundaries_.get(),
        [latest = boundaries_, group = std::make_shared<Id>(Id::Share(id()))] {
          std::vector<int64_t> starts;
          latest->AppendTo(starts, std::numeric_limits<int64_t>::max());
          return StoreEpisodeStarts(group->get(), starts);
        });
    return absl::OkStatus();
  });
}

}  // namespace tdict::internal::h5
