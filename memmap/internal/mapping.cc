#include "tdict/memmap/internal/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

std::atomic<int64_t> live_mappings = 0;

int64_t SystemMappingLimit() {
  static std::atomic<int64_t> known = 0;
  if (known == 0) {
    constexpr int64_t kLinuxDefault = 65530;
    std::array<char, 32> text{};
    const absl::StatusOr<File> file =
        File::Open("/proc/sys/vm/max_map_count", O_RDONLY);
    int64_t limit = 0;
    const bool found =
        file.ok() &&
        file->ReadPadded(
                0, {reinterpret_cast<std::byte*>(text.data()), text.size() - 1})
            .ok() &&
        absl::SimpleAtoi(text.data(), &limit);
    known = found ? limit : kLinuxDefault;
  }
  return known;
}

absl::Status TooManyMappings(std::string_view path) {
  return Exhausted(
      "cannot map ", Printable(path),
      ": the process is out of address space, or near its limit of ",
      SystemMappingLimit(),
      " mappings (vm.max_map_count); use Loading::kRead, or a format that is "
      "one file");
}

// Returns zero or the errno.
int MapInto(Mapping& mapping, int fd, int64_t size) {
  if (size == 0) return 0;
  // At the limit itself malloc and new threads fail too, so room is left for
  // them.
  if (live_mappings >= SystemMappingLimit() - SystemMappingLimit() / 16)
    return ENOMEM;
  const int protection = mapping.read_only ? PROT_READ : PROT_READ | PROT_WRITE;
  const int flags = mapping.kind == Backing::Kind::kSharedMapping
                        ? MAP_SHARED
                        : MAP_PRIVATE | MAP_NORESERVE;
  void* address = nullptr;
  const int error = Attempt("map", [&] {
    address = mmap(nullptr, size, protection, flags, fd, 0);
    return address == MAP_FAILED ? -1 : 0;
  });
  if (error != 0) return error;
  ++live_mappings;
  mapping.data = static_cast<std::byte*>(address);
  mapping.size = size;
  return 0;
}

absl::StatusOr<Storage> ReadFile(const File& file, int64_t size,
                                 Access access) {
  if (access == Access::kReadWrite)
    return Invalid(
        "cannot open ", Printable(file.path()),
        " read-write with Loading::kRead: writes would not reach the file");
  TDICT_ASSIGN_OR_RETURN(Storage storage, Storage::Empty(size));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         storage.MutableBytes());
  constexpr int64_t kPiece = int64_t{8} << 20;
  TDICT_RETURN_IF_ERROR(ParallelTry(CeilDiv(size, kPiece), [&](int64_t i) {
    return file.ReadAt(i * kPiece, bytes.subspan(i * kPiece, kPiece));
  }));
  return access == Access::kReadOnly
             ? Storage::WrapReadOnly(bytes, [storage] {})
             : storage;
}

}  // namespace

Mapping::Mapping(Access access)
    : Backing(access == Access::kCopyOnWrite ? Kind::kPrivateMapping
                                             : Kind::kSharedMapping) {
  read_only = access == Access::kReadOnly;
}

Mapping::~Mapping() {
  if (data == nullptr) return;
  munmap(data, size);
  --live_mappings;
}

const Mapping* MappingOf(const Storage& storage) {
  const Backing* backing = storage.backing();
  if (backing == nullptr || backing->kind == Backing::Kind::kHeap ||
      backing->kind == Backing::Kind::kBorrowed)
    return nullptr;
  return static_cast<const Mapping*>(backing);
}

absl::StatusOr<Storage> LoadFile(const File& file, const FileInfo& info,
                                 int64_t size, const MapOptions& options) {
  if (options.loading == Loading::kRead)
    return ReadFile(file, size, options.access);
  auto mapping = std::make_shared<Mapping>(options.access);
  if (const int error = MapInto(*mapping, file.fd(), size)) {
    if (error == ENOMEM) return TooManyMappings(file.path());
    if (options.access != Access::kReadWrite)
      return ReadFile(file, size, options.access);
    return ErrnoError(error, "map", file.path());
  }
  mapping->file = info.id;
  mapping->on_disk = true;
  mapping->path = file.path();
  mapping->birth_time = info.birth_time;
  return Storage(std::move(mapping));
}

absl::Status CheckStillNamed(const Mapping& mapping) {
  if (mapping.path.empty()) return absl::OkStatus();
  const auto begin = reinterpret_cast<uintptr_t>(mapping.data);
  return CurrentPath(
             mapping.path, mapping.file,
             absl::StrCat(
                 "/proc/self/map_files/", absl::Hex(begin), "-",
                 absl::Hex(begin + RoundUp(mapping.size, getpagesize()))))
      .status();
}

absl::Status FlushPages(const Mapping& mapping, absl::Span<std::byte> pages) {
  TDICT_RETURN_IF_ERROR(Perform("flush", mapping.path, [&] {
    return msync(pages.data(), pages.size(), MS_SYNC);
  }));
  return CheckStillNamed(mapping);
}

absl::Status AdvisePages(absl::Span<std::byte> pages, int advice) {
  return Perform("advise on", "a mapping",
                 [&] { return madvise(pages.data(), pages.size(), advice); });
}

absl::StatusOr<Storage> MapWhole(const File& file) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  auto mapping = std::make_shared<Mapping>(Access::kReadOnly);
  if (const int error = MapInto(*mapping, file.fd(), info.size))
    return ErrnoError(error, "map", file.path());
  mapping->file = info.id;
  mapping->on_disk = true;
  return Storage(std::move(mapping));
}

absl::StatusOr<FileInfo> StatRegular(const File& file) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  if (!info.is_regular())
    return Invalid(Printable(file.path()), info.is_directory()
                                               ? " is a directory, not a file"
                                               : " is not a regular file");
  return info;
}

absl::StatusOr<Storage> LoadFile(const std::filesystem::path& path,
                                 const MapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(const File file,
                         File::Open(absolute, OpenFlags(options.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, StatRegular(file));
  return LoadFile(file, info, info.size, options);
}

absl::StatusOr<Storage> LoadHandler(const Handler& handler, Access access) {
  auto mapping = std::make_shared<Mapping>(access);
  if (const int error = MapInto(*mapping, handler.fd(), handler.size())) {
    return error == ENOMEM ? TooManyMappings("shared memory")
                           : ErrnoError(error, "map", "shared memory");
  }
  mapping->file = handler.file_id();
  if (access != Access::kCopyOnWrite) mapping->handler = handler;
  return Storage(std::move(mapping));
}

absl::StatusOr<Storage> MapAgainPrivately(const Mapping& mapping) {
  if (mapping.handler)
    return LoadHandler(*mapping.handler, Access::kCopyOnWrite);
  TDICT_ASSIGN_OR_RETURN(const File file, File::Open(mapping.path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  // The mapping keeps its inode in use, so no other file can have that number.
  if (info.id != mapping.file)
    return Precondition(Printable(mapping.path), " was replaced");
  auto again = std::make_shared<Mapping>(Access::kCopyOnWrite);
  if (const int error = MapInto(*again, file.fd(), mapping.size))
    return ErrnoError(error, "map", mapping.path);
  again->file = info.id;
  again->on_disk = true;
  again->path = mapping.path;
  return Storage(std::move(again));
}

}  // namespace tdict::internal
