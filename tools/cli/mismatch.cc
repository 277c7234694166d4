#include "tdict/tools/cli/mismatch.h"

#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cli {
namespace {

// Holds an element of any dtype exactly.
using Exact = std::complex<long double>;

template <typename T>
absl::StatusOr<std::vector<Exact>> Through(const Tensor& piece) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<T> elements, piece.ToVector<T>());
  return std::vector<Exact>(elements.begin(), elements.end());
}

absl::StatusOr<std::vector<Exact>> ExactElements(const Tensor& piece) {
  if (piece.dtype() == DType::kInt64) return Through<int64_t>(piece);
  if (piece.dtype() == DType::kUInt64) return Through<uint64_t>(piece);
  return Through<std::complex<double>>(piece);
}

long double Magnitude(Exact z) {
  return z.imag() == 0 ? std::abs(z.real()) : std::abs(z);
}

bool IsNan(Exact z) { return std::isnan(z.real()) || std::isnan(z.imag()); }

}  // namespace

std::string PositionText(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t d = shape.size(); d-- > 0; position /= shape[d])
    index[d] = position % shape[d];
  return absl::StrCat("[", absl::StrJoin(index, ", "), "]");
}

absl::Status Mismatch::Add(const Tensor& a, const Tensor& b) {
  const int64_t start = std::exchange(seen_, seen_ + a.numel());
  if (Identical(a, b)) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<Exact> x, ExactElements(a));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Exact> y, ExactElements(b));
  for (int64_t i = 0; i < a.numel(); ++i) {
    if (x[i] == y[i] || (IsNan(x[i]) && IsNan(y[i]))) continue;
    const long double distance = Magnitude(x[i] - y[i]);
    if (std::isfinite(distance) &&
        distance <= tolerance_.absolute + tolerance_.relative * Magnitude(y[i]))
      continue;
    if (std::isnan(distance) || distance > largest_) largest_ = distance;
    if (count_++ > 0) continue;
    first_ = start + i;
    TDICT_ASSIGN_OR_RETURN(const Scalar from_a, a.Item({i}));
    TDICT_ASSIGN_OR_RETURN(const Scalar from_b, b.Item({i}));
    first_values_ = absl::StrCat(from_a, " against ", from_b);
  }
  return absl::OkStatus();
}

std::string Mismatch::Text(const Shape& shape) const {
  return absl::StrFormat(
      "%d of %d elements differ, by up to %.6g; first %s at %s", count_, seen_,
      static_cast<double>(std::abs(largest_)), first_values_,
      PositionText(first_, shape));
}

}  // namespace tdict::cli
