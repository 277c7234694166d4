#include "tdict/memmap/internal/prefault.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

#include "absl/types/span.h"
#include "tdict/memmap/internal/mapping.h"

namespace tdict::internal {

void PrefaultForWriting(const Storage& storage,
                        absl::Span<const std::byte> bytes) {
  // MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older headers lack.
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  // For less, the call costs more than the faults.
  constexpr size_t kWorthwhile = size_t{16} << 10;
  if (bytes.size() < kWorthwhile || !storage.is_shared() ||
      storage.access() != Access::kReadWrite)
    return;
  const size_t into_page =
      reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  // A read maps many pages at a time, and those of a handler come writable.
  madvise(const_cast<std::byte*>(bytes.data()) - into_page,
          into_page + bytes.size(),
          MappingOf(storage)->handler ? kPopulateRead : kPopulateWrite);
}

}  // namespace tdict::internal
