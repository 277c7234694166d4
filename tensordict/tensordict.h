#ifndef TDICT_TENSORDICT_TENSORDICT_H_
#define TDICT_TENSORDICT_TENSORDICT_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensor/scalar.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/non_tensor.h"

namespace tdict {
namespace internal {
class Backend;
}  // namespace internal

class Entry;

// What an Entry holds: a Tensor, NestedTensor, TensorDict, NonTensor or Opaque.
enum class EntryKind : uint8_t { kTensor, kNested, kDict, kNonTensor, kOpaque };

// The kind, dtype and shape of an entry, which are known without reading its
// tensor data.
struct EntryInfo {
  EntryKind kind = EntryKind::kTensor;
  // Meaningful only for a dense or nested tensor.
  DType dtype = DType::kFloat32;
  // The shape of a leaf, or the batch size of a dict. A size is -1 if it varies
  // among the components of a nested tensor or the members of a lazy stack.
  Shape shape;
};

// An optional name for each batch dimension.
using DimNames = std::vector<std::optional<std::string>>;

// Which keys TensorDict::Keys() lists. By default, all the top-level ones.
struct KeysOptions {
  // Whether to list the keys within child dicts too, at every depth.
  bool nested = false;
  // Whether to leave out keys that name a child dict.
  bool leaves_only = false;
  // Whether to leave out non-tensor and opaque leaves.
  bool tensors_only = false;
};

// A nested dict of tensors that share their leading dimensions, the batch size.
// Each key names an entry: a child dict, or else a leaf. Keys keep the order in
// which they were added. See docs/glossary.md for the terms used here.
//
// A dict is held in memory (where its leaves may be mapped from files), or is a
// lazy stack or concatenation of other dicts, or is an HDF5 group. A TensorDict
// is a handle: copies of it refer to the same dict.
//
// Const methods may be called concurrently, but the caller must synchronize a
// write with any other access to the same elements. Non-const methods change
// the structure (keys, batch size, names, attributes or lock), and need
// exclusive access. An operation that is refused changes nothing.
class TensorDict {
 public:
  // An empty dict with no batch dimensions.
  TensorDict();
  TensorDict(const TensorDict&) = default;
  TensorDict(TensorDict&&) = default;
  TensorDict& operator=(const TensorDict&) & = default;
  TensorDict& operator=(TensorDict&&) & = default;
  ~TensorDict() = default;

  // An empty dict in memory.
  static absl::StatusOr<TensorDict> Create(const Shape& batch_size);

  // A dict in memory that holds `entries`, without copying their data. The
  // shape of each must start with `batch_size`.
  //
  //   TensorDict::Create({4}, {{"obs", obs}, {{"next", "obs"}, next_obs}})
  static absl::StatusOr<TensorDict> Create(
      const Shape& batch_size,
      const std::vector<std::pair<Key, Entry>>& entries);

  // The leading dimensions that all entries share.
  const Shape& batch_size() const;

  // The number of batch dimensions.
  int rank() const { return static_cast<int>(batch_size().size()); }

  // The size of batch dimension `dim`, or -1 if the dict has no such dimension.
  int64_t size(int dim) const { return internal::SizeAt(batch_size(), dim); }

  // Changes the batch size. The shape of every leaf must start with the new
  // one. A child whose batch size does not start with it is given it too.
  //
  // Refused if the dict is locked, or is a member of a lazy stack or
  // concatenation. While the dict has a parent with batch dimensions, its batch
  // size can only gain trailing dimensions.
  absl::Status SetBatchSize(const Shape& batch_size);

  // The name of each batch dimension, or nullopt where it has none.
  DimNames names() const;

  // Names the batch dimensions, and the matching leading dimensions of every
  // child. `names` has one item for each dimension, and no name may repeat.
  absl::Status SetNames(const DimNames& names);

  // Whether changes of structure are refused. See Lock().
  bool is_locked() const;

  // Makes this dict and all its children refuse changes of structure, such as
  // Set() and Delete(). Writes in place are still allowed, and views inherit
  // the lock. This is not a mutex.
  void Lock();

  // Allows changes of structure again, in this dict and all its children.
  void Unlock();

  // Whether both handles refer to one dict.
  bool Is(const TensorDict& other) const { return backend_ == other.backend_; }

  // Reading entries.

  // The keys, in order. With `options.nested`, the keys within a child directly
  // follow the child's own.
  absl::StatusOr<std::vector<Key>> Keys(const KeysOptions& options = {}) const;

