// One level of a dict: an HDF5 group, or the fields of a compound dataset.

#ifndef TDICT_PERSISTENT_INTERNAL_GROUP_H_
#define TDICT_PERSISTENT_INTERNAL_GROUP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/persistent/internal/leaf.h"
#include "tdict/persistent/internal/library.h"
#include "tdict/persistent/internal/session.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal::h5 {

class Group;

// One of the two is set.
struct Member {
  std::shared_ptr<Leaf> leaf;
  std::shared_ptr<Group> group;
};

// Opens each member when it is first asked for, and keeps it open. Methods take
// the library lock. SetBatch(), Erase() and Rename() need sole access.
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
  // Refuses a leaf that does not fit the batch size.
  absl::StatusOr<Member> Find(std::string_view name);

  // The attribute of its object in which the leaf `name` has its checksum.
  std::string ChecksumAttribute(std::string_view name) const;

  // Refuses unless the last four methods can be called.
  absl::Status CheckChangeable() const;

  // Of a read-only file or a compound, it is kept in memory and not stored.
  absl::Status SetBatch(const Shape& batch_size, const DimNames& names);

  // Links `object` as `name`, in the place of any old member.
  absl::Status Put(const std::string& name, const Id& object);
  // Likewise, for the same leaf stored another way: it keeps its attributes.
  absl::Status Restore(const std::string& name, const Id& object);
  absl::Status Erase(const std::string& name);
  absl::Status Rename(const std::string& from, const std::string& to);

 private:
  absl::StatusOr<Member> Open(std::string_view name);
  absl::StatusOr<Member> OpenLink(const std::string& name) const;
  absl::StatusOr<Member> OpenGroup(Id id, const std::string& name) const;
  absl::StatusOr<Member> OpenDataset(Id id, const std::string& name,
                                     std::vector<std::string> fields) const;
  std::shared_ptr<Group> NewChild(Id id, std::string_view name) const;
  absl::Status ReadStoredBatch();

  // The stored batch size, or else the leading sizes that all the tensors below
  // share. Absent if there are none. Opens at most `budget` members.
  std::optional<Shape> Extent(int64_t& budget);
  // Decides the batch size and names, once.
  void Settle(Dims parent_batch_size, const DimNames& parent_names);
  absl::Status Impose(const Shape& batch_size);

  void SetKey(const std::optional<Key>& key);
  void Forget(const std::string& name);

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

  std::optional<std::vector<std::string>> keys_;
  absl::flat_hash_map<std::string, Member> members_;
};

// Writes the attributes that make `group` one of ours. Needs the library lock.
absl::Status StoreBatch(hid_t group, Dims batch_size, const DimNames& names);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_GROUP_H_
