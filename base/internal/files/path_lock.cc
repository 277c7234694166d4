#include "tdict/base/internal/files/path_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/status_macros.h"

namespace tdict::internal {
namespace {

// The longest list of names that is read from a work directory.
constexpr int64_t kMaxNamesBytes = int64_t{256} << 20;

namespace fs = std::filesystem;

constexpr std::string_view kTrash = "trash-";

absl::Status MakeDirectories(const fs::path& path, bool sync) {
  if (!absl::IsNotFound(Stat(path).status())) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(MakeDirectories(path.parent_path(), sync));
  if (const absl::Status made = MakeDirectory(path);
      !absl::IsAlreadyExists(made))
    TDICT_RETURN_IF_ERROR(made);
  return sync ? SyncDirectory(path.parent_path()) : absl::OkStatus();
}

// Whether someone else held the lock in `work`.
bool Probe(const std::string& work, int operation) {
  const std::string path = work + "/lock";
  if (!Exists(path).value_or(true)) return false;
  const absl::StatusOr<File> lock = File::Open(path, O_RDONLY | O_NOFOLLOW);
  if (!lock.ok()) return false;
  const int error = lock->Lock(operation);
  if (error == 0) lock->Lock(LOCK_UN);
  return error == EWOULDBLOCK;
}

bool IsHeld(const std::string& work) { return Probe(work, LOCK_SH | LOCK_NB); }

}  // namespace

bool PathLock::IsTaken(const fs::path& path) {
  const absl::StatusOr<std::string> target = ResolvedPath(path);
  return target.ok() &&
         (IsHeld(BesidePath(*target)) || IsHeld(InsidePath(*target)));
}

std::string PathLock::BesidePath(const fs::path& target) {
  std::string name = target.filename().string();
  constexpr size_t kLongest = NAME_MAX - 32;
  if (name.size() > kLongest) {
    name = absl::StrCat(
        name.substr(0, kLongest),
        absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(name))));
  }
  return target.parent_path() / absl::StrCat(".", name, kSuffix);
}

std::string PathLock::InsidePath(const std::string& target) {
  return fs::path(target) / kSuffix;
}

std::string PathLock::DisplacedPath(const std::string& path) {
  return BesidePath(ResolvedPath(path).value_or(path)) + "/old";
}

void PathLock::Await(const std::string& work) { Probe(work, LOCK_SH); }

absl::StatusOr<PathLock> PathLock::Take(const fs::path& path,
                                        const Options& options) {
  TDICT_ASSIGN_OR_RETURN(std::string target, ResolvedPath(path));
  PathLock turn(std::move(target));
  turn.work_ = BesidePath(turn.target_);
  for (bool locked = false; !locked;) {
    if (!options.nested) std::ranges::for_each(turn.Enclosing(), Await);
    if (options.make_parents)
      TDICT_RETURN_IF_ERROR(
          MakeDirectories(fs::path(turn.target_).parent_path(), options.sync));
    TDICT_RETURN_IF_ERROR(turn.MakeWorkDirectory());
    TDICT_ASSIGN_OR_RETURN(locked, turn.TryLock(options.nested));
  }
  TDICT_RETURN_IF_ERROR(turn.Recover());
  return turn;
}

std::optional<PathLock> PathLock::TakeIfPossible(const fs::path& path) {
  absl::StatusOr<PathLock> turn = Take(path, {});
  if (!turn.ok()) return std::nullopt;
  return *std::move(turn);
}

std::vector<std::string> PathLock::Enclosing() const {
  std::vector<std::string> works;
  for (fs::path directory = fs::path(work_).parent_path();
       directory.has_filename(); directory = directory.parent_path()) {
    works.push_back(BesidePath(directory));
    if (InsidePath(directory) != work_) works.push_back(InsidePath(directory));
  }
  return works;
}

absl::Status PathLock::MakeWorkDirectory() {
  const auto make = [&](std::string work) {
    work_ = std::move(work);
    return Attempt("make directory",
                   [&] { return mkdir(work_.c_str(), 0777); });
  };
  const absl::StatusOr<FileInfo> found = Stat(target_);
  if (!absl::IsNotFound(found.status())) TDICT_RETURN_IF_ERROR(found.status());
  const bool directory = found.ok() && found->is_directory();
  int error =
      directory && found->is_mount_point ? EROFS : make(BesidePath(target_));
  if (directory && (error == EROFS || error == EACCES || error == EPERM))
    error = make(InsidePath(target_));
  if (error == EEXIST) {
    const absl::StatusOr<FileInfo> work = StatLink(work_);
    error = work.ok() && !work->is_directory() ? ENOTDIR : 0;
  }
  return error == 0 ? absl::OkStatus()
                    : ErrnoError(error, "make directory", work_);
}