  // Whether `key` names an entry. In a lazy stack, every member must have it.
  // The empty key names the dict itself, and so is always present.
  bool Contains(const Key& key) const;

  // The kind, dtype and shape of the entry at `key`, without reading its tensor
  // data. Returns NotFound if there is no such key.
  absl::StatusOr<EntryInfo> Describe(const Key& key) const;

  // The entry at `key`, or NotFound. A leaf shares this dict's data where that
  // is possible. Otherwise, as in a lazy stack or an HDF5 file, it is a
  // read-only copy, so that a write to it fails instead of being lost.
  absl::StatusOr<Entry> Get(const Key& key) const;

  // The dense tensor at `key`: a view or a read-only copy, as from Get().
  // Returns InvalidArgument if the entry is of another kind.
  absl::StatusOr<Tensor> GetTensor(const Key& key) const;

  // The elements of the dense leaf at `key` in row-major order, as a span that
  // keeps them alive. T must match the dtype. A const T works for every leaf,
  // and may give a copy. Any other T gives the dict's own elements, so it needs
  // a leaf that is in memory, contiguous and writable.
  template <typename T>
  absl::StatusOr<OwningSpan<T>> GetSpan(const Key& key) const {
    Storage storage;
    TDICT_ASSIGN_OR_RETURN(
        const absl::Span<std::byte> bytes,
        GetBytes(key, DTypeOf<T>(), !std::is_const_v<T>, storage));
    return OwningSpan<T>(
        std::move(storage),
        {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)});
  }

  // The nested tensor at `key`: a view or a read-only copy, as from Get().
  // Returns InvalidArgument if the entry is of another kind.
  absl::StatusOr<NestedTensor> GetNested(const Key& key) const;

  // A handle to the child dict at `key`. Returns InvalidArgument if the entry
  // is a leaf.
  absl::StatusOr<TensorDict> GetDict(const Key& key) const;

  // A copy of the non-tensor leaf at `key`: its one value, or nested lists if
  // it has a value for each element. Returns InvalidArgument if the entry is of
  // another kind.
  absl::StatusOr<Value> GetValue(const Key& key) const;

  // The part of the entry at `key` that `index` selects, without reading the
  // rest. The index may cover any dimension of a dense leaf, not only the batch
  // dimensions.
  absl::StatusOr<Entry> GetAt(const Key& key, IndexSpan index) const;

  // A copy of `rows` along `dim` of the entry at `key`, without reading the
  // rest. `dim` may be any dimension of a dense leaf, not only a batch
  // dimension.
  absl::StatusOr<Entry> GatherAt(const Key& key, absl::Span<const int64_t> rows,
                                 int dim = 0) const;

  class Iterator;

  // Iterates over the entries of this level, in order:
  //
  //   for (const auto& [key, entry] : dict) { ... }
  //
  // `entry` is an absl::StatusOr<Entry>, which Get() gives when the loop
  // reaches it. The keys are those at the start of the loop. If they cannot be
  // listed, there is one item, with the empty key and the error.
  Iterator begin() const;
  static std::default_sentinel_t end() { return {}; }

  // Changing the structure. These return FailedPrecondition if the dict that
  // would change is locked.

  // Adds or replaces the entry at `key`, and creates any missing parents. The
  // entry's shape must start with its parent's batch size. A dict in memory
  // shares the entry's data, without a copy. To copy into an existing leaf
  // instead, use Write().
  absl::Status Set(const Key& key, Entry entry);

  // Adds or replaces the entry at `key` with one string for the whole dict, as
  // Set(key, Value(text)) does.
  template <std::convertible_to<std::string_view> Text>
    requires(!std::is_null_pointer_v<Text>)
  absl::Status Set(const Key& key, const Text& text);

  // Sets every leaf of `source` in this dict, as Set() does, and with its
  // attributes. Children that both dicts have are merged, not replaced.
  absl::Status Update(const TensorDict& source);

  // Removes the entry at `key`, or returns NotFound. Takes time in proportion
  // to the number of its siblings, so use Exclude() to drop many keys.
  absl::Status Delete(const Key& key);

  // Moves the entry at `from` to `to`. Returns AlreadyExists if `to` is taken.
  // Within one parent, the entry keeps its place in the order of keys.
  absl::Status Rename(const Key& from, const Key& to);

