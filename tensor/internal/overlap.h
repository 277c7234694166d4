// The one place that finds whether tensors share bytes.
//
// Two ranges meet if their addresses do, or if they are the same part of one
// file, since two mappings of a file have different addresses. Except in
// LabelAliases(), a tensor counts as every byte from its lowest element to its
// highest, so the answer may be "yes" for views that only interleave.
#ifndef TDICT_TENSOR_INTERNAL_OVERLAP_H_
#define TDICT_TENSOR_INTERNAL_OVERLAP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/backing.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

// A run of bytes within a storage. By default there are none.
struct Bytes {
  const Backing* backing = nullptr;
  const std::byte* data = nullptr;
  int64_t size = 0;

  // From the lowest element to the highest.
  static Bytes Of(const Tensor& tensor) {
    const Extent extent =
        ExtentOf(tensor.dtype(), tensor.shape(), tensor.strides());
    if (extent.begin == extent.end) return {};
    return {tensor.storage().backing(), tensor.data() + extent.begin,
            extent.end - extent.begin};
  }
};

// False only if the two share no byte.
bool MayOverlap(const Tensor& a, const Tensor& b);

// The two sides of the copy of one leaf.
using Copy = std::array<Bytes, 2>;
using Copies = absl::InlinedVector<Copy, 16>;

// Whether one of the copies may change what another reads.
bool DisturbOneAnother(const Copies& copies);

// Whether one of the copies may change what any reads, itself included.
bool AnyOverlap(const Copies& copies);

// The addresses that the elements of a tensor lie between.
Extent AddressesOf(const Tensor& tensor);

// The shape of `tensor` with each broadcast dimension cut to one element.
Shape StoredShape(const Tensor& tensor);

// Whether the strides, without broadcasting, show more elements than fit
// between the lowest and the highest, as those of sliding windows do.
bool OverlapsItself(const Tensor& tensor);

// Sorts the tensors at the positions in `group` into families, which are linked
// by elements at the same addresses. Returns, for each of `group`, the index in
// `group` of the first of its family. The tensors are not empty.
std::vector<size_t> LabelAliases(absl::Span<const Tensor> tensors,
                                 absl::Span<const size_t> group);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_OVERLAP_H_
