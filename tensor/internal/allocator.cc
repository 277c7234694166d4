#include "tdict/tensor/internal/allocator.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>

#include "tdict/base/internal/bytes.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

// From this size on, blocks are whole huge pages that come from the kernel.
constexpr int64_t kLargeBlock = kHugePage / 2;

// A loop that samples frees and allocates the same sizes each time, and fresh
// pages cost more than the copy into them. So a few freed blocks are kept.
// A slot holds an address, with the count of huge pages in its low bits. Slots
// need no lock, which keeps them sound across fork.
constexpr int64_t kMostKeptBytes = int64_t{128} << 20;
std::array<std::atomic<uintptr_t>, 16> kept_blocks;
std::atomic<int64_t> kept_bytes = 0;
std::atomic<size_t> next_victim = 0;

int64_t BytesOf(uintptr_t slot) {
  return static_cast<int64_t>(slot % kHugePage) * kHugePage;
}

std::byte* AddressOf(uintptr_t slot) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a slot packs an address.
  return reinterpret_cast<std::byte*>(slot - slot % kHugePage);
}

std::byte* TakeKept(int64_t bytes) {
  for (std::atomic<uintptr_t>& slot : kept_blocks) {
    uintptr_t kept = slot.load();
    if (BytesOf(kept) == bytes && slot.compare_exchange_strong(kept, 0)) {
      kept_bytes -= bytes;
      return AddressOf(kept);
    }
  }
  return nullptr;
}

void EvictOne() {
  if (const uintptr_t kept =
          kept_blocks[next_victim++ % kept_blocks.size()].exchange(0)) {
    kept_bytes -= BytesOf(kept);
    munmap(AddressOf(kept), BytesOf(kept));
  }
}

bool Keep(std::byte* block, int64_t bytes) {
  if (bytes > kMostKeptBytes / 2) return false;
  const uintptr_t kept = reinterpret_cast<uintptr_t>(block) + bytes / kHugePage;
  for (size_t tries = 0; tries < kept_blocks.size(); ++tries) {
    if (kept_bytes + bytes <= kMostKeptBytes) {
      for (std::atomic<uintptr_t>& slot : kept_blocks) {
        if (uintptr_t empty = 0; slot.compare_exchange_strong(empty, kept)) {
          kept_bytes += bytes;
          return true;
        }
      }
    }
    EvictOne();
  }
  return false;
}

std::byte* MapAligned(int64_t bytes) {
  void* const mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto lead =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* const block = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(block + bytes, kHugePage - lead);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace

std::byte* AllocateBytes(int64_t size, bool zeroed) {
  if (size >= kLargeBlock) {
    if (size > std::numeric_limits<int64_t>::max() / 2) return nullptr;
    const int64_t bytes = RoundUp(size, kHugePage);
    std::byte* const kept = zeroed ? nullptr : TakeKept(bytes);
    return kept != nullptr ? kept : MapAligned(bytes);
  }
  // Aligning by hand is several times faster than glibc's aligned_alloc. The
  // byte before the block says how far it was moved.
  auto* const raw = static_cast<std::byte*>(
      ::operator new(size + kLeafAlignment, std::nothrow));
  if (raw == nullptr) return nullptr;
  const size_t shift =
      kLeafAlignment - reinterpret_cast<uintptr_t>(raw) % kLeafAlignment;
  raw[shift - 1] = static_cast<std::byte>(shift);
  if (zeroed) std::memset(raw + shift, 0, size);
  return raw + shift;
}

void FreeBytes(std::byte* block, int64_t size) {
  if (size < kLargeBlock) {
    ::operator delete(block - static_cast<size_t>(block[-1]));
  } else if (const int64_t bytes = RoundUp(size, kHugePage);
             !Keep(block, bytes)) {
    munmap(block, bytes);
  }
}

}  // namespace tdict::internal
