#ifndef TDICT_BASE_INTERNAL_FILES_PATH_LOCK_H_
#define TDICT_BASE_INTERNAL_FILES_PATH_LOCK_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// The turn to change a path. It is a lock in a work directory beside the path,
// `.NAME.tdict-save`, which holds:
//
//   lock     locked for as long as the turn lasts
//   new      what is being built
//   old      the target, between two renames, where directories cannot be
//            exchanged
//   names    what is being moved into a directory that cannot be replaced
//   trash-N  what could not be removed yet
//
// Where nothing can be renamed onto a directory, because it is a mount point or
// its parent is read-only, the work directory is `.tdict-save` inside it.
//
// A change of a directory also excludes changes of the paths within it. Each
// side takes its own lock first and then looks for the other's, so at least one
// sees the other. The inner one then lets go and waits, and the outer one waits
// with Await().
//
// The destructor removes the work directory. If this process dies, the next
// holder undoes what it left.
class PathLock {
 public:
  struct Options {
    bool make_parents = false;
    // Whether new parents survive a power failure.
    bool sync = true;
    // Whether the caller holds the lock of a directory around the path.
    bool nested = false;
  };

  // Waits for the turn. If `path` is a symbolic link, it is for what that
  // points to. Where the file system has no locks, changes must not overlap.
  static absl::StatusOr<PathLock> Take(const std::filesystem::path& path,
                                       const Options& options);

  // For a change in place, which needs no right to write to the parent. Without
  // the lock, a save may replace the file under it, and that is all.
  static std::optional<PathLock> TakeIfPossible(
      const std::filesystem::path& path);

  // Whether someone has the turn for `path` now, so that Take() would wait.
  static bool IsTaken(const std::filesystem::path& path);

  static bool IsWorkDirectory(std::string_view name) {
    return name.ends_with(kSuffix);
  }
  // Waits until nobody holds the lock in a work directory.
  static void Await(const std::string& work);

  // Where the old directory is if a save of `path` is, or died, between its two
  // renames.
  static std::string DisplacedPath(const std::string& path);

  PathLock(PathLock&&) = default;
  PathLock& operator=(PathLock&&) = delete;
  ~PathLock();

  // Absolute, with links resolved.
  const std::string& target() const { return target_; }
  // Whether the work directory is inside the target.
  bool is_inside() const { return work_ == InsidePath(target_); }

  // Nothing is at these paths at first.
  std::string staged_path() const { return work_ + "/new"; }
  std::string displaced_path() const { return work_ + "/old"; }
  std::string names_path() const { return work_ + "/names"; }

 private:
  static constexpr std::string_view kSuffix = ".tdict-save";

  static std::string BesidePath(const std::filesystem::path& target);
  static std::string InsidePath(const std::string& target);

  explicit PathLock(std::string target) : target_(std::move(target)) {}

  absl::Status MakeWorkDirectory();
  // False if another change got in the way, and it must be tried again.
  absl::StatusOr<bool> TryLock(bool nested);
  // The work directories of the directories around this one's.
  std::vector<std::string> Enclosing() const;
  absl::Status Recover() const;
  absl::Status UndoMoves() const;
  absl::Status Discard(const std::string& path) const;
  void Release(File lock) const;

  std::string target_;
  std::string work_;
  File lock_;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_PATH_LOCK_H_
