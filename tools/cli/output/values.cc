#include "tdict/tools/cli/output/values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::cli {
namespace {

class Printer {
 public:
  Printer(std::string name, int64_t edge, int64_t most)
      : name_(std::move(name)), edge_(edge), budget_(most) {}

  // `view` holds only the leaf, and has all its dimensions as batch size.
  absl::Status Add(TensorDict view, size_t depth) {
    if (view.rank() == 0) {
      TDICT_ASSIGN_OR_RETURN(const Tensor element, view.GetTensor(name_));
      text_ += Scalar(element.dtype(), element.data()).ToString();
      --budget_;
      return absl::OkStatus();
    }
    // One read of a few elements costs about what one read of a single one
    // does.
    if (view.backend().capabilities().get_copies &&
        internal::Product(view.batch_size()) <= 1 << 16) {
      TDICT_ASSIGN_OR_RETURN(view, view.Materialize());
    }
    const int64_t size = view.batch_size()[0];
    const std::string separator =
        view.rank() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (budget_ <= 0) {
        text_ += "...";
        break;
      }
      if (i == edge_ && size - edge_ > edge_) {
        text_ += "..." + separator;
        i = size - edge_;
      }
      TDICT_ASSIGN_OR_RETURN(const TensorDict row, view.Index({i}));
      TDICT_RETURN_IF_ERROR(Add(row, depth + 1));
    }
    text_ += ']';
    return absl::OkStatus();
  }

  const std::string& text() const { return text_; }

 private:
  std::string name_;
  int64_t edge_;
  int64_t budget_;
  std::string text_;
};

// The elements as float64, or their magnitudes.
absl::StatusOr<std::vector<double>> RealsOf(const Tensor& piece) {
  if (!IsComplex(piece.dtype())) return piece.ToVector<double>();
  TDICT_ASSIGN_OR_RETURN(const auto numbers,
                         piece.ToVector<std::complex<double>>());
  std::vector<double> magnitudes(numbers.size());
  std::ranges::transform(numbers, magnitudes.begin(),
                         [](std::complex<double> z) { return std::abs(z); });
  return magnitudes;
}

class Statistics {
 public:
  absl::Status Add(const Tensor& piece) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<double> reals, RealsOf(piece));
    double least = std::numeric_limits<double>::infinity();
    double most = -least;
    int64_t nans = 0;
    for (const double real : reals) {
      if (std::isnan(real)) {
        ++nans;
        continue;
      }
      least = std::min(least, real);
      most = std::max(most, real);
      sum_ += real;
    }
    nans_ += nans;
    count_ += piece.numel() - nans;
    if (nans == piece.numel()) return absl::OkStatus();
    if (!IsInteger(piece.dtype())) {
      const DType dtype =
          IsComplex(piece.dtype()) ? DType::kFloat64 : piece.dtype();
      Include(least, dtype);
      Include(most, dtype);
      return absl::OkStatus();
    }
    // A float64 does not hold every 64-bit integer.
    for (const Reduction reduction : {Reduction::kMin, Reduction::kMax}) {
      TDICT_ASSIGN_OR_RETURN(const Tensor extreme, Reduce(piece, reduction));
      Include(Scalar(extreme.dtype(), extreme.data()), extreme.dtype());
    }
    return absl::OkStatus();
  }

  std::string Text() const {
    if (count_ == 0) return absl::StrCat("min -  max -  mean -  nan ", nans_);
    return absl::StrFormat("min %v  max %v  mean %.8g  nan %d", *least_, *most_,
                           static_cast<double>(sum_ / count_), nans_);
  }

 private:
  static long double Exactly(const Scalar& value) {
    if (value.dtype() == DType::kUInt64) return value.As<uint64_t>();
    return value.dtype() == DType::kInt64
               ? static_cast<long double>(value.As<int64_t>())
               : value.As<double>();
  }

  // In its own dtype, a value prints with no more digits than it has.
  void Include(const Scalar& value, DType dtype) {
    alignas(8) std::array<std::byte, 8> bytes{};
    value.Store(dtype, bytes.data());
    const Scalar own(dtype, bytes.data());
    if (!least_ || Exactly(own) < Exactly(*least_)) least_ = own;
    if (!most_ || Exactly(own) > Exactly(*most_)) most_ = own;
  }

  std::optional<Scalar> least_;
  std::optional<Scalar> most_;
  long double sum_ = 0;
  int64_t count_ = 0;
  int64_t nans_ = 0;
};

}  // namespace

absl::StatusOr<std::string> ElementsText(const Place& dense, int64_t most) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                         dense.parent.backend().Isolate(dense.name));
  const int64_t count = internal::Product(view.batch_size());
  if (count == 0) return "[]";
  Printer printer(dense.name, count > most ? 3 : count, most);
  TDICT_RETURN_IF_ERROR(printer.Add(view, 0));
  return printer.text();
}

absl::StatusOr<std::string> StatisticsText(
    const Place& leaf, absl::FunctionRef<void(int64_t)> on_read) {
  Statistics statistics;
  TDICT_RETURN_IF_ERROR(ForEachPiece(leaf, [&](const Tensor& piece) {
    on_read(piece.nbytes());
    return statistics.Add(piece);
  }));
  return statistics.Text();
}

}  // namespace tdict::cli
