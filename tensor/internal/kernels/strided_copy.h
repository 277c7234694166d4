// Copies between any two strided layouts of one shape.

#ifndef TDICT_TENSOR_INTERNAL_KERNELS_STRIDED_COPY_H_
#define TDICT_TENSOR_INTERNAL_KERNELS_STRIDED_COPY_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {

// The loops that a copy needs, after merging every dimension that can be.
// Source and destination must not overlap.
class CopyPlan {
 public:
  // Strides count elements. `skipped_dim`, if any, is left to Gather or
  // Scatter.
  CopyPlan(Dims shape, Dims to_strides, Dims from_strides, int64_t element_size,
           int skipped_dim = -1);

  void Run(std::byte* to, const std::byte* from) const;

  // Copies slice rows[i] of `from` to slice places[i] of `to`, or without
  // `places` to slice i. No two places are equal.
  void Gather(std::byte* to, const std::byte* from,
              absl::Span<const int64_t> rows,
              absl::Span<const int64_t> places = {}) const;

  // Copies slice i of `from` to slice rows[i] of `to`. The last of equal rows
  // wins.
  void Scatter(std::byte* to, const std::byte* from,
               absl::Span<const int64_t> rows) const;

  // A loop. Its steps count bytes.
  struct Loop {
    int64_t count = 1;
    int64_t to_step = 0;
    int64_t from_step = 0;
  };

 private:
  int64_t bytes() const;

  absl::InlinedVector<Loop, 6> loops_;  // Outermost first.
  Loop skipped_;
  int64_t width_;  // Bytes that are contiguous on both sides. Zero if nothing
                   // is to be copied.
};

// memcpy, in parallel if the size is worth it.
void CopyBytes(std::byte* to, const std::byte* from, int64_t size);

// Reverses the bytes of each word in place.
void SwapBytes(absl::Span<std::byte> bytes, int64_t word_size);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_KERNELS_STRIDED_COPY_H_