absl::StatusOr<bool> PathLock::TryLock(bool nested) {
  const std::string path = work_ + "/lock";
  absl::StatusOr<File> lock = File::Open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  // The last holder has just removed the directory.
  if (absl::IsNotFound(lock.status())) return false;
  if (!lock.ok()) {
    RemoveEmptyDirectory(work_).IgnoreError();
    return lock.status();
  }
  lock->Lock(LOCK_EX);
  const bool enclosed = !nested && std::ranges::any_of(Enclosing(), IsHeld);
  const auto is_named = [&]() -> absl::StatusOr<bool> {
    TDICT_ASSIGN_OR_RETURN(const FileInfo held, lock->Stat());
    const absl::StatusOr<FileInfo> named = Stat(path);
    if (absl::IsNotFound(named.status())) return false;
    TDICT_RETURN_IF_ERROR(named.status());
    return named->id == held.id;
  };
  // Nothing may be tidied away without knowing, so an error gets a second try.
  absl::StatusOr<bool> named = is_named();
  if (!named.ok()) named = is_named();
  if (!named.value_or(false)) {
    lock->Lock(LOCK_UN);
    return named;
  }
  if (enclosed) {
    Release(*std::move(lock));
  } else {
    lock_ = *std::move(lock);
  }
  return !enclosed;
}

// What cannot be removed, such as a file on NFS that a reader has open, is set
// aside for a later turn.
absl::Status PathLock::Discard(const std::string& path) const {
  if (RemoveTree(path).ok()) return absl::OkStatus();
  const absl::StatusOr<FileInfo> left = StatLink(path);
  if (absl::IsNotFound(left.status())) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(left.status());
  return Rename(path, absl::StrCat(work_, "/", kTrash, left->id.inode));
}

absl::Status PathLock::UndoMoves() const {
  TDICT_ASSIGN_OR_RETURN(const bool moving, Exists(names_path()));
  if (!moving) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> unmoved,
                         ListDirectory(staged_path()));
  if (!unmoved.empty()) {
    TDICT_ASSIGN_OR_RETURN(const File file, File::Open(names_path(), O_RDONLY));
    TDICT_ASSIGN_OR_RETURN(const std::string names,
                           file.ReadAll(kMaxNamesBytes));
    for (const std::string_view name :
         absl::StrSplit(names, '/', absl::SkipEmpty())) {
      const std::string from = absl::StrCat(target_, "/", name);
      const std::string to = absl::StrCat(staged_path(), "/", name);
      TDICT_ASSIGN_OR_RETURN(const bool stayed, Exists(to));
      if (!stayed && Exists(from).value_or(true))
        TDICT_RETURN_IF_ERROR(Rename(from, to));
    }
  }
  return RemoveFile(names_path());
}

absl::Status PathLock::Recover() const {
  if (is_inside()) TDICT_RETURN_IF_ERROR(UndoMoves());
  TDICT_ASSIGN_OR_RETURN(const bool displaced, Exists(displaced_path()));
  if (displaced) {
    // It may be the only copy. It goes only once the target is known to exist,
    // and under a name by which a half-removed tree is not taken for data.
    TDICT_ASSIGN_OR_RETURN(const bool replaced, Exists(target_));
    if (replaced) TDICT_RETURN_IF_ERROR(Discard(staged_path()));
    TDICT_RETURN_IF_ERROR(
        Rename(displaced_path(), replaced ? staged_path() : target_));
  }
  return Discard(staged_path());
}

void PathLock::Release(File lock) const {
  // Only the holder may remove it, so a failure gets its second try now.
  if (const absl::Status removed = RemoveFile(lock.path());
      !removed.ok() && !absl::IsNotFound(removed))
    RemoveFile(lock.path()).IgnoreError();
  // A forked child may hold the descriptor too, so closing it is not enough.
  lock.Lock(LOCK_UN);
  lock = File();
  if (RemoveEmptyDirectory(work_).ok()) return;
  for (const std::string& name :
       ListDirectory(work_).value_or(std::vector<std::string>())) {
    if (name.starts_with(kTrash))
      RemoveTree(absl::StrCat(work_, "/", name)).IgnoreError();
  }
  RemoveEmptyDirectory(work_).IgnoreError();
}

PathLock::~PathLock() {
  if (lock_.fd() < 0) return;
  Recover().IgnoreError();
  Release(std::move(lock_));
}

}  // namespace tdict::internal