  // Attributes are named values that describe a dict or a leaf, such as its
  // units or the settings of a simulator. Views, copies, saved files and
  // messages keep them, and comparisons ignore them. A stack or concatenation
  // has those of its first member. Replacing a leaf drops them.

  // The attributes of the entry at `key`, by default those of this dict itself,
  // sorted by name. One that cannot be decoded is null.
  absl::StatusOr<Value::Object> GetAttributes(const Key& key = {}) const;

  // Adds or replaces an attribute of the entry at `key`, or of this dict if the
  // key is empty. A name has 1 to 1024 bytes and no NUL, and does not start
  // with "tdict.". This is a change of structure, like Set().
  absl::Status SetAttribute(const Key& key, std::string_view name, Value value);

  // Removes an attribute of the entry at `key`, or returns NotFound. This is a
  // change of structure, like Delete().
  absl::Status DeleteAttribute(const Key& key, std::string_view name);

  // The rows of the first batch dimension at which an episode is recorded to
  // start, in ascending order. Rows before the first of them continue an
  // earlier episode, so with no starts the dict is one episode.
  //
  // Copies, saved files and messages keep them, and Cat() joins them. A slice
  // keeps those that fall in it, and a gather has none. In a lazy
  // concatenation, each member also starts an episode.
  absl::StatusOr<std::vector<int64_t>> GetEpisodeStarts() const;

  // Records the first row of each episode, in this dict and its children.
  // `starts` must ascend strictly. They are stored at once in an HDF5 file that
  // is open for writing, and otherwise when the dict is saved. Refused if the
  // dict is locked, is a lazy stack, or is a member of a lazy dict.
  absl::Status SetEpisodeStarts(absl::Span<const int64_t> starts);

  // Views. They act on the batch dimensions of every entry as the Tensor
  // methods of the same names do. Writes in place to a view reach this dict.

  // A view of the batch elements that `index` selects, by NumPy's basic
  // indexing: `td[2, 1:5]` is Index({2, Slice(1, 5)}).
  absl::StatusOr<TensorDict> Index(IndexSpan index) const;

  // A view whose batch dimension i is batch dimension order[i] of this dict.
  absl::StatusOr<TensorDict> Permute(absl::Span<const int> order) const;

  // A view with two batch dimensions swapped.
  absl::StatusOr<TensorDict> Transpose(int dim0, int dim1) const;

  // A view without the batch dimension `dim`, if its size is 1. By default,
  // drops every batch dimension of size 1.
  absl::StatusOr<TensorDict> Squeeze(
      std::optional<int> dim = std::nullopt) const;

  // A view with a new batch dimension of size 1 at `dim`.
  absl::StatusOr<TensorDict> Unsqueeze(int dim) const;

  // A view broadcast to `batch_size`, in which -1 keeps the size of a
  // dimension. The view cannot be written if it repeats elements.
  absl::StatusOr<TensorDict> Expand(const Shape& batch_size) const;

  // A view of the same elements with another batch size, in which one size may
  // be -1. Returns an error unless the dict is in memory, and the strides of
  // every leaf allow it.
  absl::StatusOr<TensorDict> View(const Shape& batch_size) const;

  // The same elements with another batch size, in which one size may be -1.
  // Leaves that cannot be viewed become read-only copies. Nested tensors cannot
  // be reshaped.
  absl::StatusOr<TensorDict> Reshape(const Shape& batch_size) const;

  // One view for each position along the batch dimension `dim`, without that
  // dimension.
  absl::StatusOr<std::vector<TensorDict>> Unbind(int dim = 0) const;

  // Views of `size` positions each along the batch dimension `dim`. The last
  // may be shorter.
  absl::StatusOr<std::vector<TensorDict>> Split(int64_t size,
                                                int dim = 0) const;

  // Consecutive views along the batch dimension `dim`. `sizes` must add up to
  // its size.
  absl::StatusOr<std::vector<TensorDict>> SplitWithSizes(
      absl::Span<const int64_t> sizes, int dim = 0) const;

  // At most `count` views of equal size along the batch dimension `dim`. The
  // last may be shorter.
  absl::StatusOr<std::vector<TensorDict>> Chunk(int64_t count,
                                                int dim = 0) const;

  // New dicts over the same leaves.

  // A new, unlocked dict with the same keys. It shares this dict's leaves, and
  // reads none.
  absl::StatusOr<TensorDict> ShallowCopy() const;

