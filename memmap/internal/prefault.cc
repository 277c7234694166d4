#include "tdict/memmap/internal/prefault.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstddef>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/internal/mapping.h"

namespace tdict::internal {
namespace {

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older headers lack.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

}  // namespace

void PrefaultForWriting(const Storage& storage,
                        absl::Span<const std::byte> bytes) {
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

absl::Status KeepResident(const Storage& storage) {
  void* data = const_cast<std::byte*>(storage.data());
  const bool mapped = madvise(data, storage.size(), kPopulateWrite) == 0;
  if (mlock(data, storage.size()) == 0) return absl::OkStatus();
  // Only swap can take away a page of shared memory.
  struct sysinfo machine{};
  if (mapped && sysinfo(&machine) == 0 && machine.totalswap == 0)
    return absl::OkStatus();
  return Exhausted("cannot lock ", storage.size(),
                   " more bytes in memory; raise the limit with ulimit -l");
}

}  // namespace tdict::internal
