// Whether a set of copies can be made one after another.
#ifndef TDICT_TENSORDICT_INTERNAL_OVERLAP_H_
#define TDICT_TENSORDICT_INTERNAL_OVERLAP_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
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

// The two sides of the copy of one leaf.
using Copy = std::array<Bytes, 2>;
using Copies = absl::InlinedVector<Copy, 16>;

// Whether one of the copies may change what another reads.
bool DisturbOneAnother(const Copies& copies);
// Likewise, or what it reads itself.
bool AnyOverlap(const Copies& copies);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_OVERLAP_H_