  // A new, unlocked dict with only `keys`. It shares this dict's leaves, and
  // reads none. Returns NotFound if a key is missing.
  absl::StatusOr<TensorDict> Select(const std::vector<Key>& keys) const;

  // A new, unlocked dict without `keys`. It shares this dict's leaves, and
  // reads none. Missing keys are ignored.
  absl::StatusOr<TensorDict> Exclude(const std::vector<Key>& keys) const;

  // A new dict in memory with no children, in which {"next", "obs"} becomes
  // "next.obs". Its leaves are views or read-only copies, as from Get().
  // The children's own attributes are left out. Returns AlreadyExists if two
  // keys would collide.
  absl::StatusOr<TensorDict> FlattenKeys(
      std::string_view separator = ".") const;

  // A new dict in memory in which names are split at `separator`, so that
  // "next.obs" becomes {"next", "obs"}. Its leaves are views or read-only
  // copies, as from Get(). Returns an error if two keys would collide.
  absl::StatusOr<TensorDict> UnflattenKeys(
      std::string_view separator = ".") const;

  // Copies. They are in memory, writable and unlocked.

  // A writable, unlocked copy of all the data, in memory. The copy of a lazy
  // stack is a lazy stack of copies.
  absl::StatusOr<TensorDict> Clone() const;

  // A writable, unlocked copy of all the data, in memory. Unlike Clone(), it
  // turns lazy stacks into ordinary dicts, so their members must have the same
  // keys, dtypes and shapes.
  absl::StatusOr<TensorDict> Materialize() const;

  // A copy of the batch elements at `rows` along `dim`, in that order, as from
  // `td[rows]`. Rows may repeat or be negative.
  absl::StatusOr<TensorDict> Gather(absl::Span<const int64_t> rows,
                                    int dim = 0) const;

  // A copy of the batch elements along `dim` at the positions in `rows`, which
  // is a tensor of integers with one dimension.
  template <std::same_as<Tensor> Indices>
  absl::StatusOr<TensorDict> Gather(const Indices& rows, int dim = 0) const {
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> positions,
                           internal::ToRows(rows));
    return Gather(positions, dim);
  }

  // Writes the result of Gather(rows, dim) to `out`, which must be a dict in
  // memory with the keys, dtypes and shapes of that result. Its dense leaves
  // are filled in place. Its other leaves are replaced, so if `out` is locked,
  // all its leaves must be dense. If a file cannot be read, `out` may be left
  // with some of the rows.
  absl::Status GatherInto(absl::Span<const int64_t> rows, TensorDict& out,
                          int dim = 0) const;

  // A copy of the batch elements where `mask` is true, as from `td[mask]`. The
  // mask is bool, and its shape is the leading batch dimensions, which become
  // one dimension in the result.
  absl::StatusOr<TensorDict> MaskedSelect(const Tensor& mask) const;

  // Writes the result of MaskedSelect(mask) to `out`, which must meet the
  // conditions of GatherInto().
  absl::Status MaskedSelectInto(const Tensor& mask, TensorDict& out) const;

  // Writes in place.

  // Copies each leaf of `source` into the leaf with the same key, which must
  // exist and have the same dtype. Other leaves stay as they are. The source's
  // batch size is broadcast to this dict's. Every leaf is checked before any is
  // changed.
  absl::Status Write(const TensorDict& source) const;

  // Copies `source` into the batch elements that `index` selects, under the
  // rules of Write().
  absl::Status WriteAt(IndexSpan index, const TensorDict& source) const;

  // Copies batch element i of `source` to position rows[i] along `dim`, under
  // the rules of Write(). If a row repeats, the last write wins.
  absl::Status Scatter(absl::Span<const int64_t> rows, const TensorDict& source,
                       int dim = 0) const;

  // Copies `source` into the existing entry at `key`. The source must have the
  // same dtype, and is broadcast.
  absl::Status Write(const Key& key, const Entry& source) const;

  // Copies `source` into the part of the entry at `key` that `index` selects.
  // The index may cover any dimension of a dense leaf. The source must have the
  // same dtype, and is broadcast.
  absl::Status WriteAt(const Key& key, IndexSpan index,
                       const Entry& source) const;

  // Sets every element of the dense leaf at `key` to a number. Returns
  // OutOfRange if the leaf's dtype cannot hold it.
  template <internal::Number T>
  absl::Status Write(const Key& key, const T& number) const {
    return WriteScalar(key, {}, number);
  }

  // Sets the elements that `index` selects of the dense leaf at `key` to a
  // number. Returns OutOfRange if the leaf's dtype cannot hold it.
  template <internal::Number T>
  absl::Status WriteAt(const Key& key, IndexSpan index, const T& number) const {
    return WriteScalar(key, index, number);
  }

  // Waits until writes to the dict's files are on disk. Does nothing for data
  // that is not in a file. Returns an error if a file that is open for writing
  // has been replaced or deleted.
  absl::Status Flush() const;

  // The tree of keys, dtypes and shapes, for display. Reads no tensor data.
  std::string ToString() const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorDict& dict) {
    sink.Append(dict.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const TensorDict& dict) {
    return out << dict.ToString();
  }

  // Wraps an implementation of a dict. Only for tdict's own packages.
  explicit TensorDict(std::shared_ptr<internal::Backend> backend)
      : backend_(std::move(backend)) {}

  // The implementation of this dict. Only for tdict's own packages.
  internal::Backend& backend() const { return *backend_; }

 private:
  // The elements for GetSpan(). Sets `storage` to what holds them.
  absl::StatusOr<absl::Span<std::byte>> GetBytes(const Key& key, DType dtype,
                                                 bool writable,
                                                 Storage& storage) const;
  absl::Status WriteScalar(const Key& key, IndexSpan index, Scalar value) const;

  std::shared_ptr<internal::Backend> backend_;
};

