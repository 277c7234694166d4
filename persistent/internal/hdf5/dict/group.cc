#include "tdict/persistent/internal/hdf5/dict/group.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

absl::Status StoreBatch(hid_t group, Dims batch_size, const DimNames& names) {
  if (!HasAttribute(group, kVersionAttribute))
    TDICT_RETURN_IF_ERROR(
        WriteAttribute(group, kVersionAttribute, kFirstVersion));
  TDICT_RETURN_IF_ERROR(
      WriteAttribute(group, kBatchSizeAttribute, ListOf(batch_size)));
  if (names.empty()) return RemoveAttribute(group, kNamesAttribute);
  TDICT_ASSIGN_OR_RETURN(const Value json,
                         JsonWriter().Names(names, batch_size.size()).Finish());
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

absl::StatusOr<const Aliases*> Group::FindAliases() const {
  if (!catalog_->aliases) {
    TDICT_ASSIGN_OR_RETURN(catalog_->aliases,
                           Aliases::Survey(session_->file()));
  }
  return &*catalog_->aliases;
}

absl::Status Group::CheckUnlinkable(const std::string& name,
                                    Unlinking how) const {
  const LibraryLock lock;
  if (H5Lexists(id(), name.c_str(), H5P_DEFAULT) <= 0) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Aliases* aliases, FindAliases());
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> links,
                         aliases->Through(id(), name));
  if (links.empty()) return absl::OkStatus();
  // They may have been moved or deleted since the survey.
  TDICT_ASSIGN_OR_RETURN(catalog_->aliases, Aliases::Survey(session_->file()));
  TDICT_ASSIGN_OR_RETURN(links, catalog_->aliases->Through(id(), name));
  const std::string own = absl::StrCat(
      "/", absl::StrJoin(key_.value_or(Key()).Child(name).names(), "/"), "/");
  std::erase_if(links, [&](const std::string& link) {
    return how == Unlinking::kDeleting && (link + "/").starts_with(own);
  });
  if (links.empty()) return absl::OkStatus();
  return Precondition("the soft link ", Quote(links[0]), " leads through ",
                      Quote(name),
                      ", and would be altered too; delete that link first");
}

absl::Status Group::CheckRestorable(const std::string& name,
                                    bool keeps_type) const {
  const LibraryLock lock;
  if (!keeps_type && !stored_batch_size_)
    return Precondition(
        "its HDF5 type cannot hold those values, and is kept; Set() replaces "
        "the whole leaf");
  H5L_info_t link{};
  TDICT_RETURN_IF_ERROR(Check(
      H5Lget_info(id(), name.c_str(), &link, H5P_DEFAULT), "read a link"));
  TDICT_ASSIGN_OR_RETURN(
      const Id object,
      Own(H5Oopen(id(), name.c_str(), session_->links()), "open an object"));
  TDICT_ASSIGN_OR_RETURN(const int64_t links, CountLinks(object.get()));
  TDICT_ASSIGN_OR_RETURN(const Aliases* aliases, FindAliases());
  if (link.type == H5L_TYPE_HARD && links == 1 && !aliases->has_references())
    return absl::OkStatus();
  return Precondition("this needs the dataset to be rewritten, but ",
                      aliases->has_references()
                          ? "references in the file may lead"
                          : "another link leads",
                      " to the old one; work on a copy from SaveH5()");
}

absl::Status Group::CheckMove(const std::string& name, const Group& target) {
  const LibraryLock lock;
  if (session_ != target.session_ &&
      session_->file() == target.session_->file())
    return Precondition(
        "cannot move an entry between two openings of one file");
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name, Use::kLook));
  if (member.group != nullptr && !member.group->fields_ &&
      std::ranges::count(target.lineage_, member.group->lineage_.back()) > 0)
    return Invalid("cannot move a group into itself");
  H5L_info_t link{};
  TDICT_RETURN_IF_ERROR(Check(
      H5Lget_info(id(), name.c_str(), &link, H5P_DEFAULT), "read a link"));
  if (link.type == H5L_TYPE_SOFT) {
    std::string path(link.u.val_size, '\0');
    TDICT_RETURN_IF_ERROR(Check(
        H5Lget_val(id(), name.c_str(), path.data(), path.size(), H5P_DEFAULT),
        "read a link"));
    if (!path.starts_with('/'))
      return Precondition(
          "it is a relative soft link, which would lead elsewhere from another "
          "group");
  }
  return CheckUnlinkable(name, Unlinking::kRenaming);
}

absl::Status Group::Change(absl::FunctionRef<absl::Status()> change) {
  return session_->Modify(Session::Change::kStructure, [&] {
    if (!catalog_->extents.empty()) catalog_->extents.clear();
    TDICT_RETURN_IF_ERROR(RemoveAttribute(id(), kMetadataChecksumAttribute));
    return change();
  });
}

bool Group::StoresChanges() const {
  return session_->writable() && !fields_ && session_->Holds(id());
}

absl::Status Group::SetBatch(const Shape& batch_size, const DimNames& names) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  if (StoresChanges()) {
    TDICT_RETURN_IF_ERROR(
        Change([&] { return StoreBatch(id(), batch_size, names); }));
    stored_batch_size_ = batch_size;
  }
  batch_size_ = batch_size;
  names_ = names;
  for (const auto& [name, member] : members_) {
    if (member.group != nullptr) member.group->parent_rank_ = batch_size.size();
  }
  return absl::OkStatus();
}

absl::Status Group::Grow(int64_t count) {
  const Shape grown = WithSize(batch_size_, 0, batch_size_[0] + count);
  // Someone else's group gets no attributes while its batch size can be
  // inferred.
  if (stored_batch_size_ || !inferred_ ||
      inferred_batch_size_.value_or(batch_size_) != batch_size_)
    return SetBatch(grown, names_);
  if (inferred_batch_size_) inferred_batch_size_ = grown;
  batch_size_ = grown;
  return Change(absl::OkStatus);
}

