#include "tdict/tools/cli/output/statistics.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tools/cli/output/strict_json.h"
#include "tdict/tools/cli/output/values.h"

namespace tdict::cli {
namespace {

std::array<std::pair<std::string_view, Tensor>, 6> Figures(
    const Statistics& statistics) {
  const internal::Summary& summary = statistics.summary;
  return {{{"min", summary.min},
           {"max", summary.max},
           {"mean", summary.mean},
           {"std", summary.std},
           {"count", summary.count},
           {"nan", statistics.nans}}};
}

Scalar OnlyElement(const Tensor& tensor) {
  return {tensor.dtype(), tensor.data()};
}

absl::Status WriteLists(const Tensor& tensor, internal::JsonWriter& json) {
  if (tensor.rank() == 0) {
    const Scalar number = OnlyElement(tensor);
    json.Any(IsFloating(tensor.dtype())         ? Finite(number.As<double>())
             : tensor.dtype() == DType::kUInt64 ? Value(number.As<uint64_t>())
                                                : Value(number.As<int64_t>()));
    return absl::OkStatus();
  }
  json.BeginList();
  for (int64_t i = 0; i < tensor.size(0); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Tensor row, tensor.Index({i}));
    TDICT_RETURN_IF_ERROR(WriteLists(row, json));
  }
  json.EndList();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Statistics> Statistics::Of(
    const Place& leaf, size_t first_kept_dim,
    absl::FunctionRef<void(int64_t)> on_read) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, leaf.Describe());
  const bool dense = info.kind == EntryKind::kTensor;
  const Shape trailing(
      dense ? info.shape.begin() + std::min(first_kept_dim, info.shape.size())
            : info.shape.end(),
      info.shape.end());
  TDICT_ASSIGN_OR_RETURN(
      internal::Moments moments,
      internal::Moments::Create(info.dtype, trailing,
                                dense ? internal::Product(info.shape) : 0));
  int64_t elements = 0;
  TDICT_RETURN_IF_ERROR(ForEachPiece(leaf, [&](const Tensor& piece) {
    on_read(piece.nbytes());
    elements += piece.numel();
    return moments.Add(piece);
  }));
  Statistics statistics;
  TDICT_ASSIGN_OR_RETURN(statistics.summary, moments.Finish());
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> nans,
                         statistics.summary.count.ToVector<int64_t>());
  for (int64_t& count : nans) count = elements / std::ssize(nans) - count;
  TDICT_ASSIGN_OR_RETURN(statistics.nans,
                         Tensor::FromVector(std::move(nans), trailing));
  return statistics;
}

absl::StatusOr<std::string> Statistics::Text(int64_t most) const {
  if (nans.rank() == 0) {
    const auto count = OnlyElement(summary.count).As<int64_t>();
    if (count == 0)
      return absl::StrCat("  min -  max -  mean -  nan ", OnlyElement(nans));
    return absl::StrFormat(
        "  min %v  max %v  mean %.8g  nan %v\n  std %.8g  count %d",
        OnlyElement(summary.min), OnlyElement(summary.max),
        OnlyElement(summary.mean).As<double>(), OnlyElement(nans),
        OnlyElement(summary.std).As<double>(), count);
  }
  std::string text;
  for (const auto& [name, figure] : Figures(*this)) {
    TDICT_ASSIGN_OR_RETURN(const Place held, Place::Holding(figure));
    TDICT_ASSIGN_OR_RETURN(const std::string lists, ElementsText(held, most));
    absl::StrAppendFormat(&text, "\n  %-5s  %s", name,
                          absl::StrReplaceAll(lists, {{"\n", "\n         "}}));
  }
  return text;
}

absl::Status Statistics::WriteMembers(internal::JsonWriter& json) const {
  for (const auto& [name, figure] : Figures(*this))
    TDICT_RETURN_IF_ERROR(WriteLists(figure, json.Name(name)));
  return absl::OkStatus();
}

}  // namespace tdict::cli