// What a key of a TensorDict names: a dense tensor, a nested tensor, a child
// dict, non-tensor data or an opaque leaf. Copies of an Entry share its data.
class Entry {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each of these is an Entry.
  Entry(Tensor tensor);
  Entry(NestedTensor nested);
  Entry(TensorDict dict);
  Entry(NonTensor non_tensor);
  Entry(Value value);
  Entry(Opaque opaque);
  // NOLINTEND(google-explicit-constructor)

  // The special members are defined out of line, so that users of this header
  // do not compile the variant's code.
  Entry(const Entry& other);
  Entry(Entry&& other) noexcept;
  Entry& operator=(const Entry& other) &;
  Entry& operator=(Entry&& other) & noexcept;
  ~Entry();

  EntryKind kind() const { return static_cast<EntryKind>(data_.index()); }

  // A pointer to the T that this entry holds, or null if it holds another type.
  // T is Tensor, NestedTensor, TensorDict, NonTensor or Opaque. The pointer is
  // valid until this Entry is assigned to or destroyed.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&data_);
  }

  // The kind, dtype and shape of this entry.
  EntryInfo Describe() const;

  // What the entry holds, for display, as its own ToString() gives it.
  std::string ToString() const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Entry& entry) {
    sink.Append(entry.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const Entry& entry) {
    return out << entry.ToString();
  }

 private:
  std::variant<Tensor, NestedTensor, TensorDict, NonTensor, Opaque> data_;
};

template <std::convertible_to<std::string_view> Text>
  requires(!std::is_null_pointer_v<Text>)
absl::Status TensorDict::Set(const Key& key, const Text& text) {
  return Set(key, Entry(Value(std::string_view(text))));
}

// An input iterator over the entries of a dict. See TensorDict::begin().
class TensorDict::Iterator {
 public:
  using value_type = std::pair<Key, absl::StatusOr<Entry>>;
  using difference_type = std::ptrdiff_t;

  // The key, and what Get() gives for it now.
  value_type operator*() const;
  Iterator& operator++() {
    ++position_;
    return *this;
  }
  void operator++(int) { ++position_; }
  bool operator==(std::default_sentinel_t /*end*/) const {
    return position_ == keys_.size();
  }

 private:
  friend class TensorDict;

  Iterator() = default;

  TensorDict dict_;
  std::vector<Key> keys_;
  absl::Status listing_;
  size_t position_ = 0;
};

// Copies `dicts` into a new dict, along a new batch dimension at `dim`. They
// must have the same batch size, keys, dtypes and shapes, and no nested
// tensors. LazyStack() takes dicts that differ, and makes no copy.
absl::StatusOr<TensorDict> Stack(absl::Span<const TensorDict> dicts,
                                 int dim = 0);

// Copies `dicts` into a new dict, end to end along the batch dimension `dim`.
// They must have the same keys and dtypes, and the same shapes except along
// `dim`. If they hold nested tensors, `dim` must be 0.
absl::StatusOr<TensorDict> Cat(absl::Span<const TensorDict> dicts, int dim = 0);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_TENSORDICT_H_
