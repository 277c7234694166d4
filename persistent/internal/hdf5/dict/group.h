// One level of a dict: an HDF5 group, or the fields of a compound dataset.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_GROUP_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_GROUP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/file/aliases.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/leaves/leaf.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/boundaries.h"
#include "tdict/tensordict/internal/key_table.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal::h5 {

class Group;

// One of the two is set.
struct Member {
  std::shared_ptr<Leaf> leaf;
  std::shared_ptr<Group> group;
};

// Opens each member when it is first asked for. It keeps groups open, and
// leaves once they have been read or written. Methods take the library lock.
// Those that change the structure need sole access.
class Group {
 public:
  // The group that the session's options name.
  static absl::StatusOr<std::shared_ptr<Group>> OpenRoot(
      const std::shared_ptr<Session>& session);

  Group(std::shared_ptr<Session> session, Id id)
      : session_(std::move(session)), id_(std::move(id)) {}

  const std::shared_ptr<Session>& session() const { return session_; }
  hid_t id() const { return id_.get(); }
  // From the file's root. Absent once the group is deleted or replaced.
  const std::optional<Key>& key() const { return key_; }
  const Shape& batch_size() const { return batch_size_; }
  const DimNames& names() const { return names_; }
  // How many of the batch dimensions its parent shares.
  size_t parent_rank() const { return parent_rank_; }

  absl::StatusOr<std::vector<std::string>> Keys();
  // An open leaf takes about 14 KiB, so one that is only looked at is not kept.
  enum class Use : uint8_t { kLook, kKeep };
  // Refuses a leaf that does not fit the batch size.
  absl::StatusOr<Member> Find(std::string_view name, Use use = Use::kKeep);
  // The dtype and whole shape of a dense leaf that has been looked at.
  std::optional<EntryInfo> Recall(std::string_view name) const;

  // Find() with Use::kLook, except that a child has no batch dimensions, so
  // that its entries need not be looked at, and is not kept open.
  absl::StatusOr<Member> FindApart(std::string_view name);

  // A table with the attributes of the group and of the members `names`, and
  // perhaps of others.
  absl::StatusOr<AttributeTable> AttributesOf(
      absl::Span<const std::string> names);

  // The object that has the attributes of `owner`, if they can be changed.
  absl::StatusOr<Id> ObjectToAnnotate(Owner owner);

  // The boundaries that the group records.
  absl::StatusOr<Boundaries> GetBoundaries();

  // Whether a change of the boundaries or the batch size reaches the file.
  bool StoresChanges() const;

  // Has `boundaries` stored before the next commit.
  absl::Status StoreBoundaries(Boundaries boundaries);

  // The attribute of its object in which the leaf `name` has its checksum.
  std::string ChecksumAttribute(std::string_view name) const;

  // Refuses unless the structure can be changed.
  absl::Status CheckChangeable() const;

  enum class Unlinking : uint8_t { kDeleting, kRenaming };
  // Refuses to take away the link `name` if that would alter another entry.
  absl::Status CheckUnlinkable(const std::string& name, Unlinking how) const;
  // Refuses a Restore() that would alter or leave behind another entry, or
  // change the type of someone else's dataset.
  absl::Status CheckRestorable(const std::string& name, bool keeps_type) const;
  absl::Status CheckMove(const std::string& name, const Group& target);

  // Of a read-only file or a compound, it is kept in memory and not stored.
  absl::Status SetBatch(const Shape& batch_size, const DimNames& names);
  // Notes that every leaf has `count` more rows.
  absl::Status Grow(int64_t count);

  // Links `object` as `name`, in the place of any old member.
  absl::Status Put(const std::string& name, const Id& object);
  // Put(), for the same leaf stored another way. It keeps its attributes.
  absl::Status Restore(const std::string& name, const Id& object);
  absl::Status Erase(const std::string& name);
  absl::Status Rename(const std::string& from, const std::string& to);

  absl::Status Move(const std::string& from, Group& target,
                    const std::string& to);

 private:
  // What the groups of one opening have found out about the file.
  struct Catalog {
    // Hard links can make a small file a tree of any size. So each object is
    // inferred once, and the entries that repeat others are limited.
    absl::flat_hash_map<std::string, std::optional<Shape>> extents;
    absl::flat_hash_set<std::string> listed;
    int64_t distinct_entries = 0;
    int64_t repeated_entries = 0;
    int64_t ancestor_links = 0;
    std::optional<Aliases> aliases;
  };

  absl::Status LoadKeys();
  absl::StatusOr<Member> Open(std::string_view name, Use use);
  absl::StatusOr<Member> OpenLink(const std::string& name) const;
  absl::StatusOr<Member> OpenGroup(Id id, const std::string& name) const;
  absl::StatusOr<Member> OpenDataset(Id id, const std::string& name,
                                     std::vector<std::string> fields) const;
  std::shared_ptr<Group> NewChild(Id id, std::string_view name) const;
  absl::Status ReadStoredBatch();

  // The stored batch size, or else the leading sizes that all the tensors below
  // share. Absent if there are none.
  std::optional<Shape> Extent();
  std::optional<Shape> Infer();
  // Decides the batch size and names, once.
  void Settle(Dims parent_batch_size, const DimNames& parent_names);
  absl::Status Impose(const Shape& batch_size);

  // Drops the attributes that were read before the last change to any.
  void ForgetStaleAttributes();

  absl::StatusOr<const Aliases*> FindAliases() const;
  // Runs a change of the links or the batch size.
  absl::Status Change(absl::FunctionRef<absl::Status()> change);
  // Has the order of the keys stored before the next commit.
  void KeepOrder() const;
  // Stores a batch size that is set, but not yet stored, before a new member
  // that may fit only that.
  absl::Status PrepareForMember();
  absl::Status Unlink(const std::string& name);
  // Takes the place `name` in `parent`, or none if that is null.
  void SetPlace(const Group* parent, std::string_view name);
  // Hands what is known of the member `from` to `target`, or drops it if that
  // is null.
  void HandOver(const std::string& from, Group* target, const std::string& to);

  std::shared_ptr<Catalog> catalog_;
  std::shared_ptr<Session> session_;
  Id id_;
  std::optional<Key> key_;
  // The identities of this group and its ancestors.
  std::vector<std::string> lineage_;
  // Of a compound: the fields that lead to it within its dataset.
  std::optional<std::vector<std::string>> fields_;

  std::optional<Shape> stored_batch_size_;
  std::optional<Shape> inferred_batch_size_;
  bool inferred_ = false;
  bool settled_ = false;
  Shape batch_size_;
  DimNames names_;
  size_t parent_rank_ = 0;

  std::shared_ptr<KeyTable> keys_;  // Null until they are listed.
  absl::flat_hash_map<std::string, Member> members_;
  absl::flat_hash_map<std::string, EntryInfo> looked_at_;

  // What has been read of the attributes, as of one AttributeVersion().
  struct KnownAttributes {
    int64_t version = -1;
    bool has_own = false;
    absl::flat_hash_set<std::string> members;
    AttributeTable table;
  };
  KnownAttributes attributes_;
  std::shared_ptr<Boundaries> boundaries_;  // Null until they are read.
};

// Records the first row of each episode in `group`. Needs the library lock.
absl::Status StoreEpisodeStarts(hid_t group, Dims starts);

// Writes the attributes that make `group` one of ours. Needs the library lock.
absl::Status StoreBatch(hid_t group, Dims batch_size, const DimNames& names);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_GROUP_H_
