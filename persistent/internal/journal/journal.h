// The redo log that makes many overwrites of a file one step. docs/hdf5.md has
// its format.

#ifndef TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNAL_H_
#define TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNAL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal::h5 {

// No disk tears a write within this many bytes.
inline constexpr int64_t kSectorBytes = 512;

using Sector = std::array<std::byte, kSectorBytes>;

// New content by sector number.
using Sectors = std::map<int64_t, Sector>;

// Refuses a file at `path` beside which no journal can be made: its directory
// is read-only, its name is too long, or another file has the journal's name.
absl::Status CheckCanJournal(const std::string& path);

// Makes `sectors` part of `file`: all of them or, to ReadJournal(), none. `end`
// is a multiple of kSectorBytes, past all of its data. The sector there is
// overwritten, and the caller cuts it off afterwards.
//
// The journal reaches the disk before any sector changes, and is removed after
// they all have. So while any sector is old and another new, there is a whole
// journal to finish the job. It also lists the sector at `end`, whose content
// is unique to this commit, so it applies to no other file.
absl::Status CommitSectors(const File& file, int64_t end,
                           const Sectors& sectors, bool sync);

// What `file` lacks of a commit that died half way. Empty if there was none, or
// if the journal belongs to some other content. Changes nothing.
absl::StatusOr<Sectors> ReadJournal(const File& file);

// Writes `sectors` in place, and then removes the journal. Any other file
// of that name is left alone.
absl::Status FinishCommit(const File& file, const Sectors& sectors, bool sync);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNAL_H_
