#include "tdict/persistent/internal/journal.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/internal/file.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::array<char, 8> kMagic = {'T', 'D', 'I', 'C', 'T', 'J', '0', '1'};

struct Header {
  std::array<char, 8> magic;
  int64_t file_size;
  uint32_t record_count;
  uint32_t records_crc;
};

struct Record {
  int64_t sector;
  uint64_t old_crc;
  Sector content;
};

static_assert(sizeof(Header) == 24 && sizeof(Record) == 16 + kSectorBytes);

template <typename T>
absl::Span<std::byte> RawBytes(T* items, size_t count) {
  return {reinterpret_cast<std::byte*>(items), count * sizeof(T)};
}

uint32_t Crc(absl::Span<const std::byte> bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(TextOf(bytes)));
}

absl::StatusOr<Sector> ReadSector(const File& file, int64_t number) {
  Sector sector;
  TDICT_RETURN_IF_ERROR(
      ReadPadded(file, number * kSectorBytes, absl::MakeSpan(sector)));
  return sector;
}

absl::Status WriteJournal(const File& file, int64_t size,
                          std::vector<Record>& records, bool sync) {
  const absl::Span<std::byte> body = RawBytes(records.data(), records.size());
  Header header{kMagic, size, static_cast<uint32_t>(records.size()), Crc(body)};
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  const std::string path = JournalPath(file.path());
  int fd = -1;
  // It holds the file's data, so it is no more readable than the file.
  TDICT_RETURN_IF_ERROR(Perform("create", path, [&] {
    return fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                     info.mode & 0666);
  }));
  File journal(Fd(fd), path);
  TDICT_RETURN_IF_ERROR(journal.WriteAt(0, RawBytes(&header, 1)));
  TDICT_RETURN_IF_ERROR(journal.WriteAt(sizeof(header), body));
  if (sync) {
    TDICT_RETURN_IF_ERROR(journal.Sync());
    TDICT_ASSIGN_OR_RETURN(const File directory,
                           File::Open(std::filesystem::path(path).parent_path(),
                                      O_RDONLY | O_DIRECTORY));
    TDICT_RETURN_IF_ERROR(directory.Sync());
  }
  return journal.Close();
}

// Empty unless the journal is whole, and the file as long as it was then.
absl::StatusOr<std::vector<Record>> ReadRecords(const File& journal,
                                                int64_t file_size) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, journal.Stat());
  std::vector<Record> records;
  Header header{};
  TDICT_RETURN_IF_ERROR(ReadPadded(journal, 0, RawBytes(&header, 1)));
  if (header.magic != kMagic || header.file_size > file_size ||
      header.record_count > CeilDiv(file_size, kSectorBytes) ||
      std::cmp_not_equal(
          info.size, sizeof(header) + header.record_count * sizeof(Record))) {
    return records;
  }
  records.resize(header.record_count);
  const absl::Span<std::byte> body = RawBytes(records.data(), records.size());
  TDICT_RETURN_IF_ERROR(journal.ReadAt(sizeof(header), body));
  if (Crc(body) != header.records_crc) records.clear();
  return records;
}

}  // namespace

std::string JournalPath(const std::string& path) { return path + "-journal"; }

absl::Status ReadPadded(const File& file, int64_t offset,
                        absl::Span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(file.fd(), bytes.data(), bytes.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ErrnoError(errno, "read", file.path());
    bytes.remove_prefix(count);
    offset += count;
  }
  std::ranges::fill(bytes, std::byte{0});
  return absl::OkStatus();
}

absl::Status CommitSectors(const File& file, int64_t size,
                           const Sectors& sectors, bool sync) {
  std::vector<Record> records;
  for (const auto& [number, content] : sectors) {
    TDICT_ASSIGN_OR_RETURN(const Sector old, ReadSector(file, number));
    if (old != content) records.push_back({number, Crc(old), content});
  }
  // The sectors will refer to the data past the old end.
  if (sync) TDICT_RETURN_IF_ERROR(file.Sync());
  if (records.empty()) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(WriteJournal(file, size, records, sync));
  return FinishCommit(file, sectors, sync);
}

absl::StatusOr<Sectors> ReadJournal(const File& file) {
  const absl::StatusOr<File> journal =
      File::Open(JournalPath(file.path()), O_RDONLY);
  if (!journal.ok() && !Stat(JournalPath(file.path())).ok()) return Sectors();
  TDICT_RETURN_IF_ERROR(journal.status());
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  TDICT_ASSIGN_OR_RETURN(const std::vector<Record> records,
                         ReadRecords(*journal, info.size));
  Sectors missing;
  for (const Record& record : records) {
    if (record.sector < 0 || record.sector > info.size / kSectorBytes)
      return Sectors();
    TDICT_ASSIGN_OR_RETURN(const Sector found, ReadSector(file, record.sector));
    if (found == record.content) continue;
    if (Crc(found) != record.old_crc) return Sectors();
    missing.emplace(record.sector, record.content);
  }
  // A file with none of the sectors is whole as it is.
  if (missing.size() == records.size()) missing.clear();
  return missing;
}

absl::Status FinishCommit(const File& file, const Sectors& sectors, bool sync) {
  constexpr size_t kLongestWrite = 1024;
  std::vector<iovec> run;
  for (auto next = sectors.begin(); next != sectors.end(); run.clear()) {
    const int64_t first = next->first;
    for (; next != sectors.end() && next->first == first + std::ssize(run) &&
           run.size() < kLongestWrite;
         ++next)
      run.push_back(
          {const_cast<std::byte*>(next->second.data()), kSectorBytes});
    TDICT_RETURN_IF_ERROR(
        file.WriteAt(first * kSectorBytes, absl::MakeSpan(run)));
  }
  if (sync && !sectors.empty()) TDICT_RETURN_IF_ERROR(file.Sync());
  const std::string path = JournalPath(file.path());
  if (!Stat(path).ok()) return absl::OkStatus();
  return Perform("remove", path, [&] { return unlink(path.c_str()); });
}

}  // namespace tdict::internal::h5
