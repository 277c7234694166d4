#include "tdict/tensor/internal/moments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// Enough for the threads to share, whatever the trailing shape.
constexpr int64_t kFewestLanes = 2048;
// The lanes of one task, whose elements stay in the cache for a second pass.
constexpr int64_t kTileLanes = 128;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Maps values to int64 in their own order. It is its own inverse on the bits.
template <typename T>
int64_t Ordered(int64_t bits) {
  if (std::is_floating_point_v<T>)
    return bits < 0 ? bits ^ std::numeric_limits<int64_t>::max() : bits;
  return std::is_signed_v<T> ? bits
                             : bits ^ std::numeric_limits<int64_t>::min();
}

absl::StatusOr<Tensor> Magnitudes(const Tensor& numbers) {
  TDICT_ASSIGN_OR_RETURN(const auto values,
                         numbers.ToVector<std::complex<double>>());
  std::vector<double> magnitudes(values.size());
  std::ranges::transform(values, magnitudes.begin(),
                         [](std::complex<double> z) { return std::abs(z); });
  return Tensor::FromVector(std::move(magnitudes));
}

}  // namespace

void Moments::Lane::Merge(const Lane& other) {
  if (other.count == 0) return;
  const auto before = static_cast<double>(count);
  count += other.count;
  const double share =
      static_cast<double>(other.count) / static_cast<double>(count);
  const double delta = other.mean - mean;
  squares += other.squares + delta * share * before * delta;
  // An infinite mean must stay so, and its difference from anything does not.
  mean = std::isfinite(delta) ? mean + delta * share : mean + other.mean;
  least = std::min(least, other.least);
  most = std::max(most, other.most);
}

absl::StatusOr<Moments> Moments::Create(DType dtype, Shape trailing,
                                        int64_t expected) {
  constexpr int64_t kWidestRow = int64_t{1} << 26;
  const int64_t width = std::max<int64_t>(Product(trailing), 1);
  if (width > kWidestRow)
    return Exhausted("cannot take statistics of each of ", width,
                     " trailing elements; the limit is ", kWidestRow);
  Moments moments;
  moments.dtype_ = Carrier(dtype);
  moments.trailing_ = std::move(trailing);
  moments.lane_count_ =
      width *
      CeilDiv(std::clamp<int64_t>(expected / 16, 1, kFewestLanes), width);
  return moments;
}

template <typename T>
void Moments::AddTile(absl::Span<const T> elements, int64_t first_lane) {
  const int64_t width = std::min(kTileLanes, lane_count_ - first_lane);
  const int64_t size = std::ssize(elements);
  const auto for_each_element = [&](const auto& visit) {
    for (int64_t start = first_lane - position_ % lane_count_; start < size;
         start += lane_count_) {
      const int64_t end = std::min(width, size - start);
      for (int64_t i = std::max<int64_t>(-start, 0); i < end; ++i) {
        if (const T element = elements[start + i]; !std::isnan(element))
          visit(i, element);
      }
    }
  };
  std::array<Lane, kTileLanes> tile;
  for_each_element([&](int64_t i, T element) {
    const int64_t rank = Ordered<T>(std::bit_cast<int64_t>(element));
    ++tile[i].count;
    tile[i].mean += static_cast<double>(element);
    tile[i].least = std::min(tile[i].least, rank);
    tile[i].most = std::max(tile[i].most, rank);
  });
  for (Lane& lane : tile)
    lane.mean /= static_cast<double>(std::max<int64_t>(lane.count, 1));
  for_each_element([&](int64_t i, T element) {
    const double deviation = static_cast<double>(element) - tile[i].mean;
    tile[i].squares += deviation * deviation;
  });
  for (int64_t i = 0; i < width; ++i) lanes_[first_lane + i].Merge(tile[i]);
}

