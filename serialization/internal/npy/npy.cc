#include "tdict/serialization/internal/npy/npy.h"

#include <algorithm>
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
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Kind = NpyType::Kind;

// Where the elements of an array, or one field of them, lie. All in bytes.
struct Layout {
  int64_t offset = 0;
  Shape shape;
  Shape strides;

  // The same with further, row-major dimensions of items of `item_size`.
  Layout Within(int64_t start, Dims inner, int64_t item_size) const {
    Shape steps = RowMajorStrides(inner);
    for (int64_t& step : steps) step *= item_size;
    return {offset + start, Concat(shape, inner), Concat(strides, steps)};
  }
};

class Decoder {
 public:
  // Without `file`, tensors are stand-ins and strings are an error.
  explicit Decoder(const Tensor* file) : file_(file) {}

  absl::StatusOr<Entry> Read(const NpyHeader& header, int64_t file_size) const {
    const NpyType& type = header.type;
    if (type.kind == Kind::kUnknown) {
      Opaque opaque{.description = "NumPy array of " + type.spelling};
      if (file_ != nullptr) opaque.bytes = file_->AsReadOnly();
      return opaque;
    }
    TDICT_ASSIGN_OR_RETURN(
        const int64_t size,
        AsDataLoss(CountElements({Product(header.shape), *type.size})));
    if (file_size - header.data_offset < size)
      return DataLoss(
          "it has ", file_size - header.data_offset, " bytes of data, but ",
          type.kind == Kind::kNumber ? TypeString(type.dtype, header.shape)
                                     : "its array",
          " needs ", size, "; the file was cut short");
    Shape stored = header.shape;
    if (header.fortran_order) std::ranges::reverse(stored);
    Layout layout =
        Layout().Within(header.data_offset, stored, size > 0 ? *type.size : 0);
    layout.shape = header.shape;
    if (header.fortran_order) std::ranges::reverse(layout.strides);
    return Decode(type, layout);
  }

 private:
  absl::StatusOr<Entry> Decode(const NpyType& type,
                               const Layout& layout) const {
    TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(layout.shape).status()));
    if (type.kind == Kind::kNumber) return Numbers(type, layout);
    if (type.kind == Kind::kUnknown)
      return Opaque{"NumPy field of " + type.spelling};
    if (type.kind != Kind::kRecord) return Strings(type, layout);
    TDICT_ASSIGN_OR_RETURN(TensorDict record, TensorDict::Create(layout.shape));
    for (const auto& [name, offset, shape, its_type] : type.fields) {
      if (record.Contains(name))
        return DataLoss("the field ", Quote(name), " repeats");
      TDICT_ASSIGN_OR_RETURN(
          Entry field, Annotate(Decode(its_type, layout.Within(offset, shape,
                                                               *its_type.size)),
                                Quote(name)));
      TDICT_RETURN_IF_ERROR(AsDataLoss(record.Set(name, std::move(field))));
    }
    return record;
  }

  // A view where the bytes allow one, and otherwise a copy.
  absl::StatusOr<Tensor> Numbers(const NpyType& type,
                                 const Layout& layout) const {
    if (file_ == nullptr) return StandIn(type.dtype, layout.shape);
    const int64_t size = ElementSize(type.dtype);
    const int64_t offset = file_->byte_offset() + layout.offset;
    const bool swapped = type.big_endian && size > 1;
    const bool empty = Product(layout.shape) == 0;
    Shape strides;
    bool aligned = reinterpret_cast<uintptr_t>(file_->data() + layout.offset) %
                       ElementAlignment(type.dtype) ==
                   0;
    for (const int64_t stride : layout.strides) {
      aligned &= stride % size == 0;
      strides.push_back(stride / size);
    }
    if (aligned && !swapped && !empty)
      return Tensor::FromStorage(file_->storage(), type.dtype, layout.shape,
                                 offset, strides);
    TDICT_ASSIGN_OR_RETURN(Tensor copy,
                           Tensor::Empty(type.dtype, layout.shape));
    if (!empty) {
      if (file_->storage().is_shared() && file_->access() == Access::kReadWrite)
        return Precondition("it is ", swapped ? "big-endian" : "not aligned",
                            ", so it cannot be opened read-write");
      const Layout bytes = layout.Within(0, {size}, 1);
      TDICT_ASSIGN_OR_RETURN(
          const Tensor from,
          Tensor::FromStorage(file_->storage(), DType::kUInt8, bytes.shape,
                              offset, bytes.strides));
      TDICT_ASSIGN_OR_RETURN(
          const Tensor to,
          Tensor::FromStorage(copy.storage(), DType::kUInt8, bytes.shape));
      TDICT_RETURN_IF_ERROR(to.Write(from));
      if (swapped)
        SwapBytes(absl::MakeSpan(WritableData(copy), copy.nbytes()),
                  ElementAlignment(type.dtype));
    }
    return file_->access() == Access::kReadOnly ? copy.AsReadOnly() : copy;
  }

  absl::StatusOr<Entry> Strings(const NpyType& type,
                                const Layout& layout) const {
    if (file_ == nullptr) return Unimplemented("strings have no stand-in");
    const int64_t count = Product(layout.shape);
    if (count > kMaxNonTensorElements)
      return Exhausted("it has ", count, " strings; the limit is ",
                       kMaxNonTensorElements);
    const int64_t unit = ElementSize(type.dtype);
    const int64_t length = *type.size / unit;
    const Tensor file = file_->AsReadOnly();
    TDICT_ASSIGN_OR_RETURN(
        const Tensor stored,
        Decoder(&file).Numbers(type, layout.Within(0, {length}, unit)));
    TDICT_ASSIGN_OR_RETURN(const std::vector<uint32_t> codes,
                           stored.ToVector<uint32_t>());
    std::vector<Value> strings;
    for (int64_t i = 0; i < count; ++i) {
      std::string text;
      for (const uint32_t code :
           absl::MakeConstSpan(codes).subspan(i * length, length))
        type.kind == Kind::kText ? AppendUtf8(code, text)
                                 : text.push_back(static_cast<char>(code));
      text.erase(text.find_last_not_of('\0') + 1);
      strings.emplace_back(std::move(text));
    }
    if (layout.shape.empty()) return Entry(strings[0]);
    return NonTensor::PerElement(std::move(strings), layout.shape);
  }

  const Tensor* file_;
};

}  // namespace

absl::StatusOr<Entry> ReadNpy(const Tensor& bytes) {
  TDICT_ASSIGN_OR_RETURN(const NpyHeader header,
                         NpyHeader::Parse(TextOf(BytesOf(bytes))));
  return ReadNpy(header, bytes);
}

absl::StatusOr<Entry> ReadNpy(const NpyHeader& header, const Tensor& bytes) {
  return Decoder(&bytes).Read(header, bytes.numel());
}

std::optional<Entry> DescribeNpy(std::string_view front, int64_t size) {
  const absl::StatusOr<NpyHeader> header = NpyHeader::Parse(front);
  if (!header.ok()) return std::nullopt;
  absl::StatusOr<Entry> entry = Decoder(nullptr).Read(*header, size);
  if (!entry.ok()) return std::nullopt;
  return *std::move(entry);
}

}  // namespace tdict::internal
