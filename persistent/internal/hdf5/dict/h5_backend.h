#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_BACKEND_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_BACKEND_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/key_filter.h"

namespace tdict::internal::h5 {

// The keys that a Select() or Exclude() kept.
struct KeptKeys {
  // Null for a leaf.
  std::map<std::string, std::shared_ptr<const KeptKeys>, std::less<>> members;
};

// A group, or a view of one. Only the group itself can change its structure.
class H5Backend final : public Backend {
 public:
  static const Capabilities kCapabilities;

  // What a view shows.
  struct Lens {
    Window window;
    std::shared_ptr<const KeptKeys> kept;  // Null for all.
  };

  // Refuses another kind of backend.
  static absl::StatusOr<H5Backend*> Of(const TensorDict& dict);

  explicit H5Backend(std::shared_ptr<Group> group, bool locked = false);
  H5Backend(std::shared_ptr<Group> group, Lens lens, DimNames names,
            bool locked = false);

  const std::shared_ptr<Group>& group() const { return group_; }
  const std::optional<Lens>& lens() const { return lens_; }

  // NotFound also for a member that the lens hides.
  absl::StatusOr<Member> Find(std::string_view name) const;

  absl::Status CheckChangeable() const;

  // See AppendH5().
  absl::Status Append(const TensorDict& rows);

  absl::StatusOr<Attributes> GetAttributes(Owner owner) const override;
  absl::StatusOr<AttributeTable> AllAttributes() const override;
  absl::Status ChangeAttribute(Owner owner, std::string_view name,
                               const Attribute* attribute,
                               Phase phase) override;
  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  bool CanMoveTo(const Backend& target) const override;
  absl::Status MoveTo(std::string_view from, Backend& target,
                      std::string_view to, Phase phase) override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const override;
  absl::Status PlaceLeaf(std::string_view name, const Rows& rows,
                         absl::Span<const int64_t> places,
                         const Tensor& out) const override;
  void ListPages(const Rows& rows, PageList& pages) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;

 private:
  absl::Status OnChangeShape(const Shape& new_batch_size,
                             const DimNames& new_names, Phase phase) override;
  void OnSetLocked(bool locked) override;
  bool HasStoredParent() const override;
  absl::StatusOr<Boundaries> StoredBoundaries() const override;
  absl::Status OnChangeBoundaries(const Boundaries& boundaries,
                                  Phase phase) override;

  // Changes the shapes of this dict and its children along with an append. The
  // commit takes them from the groups.
  absl::Status Follow(int64_t added_rows, Phase phase, const Backend* parent);

  bool Shows(std::string_view name) const;
  // The lens, or one that shows all of the group.
  Lens Shown() const;
  TensorDict Child(std::string_view name,
                   const std::shared_ptr<Group>& group) const;
  absl::StatusOr<std::shared_ptr<const KeptKeys>> Keep(
      const KeyFilter& filter) const;
  absl::StatusOr<Window> Rebatched(const Shape& new_batch_size) const;
  absl::Status WriteMember(const std::string& name, const Part& part,
                           const Entry& source, Phase phase) const;

  std::shared_ptr<Group> group_;
  std::optional<Lens> lens_;
  // Of the group itself, so that all handles to a child share its lock and its
  // batch size. Guarded by the library lock.
  mutable absl::flat_hash_map<std::string, TensorDict> children_;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_BACKEND_H_
