// How a Group finds its members, and its batch size.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/persistent/internal/hdf5/leaves/dataset.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/nested_leaf.h"
#include "tdict/persistent/internal/hdf5/leaves/non_tensor_leaf.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

// The entries of groups that were reached before by another link may be this
// many, and this many more for each other entry.
constexpr int64_t kFreeRepeats = 4096;
constexpr int64_t kRepeatsPerEntry = 32;

Member OpaqueMember(Id object, std::string description) {
  return {.leaf = MakeOpaqueLeaf(std::move(object), std::move(description))};
}

template <typename T>
absl::StatusOr<Member> AsMember(absl::StatusOr<std::shared_ptr<T>> leaf) {
  if (!leaf.ok()) return leaf.status();
  return Member{.leaf = *std::move(leaf)};
}

void KeepCommonFront(Dims sizes, std::optional<Shape>& common) {
  if (!common) common.emplace(sizes.begin(), sizes.end());
  common->erase(std::ranges::mismatch(*common, sizes).in1, common->end());
}

}  // namespace

absl::StatusOr<std::shared_ptr<Group>> Group::OpenRoot(
    const std::shared_ptr<Session>& session) {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(Id id, Own(H5Gopen2(session->file(), "/", H5P_DEFAULT),
                                    "open the root group"));
  auto group = std::make_shared<Group>(session, std::move(id));
  group->catalog_ = std::make_shared<Catalog>();
  group->key_.emplace();
  TDICT_ASSIGN_OR_RETURN(group->lineage_.emplace_back(),
                         IdentityOf(group->id()));
  TDICT_RETURN_IF_ERROR(group->ReadStoredBatch());
  Shape parent_batch_size;
  for (const std::string& name : session->options().subtree.names()) {
    TDICT_ASSIGN_OR_RETURN(const Member member, group->Open(name, Use::kLook));
    if (member.group == nullptr)
      return Invalid("the subtree ", session->options().subtree,
                     " is not a group");
    parent_batch_size = group->stored_batch_size_.value_or(parent_batch_size);
    group = member.group;
  }
  const std::optional<Shape>& given = session->options().batch_size;
  if (given && given != group->stored_batch_size_)
    TDICT_RETURN_IF_ERROR(group->Impose(*given));
  group->Settle(parent_batch_size, {});
  return group;
}

absl::Status Group::LoadKeys() {
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  if (keys_ != nullptr) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(session_->CheckCurrent());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListLinks(id()));
  if (catalog_->listed.insert(lineage_.back()).second) {
    catalog_->distinct_entries += std::ssize(names);
  } else {
    const int64_t limit =
        kFreeRepeats + kRepeatsPerEntry * catalog_->distinct_entries;
    if (catalog_->repeated_entries + std::ssize(names) > limit)
      return Exhausted(
          "the links of ", Printable(session_->path()),
          " repeat its groups so often that it passes the limit of ", limit,
          " repeated entries; open one subtree");
    catalog_->repeated_entries += std::ssize(names);
  }
  keys_ = std::make_shared<KeyTable>();
  for (const std::string& name : names) keys_->Append(name);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Group::Keys() {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(LoadKeys());
  return keys_->names();
}

std::optional<EntryInfo> Group::Recall(std::string_view name) const {
  const LibraryLock lock;
  const auto found = looked_at_.find(name);
  if (found == looked_at_.end() || !session_->CheckCurrent().ok() ||
      !StartsWith(found->second.shape, batch_size_))
    return std::nullopt;
  return found->second;
}

absl::StatusOr<Member> Group::Find(std::string_view name, Use use) {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(Member member, Open(name, use));
  if (member.group != nullptr) {
    member.group->Settle(batch_size_, names_);
  } else if (!member.leaf->Fits(batch_size_)) {
    return DataLoss(Quote(name), " has shape ",
                    ShapeToString(member.leaf->extent().value_or(Dims())),
                    ", which does not start with the batch size ",
                    ShapeToString(batch_size_), " that ",
                    Printable(session_->path()),
                    " records; give another in H5OpenOptions");
  }
  return member;
}

