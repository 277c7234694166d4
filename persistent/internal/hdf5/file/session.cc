#include "tdict/persistent/internal/hdf5/file/session.h"

#include <fcntl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/persistent/internal/hdf5/file/driver.h"
#include "tdict/persistent/internal/journal/journaled_file.h"
#include "tdict/serialization/internal/common/not_data.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

namespace {

// HDF5's own switch, which also reaches calls that take no options.
bool IsLockingOffInEnvironment() {
  const char* setting = std::getenv("HDF5_USE_FILE_LOCKING");
  const std::string_view value = setting != nullptr ? setting : "";
  return value == "FALSE" || value == "0";
}

// A network file system reports failed writes when any descriptor of the file
// is closed. The file's own must stay open, to give up the lock.
absl::Status CloseDuplicate(const File& file) {
  absl::StatusOr<File> copy = File::Duplicate(file.fd(), file.path());
  return copy.ok() ? copy->Close() : file.Sync();
}

}  // namespace

class Session::SharedFile {
 public:
  static absl::StatusOr<std::shared_ptr<SharedFile>> Open(
      File file, const H5OpenOptions& options, bool create) {
    auto shared = std::make_shared<SharedFile>();
    TDICT_ASSIGN_OR_RETURN(
        shared->bytes,
        JournaledFile::Open(std::move(file),
                            {.writable = options.access == Access::kReadWrite,
                             .locking = options.locking == H5Locking::kOn &&
                                        !IsLockingOffInEnvironment(),
                             .sync = options.sync}));
    TDICT_ASSIGN_OR_RETURN(shared->id,
                           Annotate(OpenThroughDriver(shared->bytes, create),
                                    Printable(shared->bytes->file().path())));
    shared->pending = shared->touched = create;
    return shared;
  }

  void RunDeferred() {
    for (const auto& [key, change] : std::exchange(deferred, {})) {
      if (bytes->status().ok() && !bytes->inherited()) bytes->Fail(change());
    }
  }

  absl::Status Commit() {
    if (bytes->inherited()) return absl::OkStatus();
    if (!pending) return bytes->status();
    RunDeferred();
    if (id.valid())
      bytes->Fail(Check(H5Fflush(id.get(), H5F_SCOPE_LOCAL), "flush"));
    TDICT_RETURN_IF_ERROR(bytes->Commit());
    pending = false;
    return absl::OkStatus();
  }

  absl::Status Close() {
    RunDeferred();
    bytes->Fail(Check(H5Fclose(id.Release()), "close"));
    // Closing gives back free space, which a file that was only read keeps.
    pending |= touched && bytes->CheckStillNamed().ok();
    TDICT_RETURN_IF_ERROR(Commit());
    return touched && !bytes->inherited() ? CloseDuplicate(bytes->file())
                                          : absl::OkStatus();
  }

  std::shared_ptr<JournaledFile> bytes;
  Id id;
  bool pending = false;  // Changed since the last commit.
  bool touched = false;  // Changed since it was opened.
  int modify_depth = 0;
  int64_t structure_version = 0;
  int64_t content_version = 0;
  int64_t attribute_version = 0;
  std::optional<absl::StatusOr<Storage>> mapping;
  std::map<const void*, std::function<absl::Status()>> deferred;
};

