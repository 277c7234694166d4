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

// Values that follow a dict's indexing: one for the whole dict, or one for each
// batch element. Copies of the handle alias, and a write through a view of the
// dict reaches them. Reading is thread-safe; a write must be the only access.
class NonTensor {
 public:
  // One value. It takes the batch size of the dict that it is put in.
  explicit NonTensor(Value value);

  // A value for each element of `shape`, in row-major order. One size may be
  // -1.
  static absl::StatusOr<NonTensor> PerElement(std::vector<Value> values,
                                              const Shape& shape = {-1});

  // The same from nested lists, which must be regular for `rank` levels.
  static absl::StatusOr<NonTensor> FromLists(const Value& lists, int rank);

  const Shape& shape() const { return shape_; }

  // Whether one value stands for all the elements.
  bool is_uniform() const;

  // The value at a row-major position, which must be in range. For a uniform
  // one, 0 always is.
  const Value& at(int64_t position) const;

  // The one value if uniform, and otherwise nested lists.
  Value ToValue() const;

  // Values from a file or another process are read-only: a write would be lost.
  bool is_read_only() const { return read_only_; }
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

// Something in a file that is listed but never decoded or run.
struct Opaque {
  // What it is, such as "pickle" or "external link".
  std::string description;
  // uint8: its bytes, where the format has them.
  std::optional<Tensor> bytes;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_NON_TENSOR_H_
