// Private memory for tensors, aligned to 64 bytes.

#ifndef TDICT_TENSOR_INTERNAL_ALLOCATOR_H_
#define TDICT_TENSOR_INTERNAL_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>

namespace tdict::internal {

// Returns null if there is no memory. Large blocks are backed by huge pages.
std::byte* AllocateBytes(int64_t size, bool zeroed);

// `size` is the one that the block was allocated with.
void FreeBytes(std::byte* block, int64_t size);

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_ALLOCATOR_H_
