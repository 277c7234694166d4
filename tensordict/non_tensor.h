// The leaves of a dict that are not tensors.

#ifndef TDICT_TENSORDICT_NON_TENSOR_H_
#define TDICT_TENSORDICT_NON_TENSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/value.h"

namespace tdict {
namespace internal {
struct NonTensorAccess;
}  // namespace internal

// A leaf of plain values, such as strings, that is indexed along with its dict.
// It is either uniform, with one Value for the whole batch, or has a Value for
// each batch element.
//
// Copies of a NonTensor share the values, and a write through a view of the
// dict reaches them. Concurrent reads are safe, but a write needs exclusive
// access.
class NonTensor {
 public:
  // A uniform leaf. It takes the batch size of the dict that it is put in.
  explicit NonTensor(Value value);

  // A leaf with one value for each element of `shape`, in row-major order. One
  // size may be -1, and is then inferred.
  static absl::StatusOr<NonTensor> PerElement(std::vector<Value> values,
                                              const Shape& shape = {-1});

  // A leaf with one value for each element, taken from nested lists. The outer
  // `rank` levels give the shape, so the lists at each of those levels must
  // have the same length.
  static absl::StatusOr<NonTensor> FromLists(const Value& lists, int rank);

  const Shape& shape() const { return shape_; }

  // Whether one value stands for all the elements.
  bool is_uniform() const;

  // The value at a row-major position, which must be in range. In a uniform
  // leaf, position 0 is always valid.
  const Value& at(int64_t position) const;

  // A copy of the one value if the leaf is uniform, and otherwise of all the
  // values as nested lists.
  Value ToValue() const;

  // Whether writes are refused. Values that came from a file or another process
  // are read-only, since a write to the local copy would be lost.
  bool is_read_only() const { return read_only_; }

  // A handle to the same values that refuses writes.
  NonTensor AsReadOnly() const;

 private:
  friend struct internal::NonTensorAccess;
  struct Cells;

  std::shared_ptr<Cells> cells_;
  Shape shape_;
  Shape strides_;
  int64_t offset_ = 0;
  bool read_only_ = false;
};

// A leaf of a file that tdict lists, but never decodes or runs.
struct Opaque {
  // What it is, such as "pickle" or "external link".
  std::string description;
  // Its raw bytes as a uint8 tensor, if the format provides them.
  std::optional<Tensor> bytes;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_NON_TENSOR_H_