namespace {

// Past this, a change is followed by a commit, which frees the memory.
constexpr int64_t kMaxHeldBytes = int64_t{32} << 20;

// Guarded by the library lock.
std::map<FileId, std::weak_ptr<Session::SharedFile>>& OpenFiles() {
  static absl::NoDestructor<
      std::map<FileId, std::weak_ptr<Session::SharedFile>>>
      files;
  return *files;
}

std::shared_ptr<Session::SharedFile> FindOpen(FileId id) {
  const auto found = OpenFiles().find(id);
  auto file = found == OpenFiles().end() ? nullptr : found->second.lock();
  return file != nullptr && !file->bytes->inherited() ? file : nullptr;
}

absl::Status CheckNotPointer(const File& file) {
  std::array<std::byte, 64> front{};
  TDICT_RETURN_IF_ERROR(file.ReadPadded(0, absl::MakeSpan(front)));
  return CheckNotLfsPointer(TextOf(front), file.path());
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(
    const std::filesystem::path& path, const H5OpenOptions& options) {
  // The journal lies beside the file itself, by whatever link it is reached.
  TDICT_ASSIGN_OR_RETURN(const std::string real_path, ResolvedPath(path));
  TDICT_ASSIGN_OR_RETURN(const std::filesystem::path given_path,
                         AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(File file,
                         File::Open(real_path, OpenFlags(options.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  if (info.size == 0)
    return DataLoss(Printable(real_path), " is empty, and so not an HDF5 file");
  TDICT_RETURN_IF_ERROR(CheckNotPointer(file));

  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(Id links, MakeLinkAccess(options.follow_external,
                                                  given_path.parent_path()));
  std::shared_ptr<SharedFile> shared = FindOpen(info.id);
  if (shared == nullptr) {
    TDICT_ASSIGN_OR_RETURN(
        shared, SharedFile::Open(std::move(file), options, /*create=*/false));
    OpenFiles()[info.id] = shared;
  } else if (options.access == Access::kReadWrite &&
             !shared->bytes->writable()) {
    return Precondition("cannot open ", Printable(real_path),
                        " for writing while this process has it open "
                        "read-only; call CloseH5() on that dict first");
  }
  shared->RunDeferred();
  auto session =
      std::make_shared<Session>(std::move(shared), std::move(links), options);
  session->given_path_ = given_path;
  session->path_ = real_path;
  return session;
}

absl::StatusOr<std::shared_ptr<Session>> Session::Create(
    File empty, const H5OpenOptions& options) {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(Id links, MakeLinkAccess(/*follow_external=*/false));
  TDICT_ASSIGN_OR_RETURN(
      auto shared,
      SharedFile::Open(std::move(empty), options, /*create=*/true));
  return std::make_shared<Session>(std::move(shared), std::move(links),
                                   options);
}

absl::StatusOr<File> Session::KeepWritersOut(const std::string& path) {
  absl::StatusOr<File> file = File::Open(path, O_RDONLY);
  if (!file.ok()) return File();
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file->Stat());
  const LibraryLock lock;
  if (FindOpen(info.id) != nullptr) return File();
  absl::Status status = LockFile(*file, /*exclusive=*/false);
  if (absl::IsUnavailable(status)) return status;
  return file;
}

Session::Session(std::shared_ptr<SharedFile> file, Id links,
                 const H5OpenOptions& options)
    : file_(std::move(file)),
      links_(std::move(links)),
      path_(file_->bytes->file().path()),
      options_(options),
      structure_version_(file_->structure_version) {}

Session::~Session() { Close().IgnoreError(); }

absl::StatusOr<FileInfo> Session::Stat() const {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(CheckOpen());
  return file_->bytes->file().Stat();
}

hid_t Session::file() const { return file_->id.get(); }

bool Session::Holds(hid_t object) const {
  if (!options_.follow_external) return true;
  const LibraryLock lock;
  return Id(H5Iget_file_id(object)).get() == file();
}

absl::Status Session::CheckOpen() const {
  const LibraryLock lock;
  if (file_ == nullptr) return Precondition(Printable(path_), " is closed");
  return file_->bytes->status();
}

absl::Status Session::CheckCurrent() const {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(CheckOpen());
  if (structure_version_ == file_->structure_version) return absl::OkStatus();
  return Precondition("the keys or shapes of ", Printable(path_),
                      " were changed through another OpenH5(); open it again");
}

absl::Status Session::CheckWritable() const {
  const LibraryLock lock;
  if (!writable())
    return Precondition(Printable(path_),
                        " is open read-only; open it with Access::kReadWrite");
  TDICT_RETURN_IF_ERROR(CheckCurrent());
  if (!file_->bytes->inherited())
    return file_->modify_depth > 0 ? absl::OkStatus()
                                   : file_->bytes->CheckStillNamed();
  return Precondition(Printable(path_),
                      " is read-only here: only the process that opened it may "
                      "write, and not a forked child");
}

absl::Status Session::Modify(Change kind,
                             absl::FunctionRef<absl::Status()> change) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(CheckWritable());
  file_->pending = file_->touched = true;
  ++file_->content_version;
  file_->mapping.reset();
  if (kind == Change::kAttributes) ++file_->attribute_version;
  if (kind == Change::kStructure)
    structure_version_ = ++file_->structure_version;
  ++file_->modify_depth;
  file_->bytes->Fail(change());
  --file_->modify_depth;
  if (file_->modify_depth == 0 && file_->bytes->held_bytes() > kMaxHeldBytes)
    return file_->Commit();
  return file_->bytes->status();
}

void Session::Defer(const void* key, std::function<absl::Status()> change) {
  const LibraryLock lock;
  if (auto& slot = file_->deferred[key]; !slot) slot = std::move(change);
}

std::optional<int64_t> Session::SettledVersion() const {
  const LibraryLock lock;
  if (file_ == nullptr || file_->pending) return std::nullopt;
  return file_->content_version;
}

int64_t Session::AttributeVersion() const {
  const LibraryLock lock;
  return file_->attribute_version;
}

std::optional<Storage> Session::Mapped() const {
  const LibraryLock lock;
  if (options_.loading == Loading::kRead || !SettledVersion())
    return std::nullopt;
  const JournaledFile& bytes = *file_->bytes;
  if (!bytes.writable() && ImmutableFile() == nullptr) return std::nullopt;
  if (!file_->mapping) file_->mapping = MapWhole(bytes.file());
  if (!file_->mapping->ok()) return std::nullopt;
  return **file_->mapping;
}

std::shared_ptr<const File> Session::ImmutableFile() const {
  const LibraryLock lock;
  // A read-only file holds bytes from a journal that is yet to be applied.
  if (file_ == nullptr || file_->bytes->writable() ||
      file_->bytes->held_bytes() > 0)
    return nullptr;
  return {file_->bytes, &file_->bytes->file()};
}

absl::Status Session::Flush() {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(CheckOpen());
  if (writable()) TDICT_RETURN_IF_ERROR(file_->bytes->CheckStillNamed());
  return file_->Commit();
}

absl::Status Session::Close() {
  const LibraryLock lock;
  const std::shared_ptr<SharedFile> file = std::move(file_);
  if (file == nullptr) return absl::OkStatus();
  if (file.use_count() > 1)
    return writable() ? file->Commit() : absl::OkStatus();
  if (FindOpen(file->bytes->id()) == file) OpenFiles().erase(file->bytes->id());
  return file->Close();
}

}  // namespace tdict::internal::h5