absl::StatusOr<Member> Group::Open(std::string_view name, Use use) {
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  if (const auto found = members_.find(name); found != members_.end())
    return found->second;
  TDICT_RETURN_IF_ERROR(session_->CheckCurrent());
  const std::string text(name);
  const htri_t exists = fields_ ? keys_->Find(name) >= 0
                        : IsLinkName(name)
                            ? H5Lexists(id(), text.c_str(), session_->links())
                            : 0;
  TDICT_RETURN_IF_ERROR(Check(exists, "look up a name"));
  if (exists == 0) return NoSuchKey(name);
  std::vector<std::string> fields =
      fields_.value_or(std::vector<std::string>());
  fields.push_back(text);
  TDICT_ASSIGN_OR_RETURN(
      Member member,
      Annotate(fields_ ? OpenDataset(Id::Share(id()), text, std::move(fields))
                       : OpenLink(text),
               Printable(session_->path()), ": ", Quote(name)));
  // Most leaves have no attributes. Noting that now saves opening them again.
  ForgetStaleAttributes();
  if (const hid_t object = member.leaf ? member.leaf->object() : -1;
      object < 0 || !HasUserAttributes(object))
    attributes_.members.insert(text);
  if (use == Use::kKeep || member.group != nullptr) {
    looked_at_.erase(name);
    members_.emplace(text, member);
  } else if (const absl::StatusOr<EntryInfo> info =
                 member.leaf->Describe({{}, Window()});
             info.ok() && info->kind == EntryKind::kTensor) {
    looked_at_.emplace(text, *info);
  }
  return member;
}

absl::StatusOr<Member> Group::FindApart(std::string_view name) {
  const LibraryLock lock;
  auto kept = members_.extract(name);
  absl::StatusOr<Member> member = Open(name, Use::kLook);
  members_.erase(name);
  if (kept) members_.insert(std::move(kept));
  if (member.ok() && member->group != nullptr) {
    // Opening it again and again must not count as links that repeat it.
    member->group->catalog_ = std::make_shared<Catalog>();
    TDICT_RETURN_IF_ERROR(member->group->Impose({}));
  }
  return member;
}

absl::StatusOr<Member> Group::OpenLink(const std::string& name) const {
  H5L_info_t link{};
  TDICT_RETURN_IF_ERROR(
      Check(H5Lget_info(id(), name.c_str(), &link, session_->links()),
            "read a link"));
  absl::StatusOr<Id> object =
      Own(H5Oopen(id(), name.c_str(), session_->links()), "open an object");
  if (!object.ok()) {
    if (link.type == H5L_TYPE_HARD) {
      if (!absl::StrContains(object.status().message(),
                             "bad version number for"))
        return object.status();
      return OpaqueMember({},
                          absl::StrCat("object that needs a newer HDF5 than ",
                                       H5_VERS_MAJOR, ".", H5_VERS_MINOR));
    }
    return OpaqueMember(
        {}, link.type == H5L_TYPE_SOFT ? "dangling link" : "external link");
  }
  const H5I_type_t type = H5Iget_type(object->get());
  if (type == H5I_GROUP) return OpenGroup(*std::move(object), name);
  if (type != H5I_DATASET)
    return OpaqueMember(*std::move(object), "named datatype");
  if (session_->options().follow_external) {
    // Only H5Dopen2() heeds where the sources of a virtual dataset are, and
    // only for a dataset that is not open yet.
    *object = Id();
    TDICT_ASSIGN_OR_RETURN(
        *object,
        Own(H5Dopen2(id(), name.c_str(), session_->links()), "open a dataset"));
  }
  return OpenDataset(*std::move(object), name, {});
}

