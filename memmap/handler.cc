#include "tdict/memmap/handler.h"

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/memmap/internal/memory_limit.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Fd;
using internal::File;

constexpr std::string_view kName = "shared memory";

absl::Status GiveSize(const File& file, int64_t size, bool sparse) {
  return sparse ? file.Resize(size) : file.Reserve(size);
}

absl::StatusOr<File> CreateUnlinked(const std::string& directory, int64_t size,
                                    bool sparse) {
  TDICT_ASSIGN_OR_RETURN(File file, File::CreateUnnamed(directory));
  TDICT_RETURN_IF_ERROR(GiveSize(file, size, sparse));
  return file;
}

absl::StatusOr<File> CreateFile(int64_t size, bool sparse) {
  absl::StatusOr<File> in_memory = File::CreateInMemory(std::string(kName));
  if (absl::IsUnimplemented(in_memory.status())) {
    if (absl::StatusOr<File> file = CreateUnlinked("/dev/shm", size, sparse);
        file.ok())
      return file;
    const char* directory = std::getenv("TMPDIR");
    return CreateUnlinked(directory != nullptr ? directory : "/tmp", size,
                          sparse);
  }
  TDICT_ASSIGN_OR_RETURN(File file, std::move(in_memory));
  if (!sparse) TDICT_RETURN_IF_ERROR(internal::CheckFitsInMemory(size));
  TDICT_RETURN_IF_ERROR(GiveSize(file, size, sparse));
  TDICT_RETURN_IF_ERROR(file.FixSize());
  return file;
}

}  // namespace

struct Handler::State {
  File file;
  int64_t size;
  bool sealed;
  internal::FileId id;

  static absl::StatusOr<Handler> Make(File file) {
    // The seal is read first: only then is the size one that lasts.
    const bool sealed = internal::CannotShrink(file.fd());
    TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info, file.Stat());
    if (!info.is_regular())
      return internal::Invalid("descriptor ", file.fd(),
                               " is not shared memory or a regular file");
    return Handler(std::make_shared<State>(
        State{std::move(file), info.size, sealed, info.id}));
  }
};

absl::StatusOr<Handler> Handler::Create(int64_t size, bool sparse) {
  if (size < 0)
    return internal::Invalid("shared memory cannot have ", size, " bytes");
  TDICT_ASSIGN_OR_RETURN(File file, CreateFile(size, sparse));
  return State::Make(std::move(file));
}

absl::StatusOr<Handler> Handler::Adopt(int fd) {
  if (const int error = internal::SetCloseOnExec(fd))
    return internal::ErrnoError(error, "adopt descriptor", absl::StrCat(fd));
  return State::Make(File(Fd(fd), std::string(kName)));
}

int Handler::fd() const { return state_->file.fd(); }

int64_t Handler::size() const { return state_->size; }

bool Handler::is_sealed() const { return state_->sealed; }

internal::FileId Handler::file_id() const { return state_->id; }

}  // namespace tdict
