// Reductions.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/cast.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Invalid;
using internal::Run;

// Folds `tensor` into `totals`, which has size 1 in each reduced dimension.
template <typename T, typename Combine>
absl::Status Fold(const Tensor& tensor, const Tensor& totals, T initial,
                  Combine combine) {
  TDICT_RETURN_IF_ERROR(totals.Fill(initial));
  TDICT_ASSIGN_OR_RETURN(const Tensor spread, totals.Expand(tensor.shape()));
  internal::ForEachRun(
      tensor.shape(),
      {internal::OperandOf(spread), internal::OperandOf(tensor)},
      internal::Order::kRowMajor, [&](const Run* runs, int64_t count) {
        std::array<T, internal::kLongestRun> values;
        internal::CastRun(
            DTypeOf<T>(), reinterpret_cast<std::byte*>(values.data()),
            sizeof(T), tensor.dtype(), runs[1].data, runs[1].step, count);
        if (runs[0].step == 0) {
          // A subtotal stays in a register, and loses less to rounding.
          T subtotal = initial;
          for (int64_t i = 0; i < count; ++i)
            subtotal = combine(subtotal, values[i]);
          values[0] = subtotal;
          count = 1;
        }
        for (int64_t i = 0; i < count; ++i)
          runs[0].At<T>(i) = combine(runs[0].At<T>(i), values[i]);
      });
  return absl::OkStatus();
}

template <typename T>
absl::Status FoldNumbers(const Tensor& tensor, const Tensor& totals,
                         Reduction reduction) {
  if (reduction == Reduction::kSum || reduction == Reduction::kMean) {
    // Integers wrap, as in PyTorch.
    using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return Fold(tensor, totals, T{}, [](T a, T b) {
      return static_cast<T>(static_cast<Sum>(a) + static_cast<Sum>(b));
    });
  }
  if constexpr (std::is_arithmetic_v<T>) {
    using Limits = std::numeric_limits<T>;
    constexpr T kHighest =
        Limits::has_infinity ? Limits::infinity() : Limits::max();
    constexpr T kLowest =
        Limits::has_infinity ? -Limits::infinity() : Limits::min();
    if (reduction == Reduction::kMin)
      return Fold(tensor, totals, kHighest,
                  [](T a, T b) { return b < a || std::isnan(b) ? b : a; });
    return Fold(tensor, totals, kLowest,
                [](T a, T b) { return b > a || std::isnan(b) ? b : a; });
  }
  return Invalid("complex values have no order");
}

// The result, with size 1 in each reduced dimension.
absl::StatusOr<Tensor> ReduceTo(const Tensor& tensor, Reduction reduction,
                                const Shape& kept, int64_t reduced_count) {
  if (reduction == Reduction::kAll || reduction == Reduction::kAny) {
    const bool all = reduction == Reduction::kAll;
    TDICT_ASSIGN_OR_RETURN(Tensor flags, Tensor::Empty(DType::kBool, kept));
    TDICT_RETURN_IF_ERROR(Fold(tensor, flags, all, [=](bool a, bool b) {
      return all ? a && b : a || b;
    }));
    return flags;
  }
  const bool extreme =
      reduction == Reduction::kMin || reduction == Reduction::kMax;
  if (extreme && reduced_count == 0)
    return Invalid("the minimum or maximum of no elements is undefined");
  const bool inexact = IsFloating(tensor.dtype()) || IsComplex(tensor.dtype());
  const DType wide = reduction == Reduction::kMean && !inexact
                         ? DType::kFloat64
                         : internal::Widest(tensor.dtype());
  TDICT_ASSIGN_OR_RETURN(Tensor totals, Tensor::Empty(wide, kept));
  TDICT_RETURN_IF_ERROR(internal::WithWidest(wide, [&]<typename T>(T) {
    return FoldNumbers<T>(tensor, totals, reduction);
  }));
  if (reduction == Reduction::kMean) {
    auto* const first =
        reinterpret_cast<double*>(internal::WritableData(totals));
    for (double& part : absl::MakeSpan(first, totals.nbytes() / sizeof(double)))
      part /= static_cast<double>(reduced_count);
  }
  return inexact || extreme ? totals.To(tensor.dtype()) : totals;
}

}  // namespace

absl::StatusOr<Tensor> Reduce(const Tensor& tensor, Reduction reduction,
                              const ReduceOptions& options) {
  std::vector<bool> reduced(tensor.rank(), !options.dims.has_value());
  for (const int given : options.dims.value_or(std::vector<int>())) {
    TDICT_ASSIGN_OR_RETURN(const int dim,
                           internal::WrapDim(given, tensor.rank()));
    if (reduced[dim]) return Invalid("dimension ", given, " is reduced twice");
    reduced[dim] = true;
  }
  Shape kept;
  Shape shape;
  int64_t reduced_count = 1;
  for (int d = 0; d < tensor.rank(); ++d) {
    kept.push_back(reduced[d] ? 1 : tensor.shape()[d]);
    if (reduced[d]) reduced_count *= tensor.shape()[d];
    if (!reduced[d] || options.keep_dims) shape.push_back(kept.back());
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor result,
                         ReduceTo(tensor, reduction, kept, reduced_count));
  return result.View(shape);
}

}  // namespace tdict