absl::StatusOr<Member> Group::OpenGroup(Id id, const std::string& name) const {
  TDICT_ASSIGN_OR_RETURN(std::string identity, IdentityOf(id.get()));
  if (std::ranges::count(lineage_, identity) > 0) {
    ++catalog_->ancestor_links;
    return OpaqueMember(std::move(id), "link to an ancestor");
  }
  if (lineage_.size() > kMaxDepth)
    return DataLoss("groups nest deeper than the limit of ", kMaxDepth);
  TDICT_ASSIGN_OR_RETURN(const Value encoding,
                         ReadAttribute(id.get(), kEncodingAttribute));
  if (encoding == Value(kNestedEncoding))
    return AsMember(OpenNestedLeaf(session_, std::move(id)));
  std::shared_ptr<Group> child = NewChild(std::move(id), name);
  child->lineage_.push_back(std::move(identity));
  TDICT_RETURN_IF_ERROR(child->ReadStoredBatch());
  return Member{.group = std::move(child)};
}

absl::StatusOr<Member> Group::OpenDataset(
    Id id, const std::string& name, std::vector<std::string> fields) const {
  if (!session_->options().follow_external) {
    TDICT_ASSIGN_OR_RETURN(const bool outside, IsStoredOutside(id.get()));
    if (outside)
      return OpaqueMember(std::move(id), "dataset in external storage");
  } else {
    TDICT_ASSIGN_OR_RETURN(const std::optional<std::string> missing,
                           FindMissingSource(*session_, id.get()));
    if (missing)
      return OpaqueMember(
          std::move(id), absl::StrCat("virtual dataset whose source ", *missing,
                                      " is missing"));
  }
  if (H5Sget_simple_extent_type(Id(H5Dget_space(id.get())).get()) == H5S_NULL)
    return OpaqueMember(std::move(id), "dataset with a null dataspace");
  TDICT_ASSIGN_OR_RETURN(Dataset dataset,
                         Dataset::Open(session_, Id::Share(id.get()), fields));
  using Kind = ElementType::Kind;
  const ElementType& type = dataset.type();
  if (type.kind == Kind::kNumber) {
    TDICT_ASSIGN_OR_RETURN(const Value named,
                           ReadAttribute(id.get(), kDTypeAttribute));
    if (const auto* text = named.As<std::string>();
        text != nullptr && !ParseDType(*text).ok())
      return OpaqueMember(std::move(id), "tensor of " + *text);
    return AsMember(DenseLeaf::Open(std::move(dataset)));
  }
  if (type.kind == Kind::kText || type.is_numpy())
    return AsMember(OpenNonTensorLeaf(std::move(dataset)));
  if (type.kind == Kind::kSequence) {
    if (dataset.shape().size() == 1 && type.dims.empty())
      return Member{.leaf = OpenSequenceLeaf(std::move(dataset))};
    return OpaqueMember(
        std::move(id), "variable-length numbers that are not in one dimension");
  }
  if (type.kind != Kind::kCompound)
    return OpaqueMember(std::move(id), type.description);
  std::shared_ptr<Group> child = NewChild(std::move(id), name);
  child->fields_ = std::move(fields);
  child->keys_ = std::make_shared<KeyTable>();
  for (const std::string& field : type.fields) child->keys_->Append(field);
  child->stored_batch_size_ = dataset.shape();
  return Member{.group = std::move(child)};
}

std::shared_ptr<Group> Group::NewChild(Id id, std::string_view name) const {
  auto child = std::make_shared<Group>(session_, std::move(id));
  child->catalog_ = catalog_;
  if (key_) child->key_ = key_->Child(name);
  child->lineage_ = lineage_;
  return child;
}

