#include "tdict/persistent/internal/journal/journal.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::array<char, 8> kMagic = {'T', 'D', 'I', 'C', 'T', 'J', '0', '1'};
// The part of it that is the same in every version.
constexpr size_t kCommonMagic = 6;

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
      file.ReadPadded(number * kSectorBytes, absl::MakeSpan(sector)));
  return sector;
}

std::string JournalPath(const std::string& path) { return path + "-journal"; }

// Absent if there is none, or the file of that name is someone else's.
absl::StatusOr<std::optional<File>> OpenJournal(const std::string& of) {
  const std::string path = JournalPath(of);
  if (std::filesystem::path(path).filename().native().size() > NAME_MAX)
    return std::nullopt;
  const absl::StatusOr<FileInfo> info = Stat(path);
  if (absl::IsNotFound(info.status())) return std::nullopt;
  TDICT_RETURN_IF_ERROR(info.status());
  if (!info->is_regular()) return std::nullopt;
  absl::StatusOr<File> journal = File::Open(path, O_RDONLY);
  if (absl::IsNotFound(journal.status())) return std::nullopt;
  TDICT_RETURN_IF_ERROR(journal.status());
  // A writer that died at once left it empty.
  if (info->size == 0) return *std::move(journal);
  std::array<char, 8> magic{};
  TDICT_RETURN_IF_ERROR(journal->ReadPadded(0, RawBytes(&magic, 1)));
  if (magic == kMagic) return *std::move(journal);
  if (!std::equal(magic.begin(), magic.begin() + kCommonMagic, kMagic.begin()))
    return std::nullopt;
  return Unimplemented(Printable(path),
                       " is in a later version of tdict's journal");
}

absl::StatusOr<File> CreateJournal(const std::string& of, mode_t mode) {
  return File::Open(JournalPath(of), O_WRONLY | O_CREAT | O_EXCL, mode);
}

Sector UniqueSector() {
  Sector sector{};
  std::ranges::copy(
      BytesOf(absl::StrCat(
          "tdict commit ", getpid(), " ",
          std::chrono::system_clock::now().time_since_epoch().count())),
      sector.begin());
  return sector;
}

absl::Status WriteJournal(const File& file, int64_t size,
                          std::vector<Record>& records, bool sync) {
  const absl::Span<std::byte> body = RawBytes(records.data(), records.size());
  Header header{kMagic, size, static_cast<uint32_t>(records.size()), Crc(body)};
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  // It holds the file's data, so it is no more readable than the file.
  TDICT_ASSIGN_OR_RETURN(File journal,
                         CreateJournal(file.path(), info.mode & 0666));
  TDICT_RETURN_IF_ERROR(journal.WriteAt(0, RawBytes(&header, 1)));
  TDICT_RETURN_IF_ERROR(journal.WriteAt(sizeof(header), body));
  if (sync) {
    TDICT_RETURN_IF_ERROR(journal.Sync());
    TDICT_RETURN_IF_ERROR(
        SyncDirectory(std::filesystem::path(file.path()).parent_path()));
  }
  return journal.Close();
}

// Empty unless the journal is whole, and the file as long as it was then.
absl::StatusOr<std::vector<Record>> ReadRecords(const File& journal,
                                                int64_t file_size) {
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, journal.Stat());
  std::vector<Record> records;
  Header header{};
  TDICT_RETURN_IF_ERROR(journal.ReadPadded(0, RawBytes(&header, 1)));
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

absl::Status CheckCanJournal(const std::string& path) {
  TDICT_ASSIGN_OR_RETURN(const std::optional<File> left, OpenJournal(path));
  if (left) return absl::OkStatus();
  absl::Status created = CreateJournal(path, 0600).status();
  if (created.ok()) return RemoveFile(JournalPath(path));
  if (absl::IsResourceExhausted(created)) return created;
  return Precondition(
      "cannot write to ", Printable(path),
      " safely, because that takes a journal beside it: ", created.message());
}

absl::Status CommitSectors(const File& file, int64_t end,
                           const Sectors& sectors, bool sync) {
  std::vector<Record> records;
  for (const auto& [number, content] : sectors) {
    TDICT_ASSIGN_OR_RETURN(const Sector old, ReadSector(file, number));
    if (old != content) records.push_back({number, Crc(old), content});
  }
  if (records.empty()) return sync ? file.Sync() : absl::OkStatus();
  const Sector mark = UniqueSector();
  records.push_back({end / kSectorBytes, Crc(mark), mark});
  TDICT_RETURN_IF_ERROR(file.WriteAt(end, mark));
  // The sectors will refer to the data past the old end.
  if (sync) TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(WriteJournal(file, end + kSectorBytes, records, sync));
  return FinishCommit(file, sectors, sync);
}

absl::StatusOr<Sectors> ReadJournal(const File& file) {
  TDICT_ASSIGN_OR_RETURN(const std::optional<File> journal,
                         OpenJournal(file.path()));
  if (!journal) return Sectors();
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
  TDICT_ASSIGN_OR_RETURN(const std::optional<File> journal,
                         OpenJournal(file.path()));
  return journal ? RemoveFile(journal->path()) : absl::OkStatus();
}

}  // namespace tdict::internal::h5
