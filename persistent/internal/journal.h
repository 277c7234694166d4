// The redo log that makes many overwrites of a file one step. docs/hdf5.md has
// its format.

#ifndef TDICT_PERSISTENT_INTERNAL_JOURNAL_H_
#define TDICT_PERSISTENT_INTERNAL_JOURNAL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/internal/file.h"

namespace tdict::internal::h5 {

// No disk tears a write within this many bytes.
inline constexpr int64_t kSectorBytes = 512;

using Sector = std::array<std::byte, kSectorBytes>;

// New content by sector number.
using Sectors = std::map<int64_t, Sector>;

std::string JournalPath(const std::string& path);

// Like File::ReadAt, but that the file goes on in zeros past its end.
absl::Status ReadPadded(const File& file, int64_t offset,
                        absl::Span<std::byte> bytes);

// Makes `sectors` part of `file`, whose data up to `size` is written: all of
// them or, to ReadJournal(), none.
absl::Status CommitSectors(const File& file, int64_t size,
                           const Sectors& sectors, bool sync);

// What `file` lacks of a commit that died half way. Empty if there was none, or
// if the journal belongs to some other content. Changes nothing.
absl::StatusOr<Sectors> ReadJournal(const File& file);

// Writes `sectors` in place, and then removes the journal.
absl::Status FinishCommit(const File& file, const Sectors& sectors, bool sync);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_JOURNAL_H_
