// One array in NumPy's format: a header in Python syntax, and then the
// elements.

#ifndef TDICT_SERIALIZATION_INTERNAL_NPY_NPY_H_
#define TDICT_SERIALIZATION_INTERNAL_NPY_NPY_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// `bytes` is contiguous uint8. Numbers and times give a tensor, strings a
// non-tensor leaf, records a dict, and anything else an opaque leaf.
absl::StatusOr<Entry> ReadNpy(const Tensor& bytes);

// The array that `header` describes within `bytes`.
absl::StatusOr<Entry> ReadNpy(const NpyHeader& header, const Tensor& bytes);

// What ReadNpy() would give for a file of `size` bytes that starts with
// `front`, with a StandIn() for each tensor. Absent if that takes more of the
// file.
std::optional<Entry> DescribeNpy(std::string_view front, int64_t size);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_NPY_NPY_H_
