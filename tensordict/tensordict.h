#ifndef TDICT_TENSORDICT_TENSORDICT_H_
#define TDICT_TENSORDICT_TENSORDICT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/non_tensor.h"

namespace tdict {
namespace internal {
class Backend;
}  // namespace internal

class Entry;

enum class EntryKind : uint8_t { kTensor, kNested, kDict, kNonTensor, kOpaque };

// What an entry is, known without reading its data.
struct EntryInfo {
  EntryKind kind = EntryKind::kTensor;
  // Of a dense or nested tensor.
  DType dtype = DType::kFloat32;
  // For a dict, its batch size. -1 stands for a size that varies, among the
  // components of a nested tensor or the members of a lazy stack.
  Shape shape;
};

// A name, or none, for each batch dimension.
using DimNames = std::vector<std::optional<std::string>>;

struct KeysOptions {
  // Whether to descend into children.
  bool nested = false;
  // Whether to leave out the keys of children themselves.
  bool leaves_only = false;
  // Whether to leave out non-tensor and opaque leaves.
  bool tensors_only = false;
};

// A nested dict of tensors that share their leading dimensions, the batch size.
// It may live in memory, be a lazy stack or concatenation, or be an HDF5 group.
// Keys keep the order in which they were added. Copies of the handle alias.
//
// Const methods may be called concurrently, but the caller must order writes to
// the same elements. The others change the structure, and need sole access.
// A refused operation changes nothing.
class TensorDict {
 public:
  // An empty dict with no batch dimensions.
  TensorDict();
  TensorDict(const TensorDict&) = default;
  TensorDict(TensorDict&&) = default;
  TensorDict& operator=(const TensorDict&) & = default;
  TensorDict& operator=(TensorDict&&) & = default;
  ~TensorDict() = default;

  // A dict in memory: Create({4}, {{"obs", obs}, {{"next", "obs"}, next_obs}}).
  static absl::StatusOr<TensorDict> Create(const Shape& batch_size);
  static absl::StatusOr<TensorDict> Create(
      const Shape& batch_size,
      const std::vector<std::pair<Key, Entry>>& entries);

  const Shape& batch_size() const;
  int rank() const { return static_cast<int>(batch_size().size()); }

  // Every entry must start with it. Children that do not are given it too.
  // While the dict has a parent with batch dimensions, it can only add
  // dimensions. While it is a member of a lazy stack or concatenation, it is
  // refused.
  absl::Status SetBatchSize(const Shape& batch_size);

  DimNames names() const;
  // Also names the leading dimensions of every child. No name may repeat.
  absl::Status SetNames(const DimNames& names);

  // A lock refuses changes of structure, here and in all children, and allows
  // writes in place. Views inherit it.
  bool is_locked() const;
  void Lock();
  void Unlock();

  // Whether both handles refer to one dict.
  bool Is(const TensorDict& other) const { return backend_ == other.backend_; }

  // Reading entries. A leaf is a view where there is one, and otherwise a
  // read-only copy, so that a write which would be lost fails.

  absl::StatusOr<std::vector<Key>> Keys(const KeysOptions& options = {}) const;
  bool Contains(const Key& key) const;
  absl::StatusOr<EntryInfo> Describe(const Key& key) const;

  absl::StatusOr<Entry> Get(const Key& key) const;
  absl::StatusOr<Tensor> GetTensor(const Key& key) const;
  absl::StatusOr<NestedTensor> GetNested(const Key& key) const;
  absl::StatusOr<TensorDict> GetDict(const Key& key) const;
  // NonTensor::ToValue() of a non-tensor leaf.
  absl::StatusOr<Value> GetValue(const Key& key) const;

  // Read only a part of one entry. Any dimension of a dense leaf can be
  // indexed.
  absl::StatusOr<Entry> GetAt(const Key& key, IndexSpan index) const;
  absl::StatusOr<Entry> GatherAt(const Key& key, absl::Span<const int64_t> rows,
                                 int dim = 0) const;

  // Changing the structure.

  // Binds `key` to `entry`, without a copy in a dict in memory. Makes missing
  // parents. The entry must start with its parent's batch size.
  absl::Status Set(const Key& key, Entry entry);
  // Sets each leaf of `source`, merging children that both have.
  absl::Status Update(const TensorDict& source);
  // Takes time in proportion to the siblings. Exclude() drops many at once.
  absl::Status Delete(const Key& key);
  // `to` must be free. Within one parent the entry keeps its place.
  absl::Status Rename(const Key& from, const Key& to);

  // Views over the batch dimensions, as Tensor's. Writes in place reach this
  // dict.