template <typename T>
absl::Status Moments::AddAs(const Tensor& piece) {
  TDICT_ASSIGN_OR_RETURN(const Tensor wide, piece.dtype() == DTypeOf<T>()
                                                ? piece.Contiguous()
                                                : piece.To(DTypeOf<T>()));
  TDICT_ASSIGN_OR_RETURN(const auto elements, wide.AsSpan<const T>());
  // A piece can be a small part of one wide row.
  const int64_t tiles = CeilDiv(lane_count_, kTileLanes);
  const int64_t first = position_ % lane_count_ / kTileLanes;
  const int64_t touched = std::min(tiles, wide.numel() / kTileLanes + 3);
  ParallelRanges(touched, wide.nbytes(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      AddTile(elements, (first + i) % tiles * kTileLanes);
  });
  position_ += wide.numel();
  return absl::OkStatus();
}

absl::Status Moments::Add(const Tensor& piece) {
  if (piece.numel() == 0) return absl::OkStatus();
  lanes_.resize(lane_count_);
  if (dtype_ == DType::kInt64) return AddAs<int64_t>(piece);
  if (dtype_ == DType::kUInt64) return AddAs<uint64_t>(piece);
  TDICT_ASSIGN_OR_RETURN(const Tensor reals, IsComplex(dtype_)
                                                 ? Magnitudes(piece)
                                                 : piece.ViewAs(dtype_));
  return AddAs<double>(reals);
}

template <typename T>
absl::StatusOr<Summary> Moments::FinishAs() const {
  const int64_t width = Product(trailing_);
  const bool has_nan = IsFloating(dtype_) || IsComplex(dtype_);
  std::vector<int64_t> counts(width);
  std::vector<double> means(width, kNaN);
  std::vector<double> deviations(width, kNaN);
  std::vector<T> least(width,
                       has_nan ? std::numeric_limits<T>::quiet_NaN() : 0);
  std::vector<T> most = least;
  for (int64_t i = 0; i < width; ++i) {
    Lane all;
    for (int64_t lane = i; lane < std::ssize(lanes_); lane += width)
      all.Merge(lanes_[lane]);
    if (all.count == 0) continue;
    counts[i] = all.count;
    least[i] = std::bit_cast<T>(Ordered<T>(all.least));
    most[i] = std::bit_cast<T>(Ordered<T>(all.most));
    // Rounding must not give a constant a spread: callers test for zero.
    const bool constant = all.least == all.most && std::isfinite(least[i]);
    means[i] = constant ? static_cast<double>(least[i]) : all.mean;
    deviations[i] =
        constant ? 0 : std::sqrt(all.squares / static_cast<double>(all.count));
  }
  const auto shaped = [&](auto values, DType dtype, Tensor& out) {
    TDICT_ASSIGN_OR_RETURN(out, Tensor::FromVector(std::move(values)));
    TDICT_ASSIGN_OR_RETURN(out, out.To(dtype));
    TDICT_ASSIGN_OR_RETURN(out, out.View(trailing_));
    return absl::OkStatus();
  };
  const DType own = IsComplex(dtype_) ? DType::kFloat64 : dtype_;
  Summary summary;
  TDICT_RETURN_IF_ERROR(
      shaped(std::move(counts), DType::kInt64, summary.count));
  TDICT_RETURN_IF_ERROR(
      shaped(std::move(means), DType::kFloat64, summary.mean));
  TDICT_RETURN_IF_ERROR(
      shaped(std::move(deviations), DType::kFloat64, summary.std));
  TDICT_RETURN_IF_ERROR(shaped(std::move(least), own, summary.min));
  TDICT_RETURN_IF_ERROR(shaped(std::move(most), own, summary.max));
  return summary;
}

absl::StatusOr<Summary> Moments::Finish() const {
  if (dtype_ == DType::kInt64) return FinishAs<int64_t>();
  return dtype_ == DType::kUInt64 ? FinishAs<uint64_t>() : FinishAs<double>();
}

}  // namespace tdict::internal
