#include "tdict/io/internal/episodes/frames.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// The first and the last bytes of a JPEG, and of a PNG.
constexpr auto kImageMarks =
    std::to_array<std::pair<std::string_view, std::string_view>>({
        {"\xFF\xD8\xFF", "\xFF\xD9"},
        {"\x89PNG", "IEND\xAE\x42\x60\x82"},
    });

// The image in `row` without the zeros after it, if `row` holds one.
std::optional<std::string_view> ImageIn(std::string_view row) {
  const std::string_view image = row.substr(0, row.find_last_not_of('\0') + 1);
  for (const auto& [front, back] : kImageMarks) {
    if (image.starts_with(front) && image.ends_with(back)) return image;
  }
  return std::nullopt;
}

bool IsRowsOfBytes(const Tensor& tensor) {
  return tensor.dtype() == DType::kUInt8 && tensor.rank() == 2;
}

absl::StatusOr<Entry> JaggedBytes(absl::Span<const std::string_view> rows) {
  std::vector<int64_t> offsets = {0};
  for (const std::string_view row : rows)
    offsets.push_back(offsets.back() + std::ssize(row));
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         Tensor::Empty(DType::kUInt8, {offsets.back()}));
  for (size_t i = 0; i < rows.size(); ++i)
    std::ranges::copy(BytesOf(rows[i]), WritableData(values) + offsets[i]);
  TDICT_ASSIGN_OR_RETURN(const Tensor table,
                         Tensor::FromVector(std::move(offsets)));
  return NestedTensor::Jagged(values, table, 0);
}

absl::StatusOr<Entry> FromStrings(const NonTensor& strings) {
  std::vector<std::string_view> rows;
  for (int64_t i = 0; i < strings.shape()[0]; ++i) {
    const auto* text = strings.at(i).As<std::string>();
    if (text == nullptr)
      return Invalid(strings.at(i), " is among encoded images, and is not one");
    rows.push_back(*text);
  }
  return JaggedBytes(rows);
}

// `nested` as a jagged tensor, if its components have one dimension.
absl::StatusOr<Entry> JaggedIfFlat(const NestedTensor& nested) {
  if (nested.component_rank() != 1) return nested;
  TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, nested.Packed());
  return NestedTensor::Jagged(packed.values(), packed.offsets(), 0);
}

absl::StatusOr<Entry> FromRows(const Tensor& leaf) {
  TDICT_ASSIGN_OR_RETURN(const Tensor dense, leaf.Contiguous());
  const int64_t count = dense.size(0);
  if (IsRowsOfBytes(dense)) {
    std::vector<std::string_view> rows;
    for (int64_t i = 0; i < count; ++i) {
      const std::string_view row =
          TextOf(BytesOf(dense)).substr(i * dense.size(1), dense.size(1));
      rows.push_back(ImageIn(row).value_or(row));
    }
    return JaggedBytes(rows);
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor values, dense.View({dense.numel()}));
  const Dims row = Dims(dense.shape()).subspan(1);
  TDICT_ASSIGN_OR_RETURN(Tensor shapes, Tensor::FromValues<int64_t>(row));
  TDICT_ASSIGN_OR_RETURN(shapes, shapes.Expand({count, std::ssize(row)}));
  TDICT_ASSIGN_OR_RETURN(const NestedTensor rows,
                         NestedTensor::Strided(values, shapes));
  return JaggedIfFlat(rows);
}

}  // namespace

bool StartsWithFrame(const Entry& leaf) {
  if (const auto* strings = leaf.As<NonTensor>()) {
    const auto* text = strings->at(0).As<std::string>();
    return strings->shape().size() == 1 && text != nullptr && !IsUtf8(*text);
  }
  const auto* tensor = leaf.As<Tensor>();
  return tensor != nullptr && IsRowsOfBytes(*tensor) &&
         tensor->is_contiguous() &&
         ImageIn(TextOf(BytesOf(*tensor)).substr(0, tensor->size(1)));
}

std::shared_ptr<const Conversion> ToComponents() {
  const auto describe = [](EntryInfo info) {
    if (info.kind == EntryKind::kNonTensor) {
      info.dtype = DType::kUInt8;
      info.shape.push_back(-1);
    }
    info.kind = EntryKind::kNested;
    std::fill(info.shape.begin() + 1, info.shape.end(), -1);
    return info;
  };
  const auto apply = [](const Entry& leaf) {
    if (const auto* nested = leaf.As<NestedTensor>())
      return JaggedIfFlat(*nested);
    const auto* strings = leaf.As<NonTensor>();
    return strings != nullptr ? FromStrings(*strings)
                              : FromRows(*leaf.As<Tensor>());
  };
  return std::make_shared<Conversion>(
      Conversion{describe, apply, /*needs_rows=*/true});
}

std::shared_ptr<const Conversion> FromBytes(DType dtype) {
  const auto describe = [dtype](EntryInfo info) {
    info.dtype = dtype;
    info.shape.pop_back();
    return info;
  };
  const auto apply = [dtype](const Entry& leaf) -> absl::StatusOr<Entry> {
    TDICT_ASSIGN_OR_RETURN(const Tensor aligned, leaf.As<Tensor>()->Clone());
    const Shape& shape = aligned.shape();
    return Tensor::FromStorage(aligned.storage(), dtype,
                               {shape.begin(), shape.end() - 1});
  };
  return std::make_shared<Conversion>(Conversion{describe, apply});
}

}  // namespace tdict::internal