  absl::StatusOr<TensorDict> Index(IndexSpan index) const;
  absl::StatusOr<TensorDict> Permute(absl::Span<const int> order) const;
  absl::StatusOr<TensorDict> Transpose(int dim0, int dim1) const;
  absl::StatusOr<TensorDict> Squeeze(
      std::optional<int> dim = std::nullopt) const;
  absl::StatusOr<TensorDict> Unsqueeze(int dim) const;
  absl::StatusOr<TensorDict> Expand(const Shape& batch_size) const;
  // An error unless every leaf is in memory with strides that allow it.
  absl::StatusOr<TensorDict> View(const Shape& batch_size) const;
  // Leaves that cannot be viewed become read-only copies.
  absl::StatusOr<TensorDict> Reshape(const Shape& batch_size) const;
  absl::StatusOr<std::vector<TensorDict>> Unbind(int dim = 0) const;
  absl::StatusOr<std::vector<TensorDict>> Split(int64_t size,
                                                int dim = 0) const;
  absl::StatusOr<std::vector<TensorDict>> SplitWithSizes(
      absl::Span<const int64_t> sizes, int dim = 0) const;
  absl::StatusOr<std::vector<TensorDict>> Chunk(int64_t count,
                                                int dim = 0) const;

  // New, unlocked structures over the same leaves. Nothing is read.

  absl::StatusOr<TensorDict> ShallowCopy() const;
  // Every key must exist.
  absl::StatusOr<TensorDict> Select(const std::vector<Key>& keys) const;
  // Absent keys are ignored.
  absl::StatusOr<TensorDict> Exclude(const std::vector<Key>& keys) const;

  // New dicts in memory, over what Get() gives. Keys that would collide are
  // refused.
  absl::StatusOr<TensorDict> FlattenKeys(
      std::string_view separator = ".") const;
  absl::StatusOr<TensorDict> UnflattenKeys(
      std::string_view separator = ".") const;

  // Copies. They are in memory, writable and unlocked.

  // A lazy stack gives a lazy stack of copies.
  absl::StatusOr<TensorDict> Clone() const;
  // Stacks the members of lazy stacks, which must then be alike.
  absl::StatusOr<TensorDict> Materialize() const;

  // The batch elements at `rows` along `dim`, in that order. Rows may repeat.
  absl::StatusOr<TensorDict> Gather(absl::Span<const int64_t> rows,
                                    int dim = 0) const;
  // Fills the dense leaves of `out` in place, and rebinds its other leaves.
  // `out` is in memory and has the keys and shapes of the result. If it is
  // locked, all of its leaves must be dense.
  absl::Status GatherInto(absl::Span<const int64_t> rows, TensorDict& out,
                          int dim = 0) const;

  // `dict[mask]`: the mask is bool, and has the leading batch dimensions.
  absl::StatusOr<TensorDict> MaskedSelect(const Tensor& mask) const;
  absl::Status MaskedSelectInto(const Tensor& mask, TensorDict& out) const;

  // Writes in place. Each key of the source must exist here, with the same
  // dtype. The source's batch size is broadcast. Every leaf is checked before
  // any is changed.

  absl::Status Write(const TensorDict& source) const;
  absl::Status WriteAt(IndexSpan index, const TensorDict& source) const;
  // Writes element i of `source` to rows[i]. The last of equal rows wins.
  absl::Status Scatter(absl::Span<const int64_t> rows, const TensorDict& source,
                       int dim = 0) const;

  // The same for one entry. Any dimension of a dense leaf can be indexed.
  absl::Status Write(const Key& key, const Entry& source) const;
  absl::Status WriteAt(const Key& key, IndexSpan index,
                       const Entry& source) const;

  // Waits until writes to the dict's files are on disk.
  absl::Status Flush() const;

  // A tree of keys, dtypes and shapes. Reads no tensor data.
  std::string ToString() const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorDict& dict) {
    sink.Append(dict.ToString());
  }

  // For tdict's own packages.
  explicit TensorDict(std::shared_ptr<internal::Backend> backend)
      : backend_(std::move(backend)) {}
  internal::Backend& backend() const { return *backend_; }

 private:
  std::shared_ptr<internal::Backend> backend_;
};

// What a key is bound to.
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

  // Out of line, which spares every user the code of the variant.
  Entry(const Entry& other);
  Entry(Entry&& other) noexcept;
  Entry& operator=(const Entry& other) &;
  Entry& operator=(Entry&& other) & noexcept;
  ~Entry();

  EntryKind kind() const { return static_cast<EntryKind>(data_.index()); }

  // Null unless it holds a T: Tensor, NestedTensor, TensorDict, NonTensor or
  // Opaque.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&data_);
  }

  EntryInfo Describe() const;

 private:
  std::variant<Tensor, NestedTensor, TensorDict, NonTensor, Opaque> data_;
};

// Join dicts with the same keys into a new one. Nested leaves join along
// dimension 0 only.
absl::StatusOr<TensorDict> Stack(absl::Span<const TensorDict> dicts,
                                 int dim = 0);
absl::StatusOr<TensorDict> Cat(absl::Span<const TensorDict> dicts, int dim = 0);

}  // namespace tdict

#endif  // TDICT_TENSORDICT_TENSORDICT_H_
