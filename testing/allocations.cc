#include "tdict/testing/allocations.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {
thread_local int64_t count = 0;
}  // namespace

int64_t tdict::AllocationCount() { return count; }

// Both forms are replaced: a sanitizer has its own of each, whose blocks must
// not reach free().
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return std::malloc(std::max<size_t>(size, 1));
}

void* operator new(size_t size) {
  void* const block = operator new(size, std::nothrow);
  if (block == nullptr) std::abort();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }

void operator delete(void* block, size_t /*size*/) noexcept {
  std::free(block);
}