absl::Status Group::ReadStoredBatch() {
  TDICT_ASSIGN_OR_RETURN(const Value version,
                         ReadAttribute(id(), kVersionAttribute));
  if (version.is_null()) return absl::OkStatus();
  if (version != Value(kFirstVersion) && version != Value(kNumberStackVersion))
    return Unimplemented(
        "the group is in version ", version,
        " of tdict's HDF5 layout, and this tdict reads up to version ",
        kNumberStackVersion);
  TDICT_ASSIGN_OR_RETURN(const Value sizes,
                         ReadAttribute(id(), kBatchSizeAttribute));
  TDICT_ASSIGN_OR_RETURN(stored_batch_size_,
                         ReadShape(&sizes, kBatchSizeAttribute));
  TDICT_RETURN_IF_ERROR(
      AsDataLoss(CountElements(*stored_batch_size_).status()));
  TDICT_ASSIGN_OR_RETURN(const Value text,
                         ReadAttribute(id(), kNamesAttribute));
  if (text.is_null()) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::string_view json,
                         ReadString(&text, kNamesAttribute));
  TDICT_ASSIGN_OR_RETURN(const Value names, ParseJson(json));
  TDICT_ASSIGN_OR_RETURN(names_, ReadNames(&names));
  return absl::OkStatus();
}

std::optional<Shape> Group::Extent() {
  if (stored_batch_size_) return stored_batch_size_;
  if (std::exchange(inferred_, true)) return inferred_batch_size_;
  if (const auto known = catalog_->extents.find(lineage_.back());
      known != catalog_->extents.end())
    return inferred_batch_size_ = known->second;
  const int64_t ancestor_links = catalog_->ancestor_links;
  inferred_batch_size_ = Infer();
  // By another path, an ancestor would be a child. [] fits whatever it holds.
  catalog_->extents[lineage_.back()] =
      catalog_->ancestor_links == ancestor_links ? inferred_batch_size_
                                                 : Shape();
  return inferred_batch_size_;
}

std::optional<Shape> Group::Infer() {
  std::optional<Shape> common;
  std::vector<Shape> preferred;
  // What cannot be read is reported to whoever asks for it.
  for (const std::string& name : Keys().value_or(std::vector<std::string>())) {
    if (common && common->empty()) break;
    const Member member = Open(name, Use::kLook).value_or(Member());
    if (member.group != nullptr) {
      if (const std::optional<Shape> sizes = member.group->Extent())
        KeepCommonFront(*sizes, common);
    } else if (member.leaf != nullptr) {
      if (const std::optional<Dims> sizes = member.leaf->extent())
        KeepCommonFront(*sizes, common);
      if (const Dims sizes = member.leaf->preferred_extent(); !sizes.empty())
        preferred.emplace_back(sizes.begin(), sizes.end());
    }
  }
  // A string for each row should index with the rows.
  for (const Shape& sizes : preferred) {
    if (common && StartsWith(*common, {sizes[0]}))
      KeepCommonFront(sizes, common);
  }
  return common;
}

void Group::Settle(Dims parent_batch_size, const DimNames& parent_names) {
  parent_rank_ = parent_batch_size.size();
  if (!std::exchange(settled_, true)) {
    batch_size_ = Extent().value_or(Shape());
    if (!StartsWith(batch_size_, parent_batch_size))
      batch_size_.assign(parent_batch_size.begin(), parent_batch_size.end());
    if (!stored_batch_size_) names_ = parent_names;
  }
  if (!names_.empty()) names_.resize(batch_size_.size());
}

absl::Status Group::Impose(const Shape& batch_size) {
  TDICT_RETURN_IF_ERROR(CountElements(batch_size).status());
  settled_ = true;
  batch_size_ = batch_size;
  if (batch_size.empty()) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, Keys());

  for (const std::string& name : keys) {
    TDICT_ASSIGN_OR_RETURN(const Member member, Open(name, Use::kLook));
    if (member.group != nullptr) {
      if (!StartsWith(member.group->Extent().value_or(batch_size), batch_size))
        TDICT_RETURN_IF_ERROR(
            Annotate(member.group->Impose(batch_size), Quote(name)));
    } else if (!member.leaf->Fits(batch_size)) {
      return Invalid(Quote(name), ": shape ",
                     ShapeToString(member.leaf->extent().value_or(Dims())),
                     " does not start with the batch size ",
                     ShapeToString(batch_size));
    }
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal::h5
