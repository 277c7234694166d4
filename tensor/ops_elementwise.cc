// The operations that pair up elements.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/cast.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Invalid;
using internal::OperandOf;
using internal::Order;
using internal::Run;

int Category(DType dtype) {
  if (IsComplex(dtype)) return 3;
  if (IsFloating(dtype)) return 2;
  return dtype == DType::kBool ? 0 : 1;
}

absl::StatusOr<Tensor> As(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : tensor.To(dtype);
}

template <typename T>
bool Holds(const T& a, Comparison comparison, const T& b) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (comparison == Comparison::kLess) return a < b;
    if (comparison == Comparison::kLessEqual) return a <= b;
    if (comparison == Comparison::kGreater) return a > b;
    if (comparison == Comparison::kGreaterEqual) return a >= b;
  }
  return (a == b) == (comparison == Comparison::kEqual);
}

// A bool tensor of test(a[i], b[i]), with both read as T.
template <typename T, typename Test>
absl::StatusOr<Tensor> TestPairs(const Tensor& a, const Tensor& b, Test test) {
  TDICT_ASSIGN_OR_RETURN(const Shape shape,
                         internal::BroadcastShapes(a.shape(), b.shape()));
  TDICT_ASSIGN_OR_RETURN(const Tensor left, a.Expand(shape));
  TDICT_ASSIGN_OR_RETURN(const Tensor right, b.Expand(shape));
  TDICT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(DType::kBool, shape));
  internal::ForEachRun(
      shape, {OperandOf(out), OperandOf(left), OperandOf(right)},
      Order::kAnyThread, [&](const Run* runs, int64_t count) {
        std::array<T, internal::kLongestRun> x;
        std::array<T, internal::kLongestRun> y;
        internal::CastRun(DTypeOf<T>(), reinterpret_cast<std::byte*>(x.data()),
                          sizeof(T), a.dtype(), runs[1].data, runs[1].step,
                          count);
        internal::CastRun(DTypeOf<T>(), reinterpret_cast<std::byte*>(y.data()),
                          sizeof(T), b.dtype(), runs[2].data, runs[2].step,
                          count);
        for (int64_t i = 0; i < count; ++i)
          runs[0].At<bool>(i) = test(x[i], y[i]);
      });
  return out;
}

// Copies `source` to `to` where `mask` holds. Neither overlaps `to`.
absl::Status WriteWhere(const Tensor& to, const Tensor& mask,
                        const Tensor& source) {
  if (mask.dtype() != DType::kBool)
    return Invalid("a mask must be bool, but is ", internal::TypeString(mask));
  TDICT_ASSIGN_OR_RETURN(const Tensor flags, mask.Expand(to.shape()));
  TDICT_ASSIGN_OR_RETURN(const Tensor values, source.Expand(to.shape()));
  const int64_t size = ElementSize(to.dtype());
  internal::ForEachRun(to.shape(),
                       {OperandOf(to), OperandOf(flags), OperandOf(values)},
                       Order::kAnyThread, [&](const Run* runs, int64_t count) {
                         for (int64_t i = 0; i < count; ++i) {
                           if (runs[1].At<uint8_t>(i) != 0)
                             std::memcpy(&runs[0].At<std::byte>(i),
                                         &runs[2].At<std::byte>(i), size);
                         }
                       });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> Where(const Tensor& condition, const Tensor& a,
                             const Tensor& b) {
  if (a.dtype() != b.dtype())
    return Invalid("Where needs one dtype, but has ", a.dtype(), " and ",
                   b.dtype());
  TDICT_ASSIGN_OR_RETURN(Shape shape,
                         internal::BroadcastShapes(a.shape(), b.shape()));
  TDICT_ASSIGN_OR_RETURN(shape,
                         internal::BroadcastShapes(shape, condition.shape()));
  TDICT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(a.dtype(), shape));
  TDICT_RETURN_IF_ERROR(out.Write(b));
  TDICT_RETURN_IF_ERROR(WriteWhere(out, condition, a));
  return out;
}

