#include "tdict/tensordict/struct_rows.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"

namespace tdict::internal {

void StructLayout::Add(const Key& key, DType dtype, const Shape& shape,
                       int64_t offset) {
  schema.push_back({key, dtype, shape});
  offsets.push_back(offset);
}

void StructLayout::Add(const Key& key, const StructLayout& inner,
                       int64_t offset) {
  for (size_t i = 0; i < inner.schema.size(); ++i) {
    const LeafSpec& leaf = inner.schema[i];
    Key whole = key;
    for (const std::string& name : leaf.key.names()) whole = whole.Child(name);
    Add(whole, leaf.dtype, leaf.shape, offset + inner.offsets[i]);
  }
}

absl::StatusOr<TensorDict> StructLayout::View(const Storage& storage,
                                              const Shape& batch_size) const {
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, TensorDict::Create(batch_size));
  for (size_t i = 0; i < schema.size(); ++i) {
    const auto& [key, dtype, shape] = schema[i];
    if (key.empty() || dict.Contains(key))
      return Invalid("each field of a struct needs a key of its own, which ",
                     key, " is not");
    if (!batch_size.empty() && struct_size % ElementSize(dtype) != 0) {
      return Invalid(key, " cannot be viewed across structs of ", struct_size,
                     " bytes, which is not a multiple of the size of ", dtype,
                     "; declare the struct alignas(", ElementSize(dtype), ")");
    }
    Shape strides = RowMajorStrides(batch_size);
    for (int64_t& stride : strides) stride *= struct_size / ElementSize(dtype);
    TDICT_ASSIGN_OR_RETURN(
        Tensor leaf,
        Annotate(Tensor::FromStorage(storage, dtype, Concat(batch_size, shape),
                                     storage.size() > 0 ? offsets[i] : 0,
                                     Concat(strides, RowMajorStrides(shape))),
                 key));
    TDICT_RETURN_IF_ERROR(dict.Set(key, std::move(leaf)));
  }
  return dict;
}

absl::StatusOr<int64_t> StructLayout::CountRows(const TensorDict& dict) const {
  for (const auto& [key, dtype, shape] : schema) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(key));
    const Shape expected = Concat(dict.batch_size(), shape);
    if (info.kind == EntryKind::kTensor && info.dtype == dtype &&
        info.shape == expected)
      continue;
    return Invalid(key, " is ",
                   info.kind == EntryKind::kTensor
                       ? TypeString(info.dtype, info.shape)
                       : std::string(KindName(info.kind)),
                   ", but the struct needs ", TypeString(dtype, expected));
  }
  // A vector would throw where a storage is refused.
  const int64_t count = Product(dict.batch_size());
  TDICT_ASSIGN_OR_RETURN(const int64_t size,
                         CountElements({count, struct_size}));
  TDICT_RETURN_IF_ERROR(Storage::Empty(size).status());
  return count;
}

absl::Status StructLayout::Read(const TensorDict& dict,
                                const Storage& storage) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict structs,
                         View(storage, dict.batch_size()));
  for (const LeafSpec& leaf : schema) {
    TDICT_ASSIGN_OR_RETURN(const Entry source, dict.Get(leaf.key));
    TDICT_RETURN_IF_ERROR(structs.Write(leaf.key, source));
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
