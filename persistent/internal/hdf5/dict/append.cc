#include "tdict/persistent/internal/hdf5/dict/append.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/checksums.h"
#include "tdict/persistent/internal/hdf5/dict/writer.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/user_attributes.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/walk.h"

namespace tdict::internal::h5 {
namespace {

// The rows for each leaf, all read and checked before anything changes.
class Appending {
 public:
  // `starts` are those of the episodes among the `count` new rows.
  Appending(int64_t count, std::vector<int64_t> starts)
      : count_(count), starts_(std::move(starts)) {}

  absl::Status Add(const std::shared_ptr<Group>& group,
                   const TensorDict& rows) {
    TDICT_RETURN_IF_ERROR(group->CheckChangeable());
    TDICT_RETURN_IF_ERROR(CheckMembersAlike(rows));
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, group->Keys());
    for (const std::string& key : keys) {
      if (!rows.Contains(key))
        return Invalid("the rows lack the key ", Quote(key));
    }
    TDICT_RETURN_IF_ERROR(CheckOnlyOnce(group->id()));
    if (!starts_.empty())
      TDICT_RETURN_IF_ERROR(group->GetBoundaries().status());
    groups_.push_back(group);
    return ForEachEntry(rows, [&](const std::string& name, const Entry& entry) {
      const absl::Status status = AddMember(group, name, entry);
      return status.ok() ? status : Annotate(status, Quote(name));
    });
  }

  // Rewrites the leaves that cannot grow as they are stored. This changes no
  // value, so it need not share the transaction.
  absl::Status MakeRoom() const {
    for (const auto& [group, name, rows] : leaves_) {
      TDICT_ASSIGN_OR_RETURN(const Member member, group->Find(name));
      TDICT_ASSIGN_OR_RETURN(
          const Id copy,
          member.leaf->PrepareAppend(
              group->batch_size(), rows, [](bool) { return absl::OkStatus(); },
              Phase::kCommit));
      if (copy.valid()) TDICT_RETURN_IF_ERROR(group->Restore(name, copy));
    }
    return absl::OkStatus();
  }

  absl::Status Write() const {
    for (const auto& [group, name, rows] : leaves_) {
      TDICT_ASSIGN_OR_RETURN(const Member member, group->Find(name));
      if (rows.kind() != EntryKind::kOpaque)
        TDICT_RETURN_IF_ERROR(DropChecksum(*group, name, *member.leaf));
      TDICT_RETURN_IF_ERROR(
          member.leaf->Append(group->batch_size(), rows, count_));
    }
    for (const std::shared_ptr<Group>& group : groups_) {
      if (!starts_.empty()) TDICT_RETURN_IF_ERROR(AddEpisodes(*group));
      TDICT_RETURN_IF_ERROR(group->Grow(count_));
    }
    return absl::OkStatus();
  }

 private:
  struct LeafRows {
    std::shared_ptr<Group> group;
    std::string name;
    Entry rows;
  };

  absl::Status AddEpisodes(Group& group) const {
    const int64_t old_rows = group.batch_size()[0];
    TDICT_ASSIGN_OR_RETURN(const Boundaries old, group.GetBoundaries());
    std::vector<int64_t> starts;
    old.AppendTo(starts, old_rows);
    for (const int64_t start : starts_) starts.push_back(old_rows + start);
    return group.StoreBoundaries(Boundaries(std::move(starts)));
  }

  absl::Status CheckOnlyOnce(hid_t object) {
    const LibraryLock lock;
    TDICT_ASSIGN_OR_RETURN(std::string identity, IdentityOf(object));
    if (objects_.insert(std::move(identity)).second) return absl::OkStatus();
    return Precondition(
        "it is a link to an entry that has another key too, and cannot take "
        "the rows of both");
  }

