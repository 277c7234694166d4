// Size limits. Input that exceeds one is refused before it is processed.

#ifndef TDICT_TENSOR_LIMITS_H_
#define TDICT_TENSOR_LIMITS_H_

#include <cstdint>

namespace tdict {

// The most dimensions in a shape or a batch size.
inline constexpr int kMaxRank = 64;

// The deepest nesting of dicts, and of lists within a non-tensor value.
inline constexpr int kMaxDepth = 128;

// The most entries in one file or message, and the most pieces in one split.
inline constexpr int64_t kMaxEntries = int64_t{1} << 24;

// The most elements in a non-tensor leaf that has a value for each element.
inline constexpr int64_t kMaxNonTensorElements = int64_t{1} << 26;

// The most bytes in one JSON document or in the header of one wire message.
inline constexpr int64_t kMaxMetadataBytes = int64_t{256} << 20;

}  // namespace tdict

#endif  // TDICT_TENSOR_LIMITS_H_
