// The bytes under an HDF5 file, changed only in transactions.

#ifndef TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNALED_FILE_H_
#define TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNALED_FILE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/internal/journal/journal.h"

namespace tdict::internal::h5 {

// Writes past the committed end go straight to disk, where nothing refers to
// them yet. Overwrites are held in memory until Commit(). Not thread-safe.
class JournaledFile {
 public:
  struct Options {
    bool writable = false;
    bool locking = true;
    bool sync = true;
  };

  // `file` is open as `options` say. Completes a commit that died half way: on
  // disk if writable, and otherwise in memory.
  static absl::StatusOr<std::shared_ptr<JournaledFile>> Open(
      File file, const Options& options);

  JournaledFile(File file, const FileInfo& info, const Options& options);
  JournaledFile(const JournaledFile&) = delete;
  JournaledFile& operator=(const JournaledFile&) = delete;
  // Drops what is not committed.
  ~JournaledFile();

  const File& file() const { return file_; }
  FileId id() const { return id_; }
  bool writable() const { return options_.writable; }
  // Whether this is a forked child of the process that opened the file.
  bool inherited() const;

  int64_t size() const { return size_; }
  int64_t held_bytes() const { return std::ssize(held_) * kSectorBytes; }

  // Zeros past the end.
  absl::Status Read(int64_t offset, absl::Span<std::byte> bytes) const;

  // HDF5 cannot recover from a failed write, so this never tells it of one.
  // What cannot go to disk is held, and status() ends all commits.
  void Write(int64_t offset, absl::Span<const std::byte> bytes);
  void Resize(int64_t size) { size_ = size; }

  const absl::Status& status() const { return status_; }
  // Keeps a half-made change from ever being committed.
  void Fail(const absl::Status& cause) { status_.Update(cause); }

  // Refuses a file that has been replaced or deleted, and follows one that has
  // been renamed.
  absl::Status CheckStillNamed();

  absl::Status Commit();

 private:
  void Hold(int64_t offset, absl::Span<const std::byte> bytes);
  absl::Status WriteTransaction();

  File file_;
  FileId id_;
  Options options_;
  pid_t owner_;
  // A new file does not have its name until it is whole.
  bool named_;
  int64_t size_;
  int64_t committed_size_;
  Sectors held_;
  absl::Status status_;
};

// Takes HDF5's lock on `file`. Unavailable if it cannot be had at once.
absl::Status LockFile(const File& file, bool exclusive);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_JOURNAL_JOURNALED_FILE_H_
