// One array in NumPy's format: a header in Python syntax, and then the
// elements.

#ifndef TDICT_SERIALIZATION_INTERNAL_NPY_H_
#define TDICT_SERIALIZATION_INTERNAL_NPY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// `bytes` is contiguous uint8. Numbers give a tensor, strings a non-tensor
// leaf, and anything else an opaque one.
absl::StatusOr<Entry> ReadNpy(const Tensor& bytes);

// All that precedes the elements. Its length is a multiple of 64.
absl::StatusOr<std::string> NpyHeader(DType dtype, const Shape& shape);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_NPY_H_