void Group::KeepOrder() const {
  session_->Defer(keys_.get(), [keys = keys_,
                                group = std::make_shared<Id>(Id::Share(id()))] {
    return StoreOrder(group->get(), keys->names());
  });
}

absl::Status Group::PrepareForMember() {
  TDICT_RETURN_IF_ERROR(LoadKeys());
  return stored_batch_size_ && stored_batch_size_ != batch_size_
             ? SetBatch(batch_size_, names_)
             : absl::OkStatus();
}

absl::Status Group::Unlink(const std::string& name) {
  constexpr std::string_view kAction = "delete an entry";
  HandOver(name, nullptr, "");
  // A reference to a freed object would lead to whatever takes its space.
  H5L_info_t link{};
  TDICT_RETURN_IF_ERROR(
      Check(H5Lget_info(id(), name.c_str(), &link, H5P_DEFAULT), kAction));
  TDICT_ASSIGN_OR_RETURN(const Aliases* aliases, FindAliases());
  if (link.type == H5L_TYPE_HARD && aliases->has_references()) {
    if (const Id object(H5Oopen(id(), name.c_str(), H5P_DEFAULT));
        object.valid())
      TDICT_RETURN_IF_ERROR(Check(H5Oincr_refcount(object.get()), kAction));
  }
  return Check(H5Ldelete(id(), name.c_str(), H5P_DEFAULT), kAction);
}

absl::Status Group::Put(const std::string& name, const Id& object) {
  return Change([&]() -> absl::Status {
    TDICT_RETURN_IF_ERROR(PrepareForMember());
    if (keys_->Find(name) < 0) {
      keys_->Append(name);
    } else {
      TDICT_RETURN_IF_ERROR(Unlink(name));
      KeepOrder();
    }
    return AddLink(id(), name, object.get());
  });
}

absl::Status Group::Restore(const std::string& name, const Id& object) {
  TDICT_ASSIGN_OR_RETURN(const Member old, Find(name));
  return Change([&]() -> absl::Status {
    TDICT_RETURN_IF_ERROR(CopyUserAttributes(old.leaf->object(), object.get()));
    return Put(name, object);
  });
}

absl::Status Group::Erase(const std::string& name) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(LoadKeys());
  // A dict that is twice a member of one lazy stack is asked twice.
  if (keys_->Find(name) < 0) return absl::OkStatus();
  return Change([&] {
    keys_->Erase(keys_->Find(name));
    if (HasAttribute(id(), kOrderAttribute)) KeepOrder();
    return Unlink(name);
  });
}

absl::Status Group::Rename(const std::string& from, const std::string& to) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(LoadKeys());
  if (keys_->Find(from) < 0) return absl::OkStatus();
  return Change([&] {
    keys_->Rename(keys_->Find(from), to);
    KeepOrder();
    HandOver(from, this, to);
    return Check(
        H5Lmove(id(), from.c_str(), id(), to.c_str(), H5P_DEFAULT, H5P_DEFAULT),
        "rename an entry");
  });
}

absl::Status Group::Move(const std::string& from, Group& target,
                         const std::string& to) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(LoadKeys());
  const bool same_file = session_ == target.session_;
  TDICT_RETURN_IF_ERROR(target.Change([&]() -> absl::Status {
    TDICT_RETURN_IF_ERROR(target.PrepareForMember());
    target.keys_->Append(to);
    const auto transfer = same_file ? H5Lmove : H5Ocopy;
    TDICT_RETURN_IF_ERROR(Check(transfer(id(), from.c_str(), target.id(),
                                         to.c_str(), H5P_DEFAULT, H5P_DEFAULT),
                                "move an entry"));
    TDICT_RETURN_IF_ERROR(NoteVersion(
        target.id(),
        Id(H5Oopen(target.id(), to.c_str(), session_->links())).get()));
    if (!same_file) return absl::OkStatus();
    return Change([&] {
      keys_->Erase(keys_->Find(from));
      if (HasAttribute(id(), kOrderAttribute)) KeepOrder();
      HandOver(from, &target, to);
      return absl::OkStatus();
    });
  }));
  if (same_file) return absl::OkStatus();
  // The copy must be safe before the original goes.
  TDICT_RETURN_IF_ERROR(target.session_->Flush());
  return Erase(from);
}

void Group::SetPlace(const Group* parent, std::string_view name) {
  key_ = parent != nullptr && parent->key_
             ? std::optional(parent->key_->Child(name))
             : std::nullopt;
  if (parent != nullptr) {
    // A compound is no group in the file, so it has only its ancestors.
    lineage_.erase(lineage_.begin(), lineage_.end() - int{!fields_});
    lineage_.insert(lineage_.begin(), parent->lineage_.begin(),
                    parent->lineage_.end());
  }
  for (const auto& [own_name, member] : members_) {
    if (member.group != nullptr) member.group->SetPlace(this, own_name);
  }
}

void Group::HandOver(const std::string& from, Group* target,
                     const std::string& to) {
  looked_at_.erase(from);
  attributes_.members.erase(from);
  attributes_.table.Set(from, {});
  auto moved = members_.extract(from);
  if (!moved) return;
  if (const std::shared_ptr<Group>& group = moved.mapped().group) {
    group->SetPlace(target, to);
    group->parent_rank_ = target != nullptr ? target->batch_size_.size() : 0;
  }
  if (target != nullptr)
    target->members_.emplace(to, std::move(moved.mapped()));
}

}  // namespace tdict::internal::h5
