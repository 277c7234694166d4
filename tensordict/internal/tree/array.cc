#include "tdict/tensordict/internal/tree/array.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal {

// A piece is a range of one dimension, at one position of each before it.
absl::Status CutRows(Dims shape, int64_t begin, int64_t end, int64_t max_count,
                     absl::FunctionRef<absl::Status(Piece)> visit) {
  const int64_t most = std::max<int64_t>(max_count, 1);
  const int64_t row = Product(shape.subspan(1));
  int64_t line = Product(shape);
  int64_t slice = row;
  for (size_t dim = 1; slice > most; ++dim)
    line = std::exchange(slice, slice / shape[dim]);
  for (int64_t first = begin * row; first < end * row;) {
    const int64_t count = std::min(
        {most / slice * slice, line - first % line, end * row - first});
    TDICT_RETURN_IF_ERROR(visit({first, count}));
    first += count;
  }
  return absl::OkStatus();
}

Window WindowOf(Dims shape, Piece piece) {
  Window window;
  int64_t slice = Product(shape);
  for (int dim = 0; window.axes.empty(); ++dim) {
    slice /= shape[dim];
    window.origin.push_back(piece.first / slice % shape[dim]);
    if (piece.count >= slice)
      window.axes.push_back({dim, piece.count / slice, 1});
  }
  return window;
}

Array::Array() = default;
Array::Array(const Array& other) = default;
Array::Array(Array&& other) noexcept = default;
Array& Array::operator=(const Array& other) = default;
Array& Array::operator=(Array&& other) noexcept = default;
Array::~Array() = default;

Array::Array(Tensor tensor) : tensor_(std::move(tensor)) {}

Array::Array(TensorDict isolated, std::string name, DType dtype)
    : source_(std::make_shared<Source>(
          Source{std::move(isolated), std::move(name), dtype})) {}

int64_t Array::nbytes() const {
  return Product(shape()) * ElementSize(dtype());
}

std::vector<int64_t> Array::FileStarts() const {
  return source_ ? source_->dict.backend().FileStarts()
                 : std::vector<int64_t>();
}

absl::StatusOr<Tensor> Array::Read() const {
  return source_ ? source_->dict.GetTensor(source_->name) : tensor_;
}

absl::StatusOr<Tensor> Array::Read(Piece piece) const {
  if (piece.count == Product(shape())) return Read();
  const Window window = WindowOf(shape(), piece);
  if (!source_) return ViewOf(tensor_, window);
  TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                         source_->dict.backend().View(window));
  return view.GetTensor(source_->name);
}

absl::Status ForEachPiece(
    absl::Span<const Array* const> arrays, int64_t max_bytes,
    absl::FunctionRef<absl::Status(size_t, Piece)> visit) {
  const auto cut = [&](size_t i, int64_t begin, int64_t end) {
    return CutRows(arrays[i]->shape(), begin, end,
                   max_bytes / ElementSize(arrays[i]->dtype()),
                   [&](Piece piece) { return visit(i, piece); });
  };
  // The arrays that lie in several files, by the row at which each file ends.
  std::map<std::vector<int64_t>, std::vector<size_t>> spread;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = *arrays[i];
    if (array.nbytes() == 0) continue;
    if (std::vector<int64_t> ends = array.FileStarts(); !ends.empty()) {
      ends.push_back(array.shape()[0]);
      spread[std::move(ends)].push_back(i);
    } else {
      TDICT_RETURN_IF_ERROR(array.shape().empty()
                                ? visit(i, {0, 1})
                                : cut(i, 0, array.shape()[0]));
    }
  }
  for (const auto& [ends, positions] : spread) {
    for (int64_t begin = 0; const int64_t end : ends) {
      for (const size_t i : positions)
        TDICT_RETURN_IF_ERROR(cut(i, begin, end));
      begin = end;
    }
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
