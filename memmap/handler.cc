#include "tdict/memmap/handler.h"

#include <sys/sysinfo.h>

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
#include "tdict/base/internal/threads/cgroup.h"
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

// A memfd has no quota. Reserving too much would wake the OOM killer, not fail.
absl::Status CheckFitsInMemory(int64_t size) {
  // Reading the limits would slow small regions down, and no process runs in
  // less than this.
  constexpr int64_t kAlwaysFits = int64_t{8} << 20;
  struct sysinfo machine{};
  if (size <= kAlwaysFits || sysinfo(&machine) != 0) return absl::OkStatus();
  const int64_t ram = static_cast<int64_t>(machine.totalram) * machine.mem_unit;
  const int64_t swap =
      static_cast<int64_t>(machine.totalswap) * machine.mem_unit;
  const int64_t limit = internal::CgroupMemoryLimit(ram, swap);
  if (size <= limit) return absl::OkStatus();
  return internal::Exhausted(
      "cannot reserve ", size, " bytes of shared memory, which is more than ",
      limit == ram + swap
          ? "this machine has"
          : absl::StrCat(
                "the limit of ", limit,
                " bytes that this process's cgroup (its container) has"));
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
  if (!sparse) TDICT_RETURN_IF_ERROR(CheckFitsInMemory(size));
  TDICT_RETURN_IF_ERROR(GiveSize(file, size, sparse));
  TDICT_RETURN_IF_ERROR(file.FixSize());
  return file;
}

}  // namespace

struct Handler::State {
  File file;
  int64_t size;
  bool sealed;

  static absl::StatusOr<Handler> Make(File file) {
    // The seal is read first: only then is the size one that lasts.
    const bool sealed = internal::CannotShrink(file.fd());
    TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info, file.Stat());
    if (!info.is_regular())
      return internal::Invalid("descriptor ", file.fd(),
                               " is not shared memory or a regular file");
    return Handler(
        std::make_shared<State>(State{std::move(file), info.size, sealed}));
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

}  // namespace tdict
