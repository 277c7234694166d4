#include "tdict/persistent/internal/journal/journaled_file.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

absl::Status LockFile(const File& file, bool exclusive) {
  const int error = file.Lock((exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB);
  if (error == 0) return absl::OkStatus();
  if (error == EWOULDBLOCK) {
    return absl::UnavailableError(absl::StrCat(
        Printable(file.path()), " is locked: another program has it open",
        exclusive ? "" : " for writing"));
  }
  return Precondition(ErrnoError(error, "lock", file.path()).message(),
                      "; on a file system without locks, turn locking off with "
                      "H5Locking::kOff or HDF5_USE_FILE_LOCKING=FALSE");
}

absl::StatusOr<std::shared_ptr<JournaledFile>> JournaledFile::Open(
    File file, const Options& options) {
  if (options.locking) TDICT_RETURN_IF_ERROR(LockFile(file, options.writable));
  TDICT_ASSIGN_OR_RETURN(const FileInfo before, StatRegular(file));
  // A new file goes by the name of the one that it will replace, whose journal
  // is not its own.
  if (before.size == 0)
    return std::make_shared<JournaledFile>(std::move(file), before, options);
  TDICT_ASSIGN_OR_RETURN(Sectors missing, ReadJournal(file));
  if (options.writable) {
    TDICT_RETURN_IF_ERROR(FinishCommit(file, missing, options.sync));
    missing.clear();
    TDICT_RETURN_IF_ERROR(CheckCanJournal(file.path()));
  }
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  auto result = std::make_shared<JournaledFile>(std::move(file), info, options);
  result->held_ = std::move(missing);
  return result;
}

JournaledFile::JournaledFile(File file, const FileInfo& info,
                             const Options& options)
    : file_(std::move(file)),
      id_(info.id),
      options_(options),
      owner_(getpid()),
      named_(info.size > 0),
      size_(info.size),
      committed_size_(info.size) {}

JournaledFile::~JournaledFile() {
  if (inherited()) return;
  if (writable() && !status_.ok()) file_.Resize(committed_size_).IgnoreError();
  // Closing would leave the lock with every child that was forked since.
  if (options_.locking) file_.Lock(LOCK_UN);
}

bool JournaledFile::inherited() const { return getpid() != owner_; }

absl::Status JournaledFile::Read(int64_t offset,
                                 absl::Span<std::byte> bytes) const {
  TDICT_RETURN_IF_ERROR(file_.ReadPadded(offset, bytes));
  const int64_t end = offset + std::ssize(bytes);
  for (auto held = held_.lower_bound(offset / kSectorBytes);
       held != held_.end() && held->first * kSectorBytes < end; ++held) {
    const int64_t start = held->first * kSectorBytes;
    const int64_t from = std::max(start, offset);
    std::copy_n(held->second.data() + (from - start),
                std::min(start + kSectorBytes, end) - from,
                bytes.data() + (from - offset));
  }
  return absl::OkStatus();
}

void JournaledFile::Write(int64_t offset, absl::Span<const std::byte> bytes) {
  size_ = std::max(size_, offset + std::ssize(bytes));
  const int64_t overwritten = std::clamp<int64_t>(
      RoundUp(committed_size_, kSectorBytes) - offset, 0, std::ssize(bytes));
  if (overwritten < std::ssize(bytes) && writable() && status_.ok() &&
      !inherited()) {
    status_ = file_.WriteAt(offset + overwritten, bytes.subspan(overwritten));
    if (status_.ok()) bytes = bytes.first(overwritten);
  }
  Hold(offset, bytes);
}

void JournaledFile::Hold(int64_t offset, absl::Span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const int64_t within = offset % kSectorBytes;
    const int64_t count = std::min(kSectorBytes - within, std::ssize(bytes));
    const auto [held, added] = held_.try_emplace(offset / kSectorBytes);
    if (added && count < kSectorBytes)
      Fail(file_.ReadPadded(offset - within, absl::MakeSpan(held->second)));
    std::copy_n(bytes.data(), count, held->second.data() + within);
    bytes.remove_prefix(count);
    offset += count;
  }
}

absl::Status JournaledFile::CheckStillNamed() {
  if (!named_) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(std::string path, file_.CurrentPath(id_));
  // The journal must lie beside the file.
  if (path != file_.path()) {
    TDICT_ASSIGN_OR_RETURN(file_, File::Duplicate(file_.fd(), std::move(path)));
  }
  return absl::OkStatus();
}

absl::Status JournaledFile::Commit() {
  if (status_.ok()) status_ = WriteTransaction();
  return status_;
}

absl::Status JournaledFile::WriteTransaction() {
  TDICT_RETURN_IF_ERROR(CheckStillNamed());
  // The old content is needed until the journal is gone, so the file grows
  // before the commit and shrinks after it.
  if (size_ > committed_size_) TDICT_RETURN_IF_ERROR(file_.Resize(size_));
  const int64_t end = RoundUp(std::max(committed_size_, size_), kSectorBytes);
  committed_size_ = end + kSectorBytes;
  TDICT_RETURN_IF_ERROR(CommitSectors(file_, end, held_, options_.sync));
  held_.clear();
  committed_size_ = size_;
  TDICT_RETURN_IF_ERROR(file_.Resize(size_));
  return CheckStillNamed();
}

}  // namespace tdict::internal::h5
