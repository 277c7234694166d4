// The one place that puts a new file or directory at a path, atomically.

#ifndef TDICT_BASE_INTERNAL_FILES_REPLACEMENT_H_
#define TDICT_BASE_INTERNAL_FILES_REPLACEMENT_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/files/permissions.h"

namespace tdict::internal {

// The new content is built in the work directory of a PathLock, and takes the
// permissions of what it replaces.
class Replacement {
 public:
  enum class Kind : uint8_t { kFile, kDirectory };

  struct Options {
    Kind kind = Kind::kFile;
    // Whether something that is at the path is replaced, and not an error.
    bool replace = false;
    // Whether Commit() makes the new name survive a power failure. The caller
    // syncs the content.
    bool sync = true;
    // Whether the caller holds the PathLock of a directory around the target.
    bool nested = false;
  };

  // Makes missing parent directories. If `target` is a symbolic link, what it
  // points to is replaced. An empty directory counts as absent.
  static absl::StatusOr<Replacement> Begin(const std::filesystem::path& target,
                                           const Options& options);

  // Absolute, with links resolved.
  const std::string& target() const { return lock_.target(); }
  bool replaces() const { return replaces_; }

  // Where the caller builds the content. Nothing is there at first.
  std::string staged_path() const { return lock_.staged_path(); }

  // Creates and opens the empty file or directory there. Errors call it by the
  // target's name.
  absl::StatusOr<File> CreateStaged() const;

  // After an error the target is as it was, unless only the last sync failed.
  //
  // An empty directory that cannot be replaced is filled entry by entry. Then
  // `last_entry`, by which readers know that the rest is there, moves last.
  absl::Status Commit(std::string_view last_entry = "");

 private:
  Replacement(PathLock lock, const Options& options)
      : lock_(std::move(lock)), options_(options) {}

  absl::Status Inspect(const std::string& name);
  absl::StatusOr<bool> IsEmpty() const;
  absl::Status MoveToFreeName() const;
  absl::Status MoveEntries(std::string_view last_entry) const;
  absl::Status ExchangeDirectories() const;

  PathLock lock_;
  Options options_;
  bool replaces_ = false;
  std::optional<Permissions> permissions_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_REPLACEMENT_H_
