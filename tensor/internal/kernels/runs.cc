#include "tdict/tensor/internal/kernels/runs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"

namespace tdict::internal {

void ForEachRun(Dims shape, absl::Span<const Operand> operands, Order order,
                absl::FunctionRef<void(const Run*, int64_t)> visit) {
  const int64_t total = Product(shape);
  if (total == 0) return;

  // The innermost dimensions that every operand steps through evenly form a
  // line.
  size_t outer_dims = shape.size();
  int64_t line = 1;
  Shape line_strides(operands.size(), 0);
  for (; outer_dims > 0; --outer_dims) {
    const size_t d = outer_dims - 1;
    bool continues = true;
    for (size_t k = 0; k < operands.size() && shape[d] > 1; ++k) {
      if (line == 1) line_strides[k] = operands[k].strides[d];
      continues &= operands[k].strides[d] == line_strides[k] * line;
    }
    if (!continues) break;
    line *= shape[d];
  }

  const int64_t runs_per_line = CeilDiv(line, kLongestRun);
  const auto visit_range = [&](int64_t begin, int64_t end) {
    absl::InlinedVector<Run, 4> runs(operands.size());
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i % runs_per_line * kLongestRun;
      for (size_t k = 0; k < operands.size(); ++k) {
        const int64_t step = line_strides[k] * operands[k].element_size;
        runs[k] = {const_cast<std::byte*>(operands[k].data) + start * step,
                   step};
      }
      int64_t rest = i / runs_per_line;
      for (size_t d = outer_dims; d-- > 0; rest /= shape[d]) {
        for (size_t k = 0; k < operands.size(); ++k) {
          runs[k].data += rest % shape[d] * operands[k].strides[d] *
                          operands[k].element_size;
        }
      }
      visit(runs.data(), std::min(kLongestRun, line - start));
    }
  };
  const int64_t cost = order == Order::kAnyThread ? total * 4 : 0;
  ParallelRanges(total / line * runs_per_line, cost, visit_range);
}

}  // namespace tdict::internal
