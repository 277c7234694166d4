// The one place that puts a new file or directory at a path, atomically.

#ifndef TDICT_MEMMAP_INTERNAL_REPLACEMENT_H_
#define TDICT_MEMMAP_INTERNAL_REPLACEMENT_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/memmap/internal/file.h"
#include "tdict/memmap/map_options.h"

namespace tdict::internal {

// The new content is built in a work directory beside the target,
// `.NAME.tdict-save`:
//
//   lock  locked while a save is under way, so that saves of one path take
//   turns new   what is being built old   the target, between two renames,
//   where directories cannot be exchanged
//
// The destructor removes the work directory, and so does the next save if this
// process dies.
class Replacement {
 public:
  enum class Kind : uint8_t { kFile, kDirectory };

  struct Options {
    Kind kind = Kind::kFile;
    IfExists if_exists = IfExists::kFail;
    // Whether Commit() makes the new name survive a power failure. The caller
    // syncs the content.
    bool sync = true;
  };

  // Makes missing parent directories. If `target` is a symbolic link, what it
  // points to is replaced. An empty directory counts as absent.
  static absl::StatusOr<Replacement> Begin(const std::filesystem::path& target,
                                           const Options& options);

  // Where the old directory is if a save of `target` is, or died, between its
  // two renames.
  static std::string DisplacedPath(const std::string& target);

  Replacement(Replacement&&) = default;
  Replacement& operator=(Replacement&&) = delete;
  ~Replacement();

  // Absolute, with links resolved.
  const std::string& target() const { return target_; }
  bool replaces() const { return replaces_; }

  // Where the caller builds the content. Nothing is there at first.
  std::string staged_path() const { return work_ + "/new"; }

  // Creates and opens the empty file or directory there. Errors call it by the
  // target's name.
  absl::StatusOr<File> CreateStaged() const;

  // After an error the target is as it was, unless only the last sync failed.
  absl::Status Commit();

 private:
  Replacement(std::string target, const Options& options);

  absl::Status Lock();
  absl::Status ClearLeftovers() const;
  absl::Status MoveToFreeName() const;
  absl::Status ExchangeDirectories() const;

  std::string target_;
  std::string work_;
  Options options_;
  Fd lock_;
  bool replaces_ = false;
};

}  // namespace tdict::internal

#endif  // TDICT_MEMMAP_INTERNAL_REPLACEMENT_H_
