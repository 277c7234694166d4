// A C interface to tensors, for tensor_bridge.py. A null result is an error.
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dlpack/dlpack.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict {
namespace {

using Numbers = absl::Span<const int64_t>;

absl::Status& LastError() {
  thread_local absl::Status status;
  return status;
}

Tensor* Boxed(absl::StatusOr<Tensor> result) {
  LastError() = result.status();
  return result.ok() ? new Tensor(*std::move(result)) : nullptr;
}

// Each item is four numbers: its alternative of IndexItem::Variant, and up to
// three arguments.
std::vector<IndexItem> ParseIndex(Numbers numbers) {
  std::vector<IndexItem> index;
  for (; !numbers.empty(); numbers.remove_prefix(4)) {
    const std::array<IndexItem, 4> items = {
        numbers[1], Slice(numbers[1], numbers[2], numbers[3]), kEllipsis,
        kNewAxis};
    index.push_back(items[numbers[0]]);
  }
  return index;
}

absl::StatusOr<Tensor> Apply(std::string_view name,
                             absl::Span<const Tensor> tensors,
                             Numbers numbers) {
  const Tensor& self = tensors.front();
  const Tensor& other = tensors.back();
  const Shape shape(numbers.begin(), numbers.end());
  const std::vector<int> ints(numbers.begin(), numbers.end());
  if (const auto dtype = ParseDType(name); dtype.ok()) return self.To(*dtype);
  if (name == "index") return self.Index(ParseIndex(numbers));
  if (name == "permute") return self.Permute(ints);
  if (name == "squeeze") return self.Squeeze();
  if (name == "unsqueeze") return self.Unsqueeze(ints[0]);
  if (name == "expand") return self.Expand(shape);
  if (name == "view") return self.View(shape);
  if (name == "reshape") return self.Reshape(shape);
  if (name == "read_only") return self.AsReadOnly();
  if (name == "index_select") return self.Gather(numbers.subspan(1), ints[0]);
  if (name == "masked_select") return self.MaskedSelect(other);
  if (name == "gather") return TakeAlong(self, other, ints[0]);
  if (name == "cat") return Cat(tensors, ints[0]);
  if (name == "stack") return Stack(tensors, ints[0]);
  if (name == "compare")
    return Compare(self, static_cast<Comparison>(ints[0]), other);
  if (name == "compare_scalar") {
    TDICT_ASSIGN_OR_RETURN(const Scalar scalar, other.Item());
    return Compare(self, static_cast<Comparison>(ints[0]), scalar);
  }
  if (name == "reduce") {
    return Reduce(self, static_cast<Reduction>(ints[0]),
                  {.dims = std::vector(ints.begin() + 2, ints.end()),
                   .keep_dims = ints[1] != 0});
  }
  if (name == "write") {
    TDICT_RETURN_IF_ERROR(self.Write(other));
    return self;
  }
  return absl::UnimplementedError(name);
}

}  // namespace

extern "C" {

Tensor* TdictImport(DLManagedTensorVersioned* managed) {
  return Boxed(FromDLPack(managed));
}

Tensor* TdictImportLegacy(DLManagedTensor* managed) {
  return Boxed(FromDLPack(managed));
}

DLManagedTensorVersioned* TdictExport(const Tensor* tensor) {
  return ToDLPack(*tensor);
}

DLManagedTensor* TdictExportLegacy(const Tensor* tensor) {
  const absl::StatusOr<DLManagedTensor*> result = ToLegacyDLPack(*tensor);
  LastError() = result.status();
  return result.value_or(nullptr);
}

Tensor* TdictApply(const char* name, const Tensor* self, const Tensor* other,
                   const int64_t* numbers, size_t count) {
  return Boxed(Apply(name, {*self, *other}, {numbers, count}));
}

void TdictRelease(const Tensor* tensor) { delete tensor; }

const char* TdictLastError() {
  thread_local std::string text;
  text = LastError().ToString();
  return text.c_str();
}

}  // extern "C"

}  // namespace tdict
