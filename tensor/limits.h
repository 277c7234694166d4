// Input past one of these limits is refused before work is spent on it.

#ifndef TDICT_TENSOR_LIMITS_H_
#define TDICT_TENSOR_LIMITS_H_

#include <cstdint>

namespace tdict {

// Dimensions of a tensor or a batch.
inline constexpr int kMaxRank = 64;

// Levels of dicts within dicts, and of lists within a non-tensor value.
inline constexpr int kMaxDepth = 128;

// Entries of one file or message, and pieces of one split.
inline constexpr int64_t kMaxEntries = int64_t{1} << 24;

// Elements of a non-tensor entry that has a value for each.
inline constexpr int64_t kMaxNonTensorElements = int64_t{1} << 26;

// Bytes of one JSON document or wire header.
inline constexpr int64_t kMaxMetadataBytes = int64_t{256} << 20;

}  // namespace tdict

#endif  // TDICT_TENSOR_LIMITS_H_