absl::Status MaskedFill(const Tensor& tensor, const Tensor& mask,
                        Scalar value) {
  TDICT_RETURN_IF_ERROR(internal::CheckWritable(tensor));
  TDICT_ASSIGN_OR_RETURN(const Tensor element,
                         internal::Repeated(tensor.dtype(), {}, value));
  TDICT_ASSIGN_OR_RETURN(const Tensor flags, internal::MayOverlap(tensor, mask)
                                                 ? mask.Clone()
                                                 : mask);
  return WriteWhere(tensor, flags, element);
}

absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               const Tensor& b) {
  if (Category(a.dtype()) < 2 && Category(b.dtype()) >= 2) {
    // Integers are rounded to the floats that they meet.
    TDICT_ASSIGN_OR_RETURN(const Tensor rounded, a.To(b.dtype()));
    return Compare(rounded, comparison, b);
  }
  TDICT_ASSIGN_OR_RETURN(
      const Tensor right,
      As(b, Category(b.dtype()) < 2 && Category(a.dtype()) >= 2 ? a.dtype()
                                                                : b.dtype()));
  const DType wide =
      std::max(internal::Widest(a.dtype()), internal::Widest(right.dtype()));
  if (IsComplex(wide) && comparison > Comparison::kNotEqual)
    return Invalid("complex values have no order");
  if ((a.dtype() == DType::kUInt64) != (right.dtype() == DType::kUInt64)) {
    // No 64-bit type holds both sides, so the signed one is widened by its
    // sign.
    const bool left_signed = right.dtype() == DType::kUInt64;
    return TestPairs<int64_t>(a, right, [=](int64_t x, int64_t y) {
      if ((x | y) >= 0) return Holds(x, comparison, y);
      return Holds(int{!left_signed}, comparison, int{left_signed});
    });
  }
  return internal::WithWidest(wide, [&]<typename T>(T) {
    return TestPairs<T>(a, right, [=](const T& x, const T& y) {
      return Holds(x, comparison, y);
    });
  });
}

absl::StatusOr<Tensor> Compare(const Tensor& a, Comparison comparison,
                               Scalar b) {
  // A number takes the precision of a float tensor, so that 0.1 equals 0.1f.
  DType dtype = b.dtype();
  if (Category(dtype) >= 2 && Category(a.dtype()) < 2)
    dtype = IsComplex(dtype) ? DType::kComplex64 : DType::kFloat32;
  if (Category(a.dtype()) >= std::max(2, Category(dtype))) dtype = a.dtype();
  TDICT_ASSIGN_OR_RETURN(const Tensor element, Tensor::Empty(dtype, {}));
  b.Store(dtype, internal::WritableData(element));
  return Compare(a, comparison, element);
}

absl::StatusOr<Tensor> Logical(const Tensor& a, Logic logic, const Tensor& b) {
  return TestPairs<bool>(a, b, [=](bool x, bool y) {
    if (logic == Logic::kAnd) return x && y;
    return logic == Logic::kOr ? x || y : x != y;
  });
}

absl::StatusOr<Tensor> LogicalNot(const Tensor& tensor) {
  return Compare(tensor, Comparison::kEqual, false);
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  const int64_t size = ElementSize(a.dtype());
  bool same = true;
  internal::ForEachRun(
      a.shape(), {OperandOf(a), OperandOf(b)}, Order::kRowMajor,
      [&](const Run* runs, int64_t count) {
        const int64_t together =
            runs[0].step == size && runs[1].step == size ? count : 1;
        for (int64_t i = 0; same && i < count; i += together) {
          same = std::memcmp(&runs[0].At<std::byte>(i),
                             &runs[1].At<std::byte>(i), together * size) == 0;
        }
      });
  return same;
}

}  // namespace tdict
