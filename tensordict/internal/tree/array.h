#ifndef TDICT_TENSORDICT_INTERNAL_TREE_ARRAY_H_
#define TDICT_TENSORDICT_INTERNAL_TREE_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// A run of the row-major elements of an array, which is also a box within it.
struct Piece {
  int64_t first = 0;
  int64_t count = 0;
};

// Cuts the rows from `begin` to `end` of an array that has dimensions into
// consecutive pieces, of at most `max_count` elements or else of one.
absl::Status CutRows(Dims shape, int64_t begin, int64_t end, int64_t max_count,
                     absl::FunctionRef<absl::Status(Piece)> visit);

// The window that shows a piece of an array that has dimensions.
Window WindowOf(Dims shape, Piece piece);

// A dense array that is in memory, or that can be read piece by piece.
class Array {
 public:
  Array();
  explicit Array(Tensor tensor);
  // `isolated` is the result of Backend::Isolate(name).
  Array(TensorDict isolated, std::string name, DType dtype);

  // Out of line, since every Node has an Array, and every format handles Nodes.
  Array(const Array& other);
  Array(Array&& other) noexcept;
  Array& operator=(const Array& other);
  Array& operator=(Array&& other) noexcept;
  ~Array();

  DType dtype() const { return source_ ? source_->dtype : tensor_.dtype(); }
  const Shape& shape() const {
    return source_ ? source_->dict.batch_size() : tensor_.shape();
  }
  int64_t nbytes() const;

  // Null unless it is in memory.
  const Tensor* tensor() const { return source_ ? nullptr : &tensor_; }

  // See Backend::FileStarts().
  std::vector<int64_t> FileStarts() const;

  // The result has any strides. `piece` was cut from an array of this shape.
  absl::StatusOr<Tensor> Read(Piece piece) const;
  // The whole array, with any strides.
  absl::StatusOr<Tensor> Read() const;

 private:
  struct Source {
    TensorDict dict;
    std::string name;
    DType dtype;
  };

  Tensor tensor_;
  std::shared_ptr<const Source> source_;
};

// Cuts `arrays` into pieces of at most `max_bytes`, and calls `visit` with each
// piece and the position of its array. The pieces of one array come in order.
// Arrays that lie in the same files take turns, so that each file is opened
// once.
absl::Status ForEachPiece(absl::Span<const Array* const> arrays,
                          int64_t max_bytes,
                          absl::FunctionRef<absl::Status(size_t, Piece)> visit);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_TREE_ARRAY_H_
