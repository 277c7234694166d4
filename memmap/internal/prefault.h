#ifndef TDICT_MEMMAP_INTERNAL_PREFAULT_H_
#define TDICT_MEMMAP_INTERNAL_PREFAULT_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// Has the kernel map the pages of `bytes` in one call, ahead of a write to all
// of them, which would otherwise fault on each. `bytes` lie in `storage`. Does
// nothing unless that is shared and writable, or before Linux 5.14.
void PrefaultForWriting(const Storage& storage,
                        absl::Span<const std::byte> bytes);

// Maps every page of `storage`, which is shared and writable, and keeps the
// pages in memory for as long as it is mapped. A forked child inherits neither.
absl::Status KeepResident(const Storage& storage);

}  // namespace tdict::internal

#endif  // TDICT_MEMMAP_INTERNAL_PREFAULT_H_
