#include "tdict/persistent/internal/group.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hdf5.h"
#include "tdict/persistent/internal/attributes.h"
#include "tdict/persistent/internal/links.h"
#include "tdict/serialization/internal/json.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

absl::Status StoreBatch(hid_t group, Dims batch_size, const DimNames& names) {
  if (!HasAttribute(group, kVersionAttribute))
    TDICT_RETURN_IF_ERROR(
        WriteAttribute(group, kVersionAttribute, kFormatVersion));
  TDICT_RETURN_IF_ERROR(
      WriteAttribute(group, kBatchSizeAttribute, ListOf(batch_size)));
  if (names.empty()) return RemoveAttribute(group, kNamesAttribute);
  TDICT_ASSIGN_OR_RETURN(const Value json,
                         JsonWriter().Names(names, batch_size.size()).Finish());
  // HDF5 never frees the old text, so a long run of appends must not rewrite
  // it.
  TDICT_ASSIGN_OR_RETURN(const Value old,
                         ReadAttribute(group, kNamesAttribute));
  return old == json ? absl::OkStatus()
                     : WriteAttribute(group, kNamesAttribute, json);
}

std::string Group::ChecksumAttribute(std::string_view name) const {
  if (!fields_) return kChecksumAttribute;
  return absl::StrCat(kChecksumAttribute, ":", absl::StrJoin(*fields_, "/"),
                      "/", name);
}

absl::Status Group::CheckChangeable() const {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckWritable());
  if (fields_)
    return Precondition(
        "the fields and the length of an HDF5 compound are fixed; Set() its "
        "Materialize() in its place first");
  if (!session_->Holds(id()))
    return Precondition("a group in another file is read-only; open that file");
  return absl::OkStatus();
}

absl::Status Group::SetBatch(const Shape& batch_size, const DimNames& names) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  if (session_->writable() && !fields_ && session_->Holds(id())) {
    TDICT_RETURN_IF_ERROR(session_->Modify(Session::Change::kStructure, [&] {
      return StoreBatch(id(), batch_size, names);
    }));
    stored_batch_size_ = batch_size;
  }
  batch_size_ = batch_size;
  names_ = names;
  for (const auto& [name, member] : members_) {
    if (member.group != nullptr) member.group->parent_rank_ = batch_size.size();
  }
  return absl::OkStatus();
}

absl::Status Group::Put(const std::string& name, const Id& object) {
  return session_->Modify(Session::Change::kStructure, [&]() -> absl::Status {
    // The new member may fit only a batch size that is set but not yet stored.
    if (stored_batch_size_ && stored_batch_size_ != batch_size_)
      TDICT_RETURN_IF_ERROR(SetBatch(batch_size_, names_));
    if (H5Lexists(id(), name.c_str(), H5P_DEFAULT) <= 0) {
      if (keys_) keys_->push_back(name);
      return AddLink(id(), name, object.get());
    }
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, Keys());
    Forget(name);
    TDICT_RETURN_IF_ERROR(
        Check(H5Ldelete(id(), name.c_str(), H5P_DEFAULT), "replace an entry"));
    TDICT_RETURN_IF_ERROR(AddLink(id(), name, object.get()));
    return StoreOrder(id(), keys);
  });
}

absl::Status Group::Restore(const std::string& name, const Id& object) {
  TDICT_ASSIGN_OR_RETURN(const Member old, Find(name));
  return session_->Modify(Session::Change::kStructure, [&]() -> absl::Status {
    TDICT_RETURN_IF_ERROR(CopyUserAttributes(old.leaf->object(), object.get()));
    return Put(name, object);
  });
}

absl::Status Group::Erase(const std::string& name) {
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> keys, Keys());
  std::erase(keys, name);
  return session_->Modify(Session::Change::kStructure, [&]() -> absl::Status {
    Forget(name);
    keys_ = keys;
    TDICT_RETURN_IF_ERROR(
        Check(H5Ldelete(id(), name.c_str(), H5P_DEFAULT), "delete an entry"));
    return HasAttribute(id(), kOrderAttribute) ? StoreOrder(id(), keys)
                                               : absl::OkStatus();
  });
}

absl::Status Group::Rename(const std::string& from, const std::string& to) {
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> keys, Keys());
  std::ranges::replace(keys, from, to);
  return session_->Modify(Session::Change::kStructure, [&]() -> absl::Status {
    if (auto moved = members_.extract(from)) {
      if (moved.mapped().group != nullptr && key_)
        moved.mapped().group->SetKey(key_->Child(to));
      members_.emplace(to, std::move(moved.mapped()));
    }
    keys_ = keys;
    TDICT_RETURN_IF_ERROR(Check(
        H5Lmove(id(), from.c_str(), id(), to.c_str(), H5P_DEFAULT, H5P_DEFAULT),
        "rename an entry"));
    return StoreOrder(id(), keys);
  });
}

void Group::SetKey(const std::optional<Key>& key) {
  key_ = key;
  for (const auto& [name, member] : members_) {
    if (member.group != nullptr)
      member.group->SetKey(key ? std::optional(key->Child(name))
                               : std::nullopt);
  }
}

void Group::Forget(const std::string& name) {
  const auto forgotten = members_.extract(name);
  if (forgotten && forgotten.mapped().group != nullptr)
    forgotten.mapped().group->SetKey(std::nullopt);
}

}  // namespace tdict::internal::h5
