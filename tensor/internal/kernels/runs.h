// Walks several strided arrays of one shape together.

#ifndef TDICT_TENSOR_INTERNAL_KERNELS_RUNS_H_
#define TDICT_TENSOR_INTERNAL_KERNELS_RUNS_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {

// One array of a walk. Strides count elements.
struct Operand {
  const std::byte* data;
  Dims strides;
  int64_t element_size;
};

// Evenly spaced elements of one operand. The step counts bytes.
struct Run {
  std::byte* data;
  int64_t step;

  template <typename T>
  T& At(int64_t i) const {
    return *reinterpret_cast<T*>(data + i * step);
  }
};

// No run is longer than this, so a kernel can stage one on its stack.
inline constexpr int64_t kLongestRun = 1024;

enum class Order : uint8_t { kRowMajor, kAnyThread };

// Calls `visit` with one run of each operand and their length, until all of
// `shape` is covered. The caller knows which operands it may write.
void ForEachRun(Dims shape, absl::Span<const Operand> operands, Order order,
                absl::FunctionRef<void(const Run*, int64_t)> visit);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_KERNELS_RUNS_H_