  absl::Status AddMember(const std::shared_ptr<Group>& group,
                         const std::string& name, Entry rows) {
    TDICT_ASSIGN_OR_RETURN(const Member member, group->Find(name));
    if (member.group != nullptr) {
      const auto* child = rows.As<TensorDict>();
      return child != nullptr ? Add(member.group, *child)
                              : Invalid("cannot append ", KindName(rows.kind()),
                                        " to a dict");
    }
    const Shape batch_size = WithSize(group->batch_size(), 0, count_);
    if (const auto* values = rows.As<NonTensor>();
        values != nullptr && values->is_uniform())
      rows = NonTensorAccess::Uniform(values->at(0), batch_size);
    const auto check = [&](bool keeps_type) {
      return group->CheckRestorable(name, keeps_type);
    };
    TDICT_RETURN_IF_ERROR(
        member.leaf
            ->PrepareAppend(group->batch_size(), rows, check, Phase::kCheck)
            .status());
    if (rows.kind() != EntryKind::kOpaque)
      TDICT_RETURN_IF_ERROR(CheckOnlyOnce(member.leaf->object()));
    TDICT_RETURN_IF_ERROR(CheckFits(rows, batch_size));
    leaves_.push_back({group, name, std::move(rows)});
    return absl::OkStatus();
  }

  int64_t count_;
  std::vector<int64_t> starts_;
  std::vector<std::shared_ptr<Group>> groups_;
  std::vector<LeafRows> leaves_;
  absl::flat_hash_set<std::string> objects_;
};

// Gives `group` the boundaries of `rows`, and the attributes that it lacks.
absl::Status AdoptAnnotations(Group& group, const Node& rows) {
  return group.session()->Modify(Session::Change::kAttributes, [&] {
    for (const auto& attribute : rows.attributes) {
      if (!HasAttribute(group.id(), attribute->name))
        TDICT_RETURN_IF_ERROR(WriteAnyAttribute(group.id(), *attribute));
    }
    return group.StoreBoundaries(Boundaries(rows.episode_starts));
  });
}

// A group with no entries and no rows takes the structure of its first rows.
absl::Status AppendFirst(Group& group, const TensorDict& rows) {
  const Shape batch_size =
      WithSize(group.batch_size(), 0, rows.batch_size()[0]);
  TDICT_RETURN_IF_ERROR(CheckFits(rows, batch_size));
  TDICT_ASSIGN_OR_RETURN(const Node plan, Plan(rows));
  const std::shared_ptr<Session>& session = group.session();
  H5DatasetOptions options = session->options().datasets;
  options.appendable = true;
  std::vector<Id> objects;
  for (const Node& child : plan.children) {
    TDICT_ASSIGN_OR_RETURN(
        objects.emplace_back(),
        Writer(session, {.datasets = options}).Create(child));
  }
  DimNames names = group.names().empty() ? plan.names : group.names();
  if (!names.empty()) names.resize(batch_size.size());
  return session->Modify(Session::Change::kStructure, [&]() -> absl::Status {
    for (size_t i = 0; i < objects.size(); ++i)
      TDICT_RETURN_IF_ERROR(group.Put(plan.children[i].name, objects[i]));
    TDICT_RETURN_IF_ERROR(AdoptAnnotations(group, plan));
    return group.SetBatch(batch_size, names);
  });
}

}  // namespace

absl::Status AppendRows(const std::shared_ptr<Group>& group,
                        const TensorDict& rows) {
  const int64_t count = rows.batch_size()[0];

  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, group->Keys());
  if (keys.empty() && group->batch_size()[0] == 0)
    return AppendFirst(*group, rows);
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> starts, rows.GetEpisodeStarts());
  Appending appending(count, std::move(starts));
  TDICT_RETURN_IF_ERROR(appending.Add(group, rows));
  if (count == 0) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(appending.MakeRoom());
  return group->session()->Modify(Session::Change::kStructure,
                                  [&] { return appending.Write(); });
}

}  // namespace tdict::internal::h5
