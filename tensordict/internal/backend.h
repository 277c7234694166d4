// What a TensorDict is a handle to. TensorDict resolves nested keys, indices
// and broadcasting, and checks locks and batch sizes. A backend sees one level.

#ifndef TDICT_TENSORDICT_INTERNAL_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_BACKEND_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/boundaries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Every write runs twice: first to refuse whatever can be foreseen, and then,
// if nothing anywhere in the dict refused, to change the data.
enum class Phase : uint8_t { kCheck, kCommit };

class MemoryBackend;

// What a kind of backend can do. Callers go by this, not by the backend's type.
// The defaults are safe for any backend.
struct Capabilities {
  // Whether Get() of a leaf makes a copy, at a cost that grows with the leaf.
  bool get_copies = true;
  // Whether a leaf may share its data with another in a way that the addresses
  // of tensors, here and in ForEachHeld(), do not show.
  bool may_alias = true;
  // Whether each entry is made of the entries of member dicts.
  bool joins_members = false;
  // Whether all of the data is in one file, which is read and written by calls,
  // one at a time. Only a mapping of that file can alias it.
  bool in_one_file = false;
  // Whether it is sent to another process as a reference, by a WireCodec, and
  // never as a copy.
  bool sent_by_codec = false;
};

// Owns the batch size and names of a dict. Whoever indexes a dict by a size
// that they remember holds a pin on it, and ChangeShape() obeys the pins:
//
// - A parent with batch dimensions pins each child, whose batch size may then
//   only gain trailing dimensions.
// - A lazy stack or concatenation pins each member, whose batch size is then
//   fixed.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  const Capabilities& capabilities() const { return capabilities_; }
  const Shape& batch_size() const { return batch_size_; }
  // Empty if no dimension is named.
  const DimNames& names() const { return names_; }
  bool is_locked() const { return locked_; }
  // Whether SetLocked(false) has ever been called. A dict that was made locked
  // has otherwise kept its structure.
  bool was_unlocked() const { return was_unlocked_; }

  // The only way in which the batch size or names of this level change. The
  // entries are known to fit, and `names` is empty or has the rank. `parent`,
  // if given, is a parent that changes along with it, and whose pin does not
  // count.
  absl::Status ChangeShape(const Shape& batch_size, const DimNames& names,
                           Phase phase, const Backend* parent = nullptr);

  // Locks or unlocks this dict and all that it holds.
  void SetLocked(bool locked);
  // Locks or unlocks this level alone, while a dict is being built.
  void SetOwnLock(bool locked) { locked_ = locked; }

  // Refuses a new child that would close a cycle, or nest past kMaxDepth.
  absl::Status CheckCanHold(const TensorDict& child) const;

  // The attributes of one owner, which exists. By default they are those that
  // were given to SetAttributes().
  virtual absl::StatusOr<Attributes> GetAttributes(Owner owner) const {
    return attributes_.Of(owner);
  }
  // The attributes of this level and of all its leaves.
  virtual absl::StatusOr<AttributeTable> AllAttributes() const {
    return attributes_;
  }
  // Gives a dict its attributes, while it is being built.
  void SetAttributes(AttributeTable table) { attributes_ = std::move(table); }
  // Sets the attribute `name`, or removes it if `attribute` is null. By
  // default, does so in each member.
  virtual absl::Status ChangeAttribute(Owner owner, std::string_view name,
                                       const Attribute* attribute, Phase phase);

  // The boundaries that this dict was given, or else StoredBoundaries().
  absl::StatusOr<Boundaries> GetBoundaries() const;
  const std::optional<Boundaries>& given_boundaries() const {
    return boundaries_;
  }
  // Gives a dict its boundaries, while it is being built.
  void SetBoundaries(std::optional<Boundaries> boundaries) {
    boundaries_ = std::move(boundaries);
  }
  // Gives this level other boundaries, unless it is a member of a lazy dict.
  absl::Status ChangeBoundaries(const Boundaries& boundaries, Phase phase);

  // Gives a dict that is being built the attributes and boundaries of `source`,
  // which has the same rows.
  absl::Status InheritFrom(const Backend& source);

  virtual absl::StatusOr<std::vector<std::string>> Keys() const = 0;

  // Describe() and Get() return NotFound for an absent name, and for nothing
  // else.
  virtual absl::StatusOr<EntryInfo> Describe(std::string_view name) const = 0;
  virtual absl::StatusOr<Entry> Get(std::string_view name) const = 0;

  // The entry fits the batch size. A uniform NonTensor has a shape that starts
  // with it.
  virtual absl::Status Set(std::string_view name, Entry entry, Phase phase) = 0;
  // `name` exists.
  virtual absl::Status Erase(std::string_view name, Phase phase) = 0;
  // `from` exists and `to` does not.
  virtual absl::Status Rename(std::string_view from, std::string_view to,
                              Phase phase) = 0;

  // Whether MoveTo() can give an entry to `target`, which is another dict.
  virtual bool CanMoveTo(const Backend& /*target*/) const { return false; }
  // Binds the entry `from` to the free name `to` in `target`, whose batch size
  // it fits, without reading or rewriting it.
  virtual absl::Status MoveTo(std::string_view from, Backend& target,
                              std::string_view to, Phase phase);

  // Calls `change` with each member and its position, if the backend joins
  // members and lets their structure be changed.
  virtual absl::Status ChangeMembers(
      absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> change);

  // `window` is over leading batch dimensions. The result inherits the lock,
  // and ViewNames(names, window).
  virtual absl::StatusOr<TensorDict> View(const Window& window) const = 0;

  // A view that has only the dense leaf `name`, and has its whole shape as
  // batch size.
  virtual absl::StatusOr<TensorDict> Isolate(std::string_view name) const = 0;

  // A new structure over the same data, with the entries that `filter` keeps.
  virtual absl::StatusOr<TensorDict> Filtered(
      const KeyFilter& filter) const = 0;

  // A writable copy in memory.
  virtual absl::StatusOr<TensorDict> Gather(const Rows& rows) const = 0;

  // `out` has been checked against Describe(). By default, copies from
  // Gather().
  virtual absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const;

  // Does as PlaceRows() in tensor_access.h, from the dense leaf `name`. `out`
  // has its dtype, and its sizes except along the dimension of `rows`. By
  // default, copies from Gather().
  virtual absl::Status PlaceLeaf(std::string_view name, const Rows& rows,
                                 absl::Span<const int64_t> places,
                                 const Tensor& out) const;

  // Adds the bytes of mapped files that Gather(rows) would read. It may leave
  // some out, and leaves errors to the gather.
  virtual void ListPages(const Rows& /*rows*/, PageList& /*pages*/) const {}

  // Asks for the pages of `rows`, in all leaves at once, if they are cold.
  // TensorDict calls it before a gather.
  void RequestIfCold(const Rows& rows) const;
  // Whether the last gathers had to read from a disk.
  bool is_cold() const { return prefetcher_.is_cold(); }

  // Writes every entry of `source`, to all of this dict or to `rows` of it. The
  // batch size of `source` is that of the selection.
  virtual absl::Status Write(const Rows* rows, const TensorDict& source,
                             Phase phase) const = 0;

  virtual absl::Status Flush() const = 0;

  // A dict whose entries have the kinds, dtypes and trailing dimensions of this
  // one's, and are quicker to describe. Absent if there is none.
  virtual absl::StatusOr<std::optional<TensorDict>> Exemplar() const {
    return std::nullopt;
  }

  // Refuses if the members have come to differ, so that reading this dict key
  // by key would leave something out.
  virtual absl::Status CheckMembers() const { return absl::OkStatus(); }

  // The positions along the first dimension, after 0, at which reading moves to
  // another file. Opening files is slow, so a reader of many leaves should
  // finish with one file before it starts on the next.
  virtual std::vector<int64_t> FileStarts() const { return {}; }

  // The dicts that this one keeps alive: its children or its members.
  virtual void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&)> /*visit*/) const {}

 protected:
  // `capabilities` is a static of the subclass, whose address also tells its
  // type.
  Backend(const Capabilities& capabilities, Shape batch_size,
          DimNames names = {}, bool locked = false)
      : capabilities_(capabilities),
        batch_size_(std::move(batch_size)),
        names_(std::move(names)),
        locked_(locked) {}

  // The backend of `dict` if it is a `Subclass`, and otherwise null.
  template <typename Subclass>
  static Subclass* Downcast(const TensorDict& dict) {
    Backend& backend = dict.backend();
    return &backend.capabilities_ == &Subclass::kCapabilities
               ? static_cast<Subclass*>(&backend)
               : nullptr;
  }

  // The subclass's part of ChangeShape(). batch_size() is still the old one.
  virtual absl::Status OnChangeShape(const Shape& batch_size,
                                     const DimNames& names, Phase phase);
  // The subclass's part of SetLocked(). By default, it reaches ForEachHeld().
  virtual void OnSetLocked(bool locked);
  // The boundaries in the dict's file or members.
  virtual absl::StatusOr<Boundaries> StoredBoundaries() const {
    return Boundaries();
  }
  // The subclass's part of ChangeBoundaries().
  virtual absl::Status OnChangeBoundaries(const Boundaries& /*boundaries*/,
                                          Phase /*phase*/) {
    return absl::OkStatus();
  }

  // Hands what this dict was given to `view`, which is `window` of it.
  void PassOn(const Window& window, Backend& view) const {
    view.attributes_ = attributes_;
    if (boundaries_) view.boundaries_ = boundaries_->View(window);
  }
  AttributeTable& attributes() { return attributes_; }
  const AttributeTable& attributes() const { return attributes_; }

  // Whether a parent that is not a Backend, such as a group in a file, pins it.
  virtual bool HasStoredParent() const { return false; }

  // Takes or gives up a parent's pin, if the entry is a dict.
  static void AddPin(const Entry& child, int64_t count) {
    if (const auto* dict = child.As<TensorDict>())
      dict->backend().parents_.fetch_add(count, std::memory_order_relaxed);
  }

  // Records how far below a root a dict and all that it holds now lie.
  static void SetDepth(const TensorDict& dict, int depth);
  // Copies and views are built from the leaves up, so a child learns how deep
  // it lies when it is handed out.
  void NoteDepthOf(const TensorDict& child) const;
  int depth() const { return depth_.load(std::memory_order_relaxed); }

 private:
  friend class PinnedMembers;

  const Capabilities& capabilities_;
  Shape batch_size_;
  DimNames names_;
  AttributeTable attributes_;
  std::optional<Boundaries> boundaries_;
  bool locked_;
  bool was_unlocked_ = false;
  std::atomic<int> depth_ = 0;
  std::atomic<int64_t> parents_ = 0;
  std::atomic<int64_t> memberships_ = 0;
  Prefetcher prefetcher_;
};

// The members of a lazy dict, whose batch sizes are fixed while this lives.
class PinnedMembers {
 public:
  explicit PinnedMembers(std::vector<TensorDict> members);
  PinnedMembers(const PinnedMembers&) = delete;
  PinnedMembers& operator=(const PinnedMembers&) = delete;
  ~PinnedMembers();

  const std::vector<TensorDict>& get() const { return members_; }

 private:
  std::vector<TensorDict> members_;
};

// The names of the dimensions of a view.
DimNames ViewNames(const DimNames& names, const Window& window);

absl::Status NoSuchKey(std::string_view name);

absl::Status CheckUnlocked(const TensorDict& dict);

// The attributes of the entry at `key`.
absl::StatusOr<Attributes> AttributesAt(const TensorDict& dict, const Key& key);

// Sets each of `attributes` on the entry at `key`, as SetAttribute() does.
absl::Status SetAttributesAt(const TensorDict& dict, const Key& key,
                             const Attributes& attributes);

// Backend::Exemplar(), or `dict` itself.
absl::StatusOr<TensorDict> ExemplarOf(const TensorDict& dict);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BACKEND_H_
