
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "libdeflate.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kUtf8Names = 1 << 11;
constexpr uint16_t kPaddingField = 0x6474;
// 1 January 1980, so that equal data gives equal files.
constexpr uint32_t kFixedTime = 0x00210000;
constexpr int64_t kLocalExtraSize = 4 + 20;

// Members are deflated in groups that take about this much heap, twice. A
// larger member goes through a file.
constexpr int64_t kDeflateGroupBytes = int64_t{32} << 20;

template <typename... Fields>
void Append(std::string& bytes, Fields... fields) {
  (AppendLittleEndian(bytes, fields), ...);
}

int64_t HeaderEnd(int64_t header_offset, std::string_view name) {
  return header_offset + zip::kLocalHeaderSize + std::ssize(name) +
         kLocalExtraSize;
}

// libdeflate needs all its input and output at once. Beyond a size, that room
// is an unnamed file beside the target, which the kernel can page out.
absl::StatusOr<Storage> Scratch(int64_t size, const File& target) {
  if (size <= 2 * kDeflateGroupBytes) return Storage::Empty(size);
  const absl::StatusOr<File> file =
      File::CreateUnnamed(std::filesystem::path(target.path()).parent_path());
  if (!file.ok()) return Storage::Empty(size);
  TDICT_RETURN_IF_ERROR(file->Reserve(size));
  const absl::StatusOr<Storage> mapped =
      LoadFile(*file, {}, size, {.access = Access::kReadWrite});
  return mapped.ok() ? mapped : Storage::Empty(size);
}

struct Deflated {
  Storage buffer;
  int64_t size = 0;
  uint32_t crc32 = 0;
};

absl::StatusOr<Deflated> Compress(const Storage& input, const Storage& output) {
  constexpr int kLevel = 6;
  const std::unique_ptr<libdeflate_compressor,
                        decltype(&libdeflate_free_compressor)>
      deflater(libdeflate_alloc_compressor(kLevel), libdeflate_free_compressor);
  if (deflater == nullptr) return Exhausted("there is no memory to deflate");
  const absl::Span<const std::byte> plain = input.bytes();
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> packed,
                         output.MutableBytes());
  return Deflated{.buffer = output,
                  .size = static_cast<int64_t>(libdeflate_deflate_compress(
                      deflater.get(), plain.data(), plain.size(), packed.data(),
                      packed.size())),
                  .crc32 = libdeflate_crc32(0, plain.data(), plain.size())};
}

// libdeflate cannot be stopped. So it runs on a thread that owns all it uses,
// and a cancelled save leaves that thread to finish alone.
absl::StatusOr<Deflated> CompressUnlessCancelled(const Storage& input,
                                                 const Storage& output,
                                                 Meter& meter) {
  struct Job {
    absl::StatusOr<Deflated> result;
    absl::Notification done;
  };
  const auto job = std::make_shared<Job>();
  const absl::Status started = Thread::StartDetached([job, input, output] {
    job->result = Compress(input, output);
    job->done.Notify();
  });
  if (!started.ok()) return Compress(input, output);
  while (true) {
    TDICT_RETURN_IF_ERROR(meter.Repeat());
    if (job->done.WaitForNotificationWithTimeout(absl::Milliseconds(50)))
      return std::move(job->result);
  }
}

absl::StatusOr<Deflated> Deflate(Blob& blob, const File& target, bool checksums,
                                 Meter& meter) {
  TDICT_ASSIGN_OR_RETURN(const Storage input, Scratch(blob.size, target));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> plain,
                         input.MutableBytes());
  TDICT_RETURN_IF_ERROR(StreamBlobs(
      {&blob, 1}, checksums, meter, [&](absl::Span<const Chunk> chunks) {
        for (const Chunk& chunk : chunks)
          std::copy(chunk.bytes.begin(), chunk.bytes.end(),
                    plain.begin() + chunk.offset);
        return absl::OkStatus();
      }));
  TDICT_ASSIGN_OR_RETURN(
      const Storage output,
      Scratch(static_cast<int64_t>(
                  libdeflate_deflate_compress_bound(nullptr, plain.size())),
              target));
  return blob.size > kDeflateGroupBytes
             ? CompressUnlessCancelled(input, output, meter)
             : Compress(input, output);
}

}  // namespace

absl::Status ZipWriter::Add(absl::Span<const std::string> names,
                            absl::Span<Blob> blobs, Compression compression) {
  if (compression == Compression::kZstd)
    return Invalid(
        "a zip file can be deflated, but only HDF5 and Zarr take zstd");
  for (const std::string& name : names) {
    if (name.size() > std::numeric_limits<uint16_t>::max())
      return Invalid(Quote(name), " is too long for a name in a zip file");
  }
  return compression == Compression::kNone ? AddStored(names, blobs)
                                           : AddDeflated(names, blobs);
}

absl::Status ZipWriter::AddStored(absl::Span<const std::string> names,
                                  absl::Span<Blob> blobs) {
  std::vector<int64_t> headers;
  for (size_t i = 0; i < blobs.size(); ++i) {
    headers.push_back(end_);
    blobs[i].offset = RoundUp(HeaderEnd(end_, names[i]), kLeafAlignment);
    end_ = blobs[i].offset + blobs[i].size;
  }
  TDICT_RETURN_IF_ERROR(file_.Resize(end_));
  TDICT_RETURN_IF_ERROR(WriteBlobs(file_, blobs, options_.checksums, meter_));
  // libdeflate cannot join the CRC-32s of chunks, so each member is read back
  // in order.
  std::vector<uint32_t> crcs(blobs.size());
  TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(blobs), [&](int64_t i) {
    std::vector<std::byte> buffer(std::min(blobs[i].size, int64_t{256} << 10));
    for (int64_t done = 0; done < blobs[i].size; done += std::ssize(buffer)) {
      const absl::Span<std::byte> part =
          absl::MakeSpan(buffer).subspan(0, blobs[i].size - done);
      TDICT_RETURN_IF_ERROR(file_.ReadAt(blobs[i].offset + done, part));
      crcs[i] = libdeflate_crc32(crcs[i], part.data(), part.size());
      if (done > 0 && done % kDeflateGroupBytes == 0)
        TDICT_RETURN_IF_ERROR(meter_.Repeat());
    }
    return absl::OkStatus();
  }));
  for (size_t i = 0; i < blobs.size(); ++i) {
    TDICT_RETURN_IF_ERROR(
        WriteHeader({names[i], kUtf8Names, zip::kStored, crcs[i], blobs[i].size,
                     blobs[i].size, blobs[i].offset},
                    headers[i]));
  }
  return absl::OkStatus();
}

absl::Status ZipWriter::AddDeflated(absl::Span<const std::string> names,
                                    absl::Span<Blob> blobs) {
  while (!blobs.empty()) {
    size_t count = 1;
    for (int64_t bytes = blobs[0].size;
         count < blobs.size() &&
         (bytes += blobs[count].size + kLeafAlignment) <= kDeflateGroupBytes;)
      ++count;
    std::vector<Deflated> group(count);
    TDICT_RETURN_IF_ERROR(ParallelTry(std::ssize(group), [&](int64_t i) {
      TDICT_ASSIGN_OR_RETURN(
          group[i], Deflate(blobs[i], file_, options_.checksums, meter_));
      return absl::OkStatus();
    }));
    for (size_t i = 0; i < count; ++i) {
      const int64_t offset = HeaderEnd(end_, names[i]);
      TDICT_RETURN_IF_ERROR(
          WriteHeader({names[i], kUtf8Names, zip::kDeflated, group[i].crc32,
                       blobs[i].size, group[i].size, offset},
                      end_));
      TDICT_RETURN_IF_ERROR(
          file_.WriteAt(offset, group[i].buffer.bytes().first(group[i].size)));
      end_ = offset + group[i].size;
    }
    names.remove_prefix(count);
    blobs.remove_prefix(count);
  }
  return absl::OkStatus();
}

// Every header is zip64, as Python's are, so that one layout serves all sizes.
absl::Status ZipWriter::WriteHeader(const ZipReader::Member& member,
                                    int64_t header_offset) {
  const auto padding = static_cast<uint16_t>(
      member.offset - HeaderEnd(header_offset, member.name));
  std::string common;
  Append(common, kZip64Version, member.flags, member.method, kFixedTime,
         member.crc32, zip::kInZip64, zip::kInZip64,
         static_cast<uint16_t>(member.name.size()));

  constexpr uint16_t kFromUnix = 3 << 8 | kZip64Version;
  constexpr uint32_t kRegularFile = 0100644U << 16;
  directory_ += zip::kDirectoryHeader;
  Append(directory_, kFromUnix);
  directory_ += common;
  Append(directory_, uint16_t{28}, uint16_t{0}, uint16_t{0}, uint16_t{0},
         kRegularFile, zip::kInZip64);
  directory_ += member.name;
  Append(directory_, zip::kZip64Field, uint16_t{24}, member.size,
         member.stored_size, header_offset);
  ++count_;

  std::string header = absl::StrCat(zip::kLocalHeader, common);
  Append(header, static_cast<uint16_t>(kLocalExtraSize + padding));
  header += member.name;
  Append(header, zip::kZip64Field, uint16_t{16}, member.size,
         member.stored_size, kPaddingField, padding);
  header.append(padding, '\0');
  return file_.WriteAt(header_offset, BytesOf(header));
}

absl::Status ZipWriter::Finish(std::string_view note) {
  const int64_t directory_offset = end_ + std::ssize(note);
  std::string tail = absl::StrCat(note, directory_);
  tail += zip::kEnd64;
  Append(tail, int64_t{44}, kZip64Version, kZip64Version, uint32_t{0},
         uint32_t{0}, count_, count_, int64_t{std::ssize(directory_)},
         directory_offset);
  tail += zip::kEnd64Locator;
  Append(tail, uint32_t{0}, directory_offset + std::ssize(directory_),
         uint32_t{1});
  const auto count = static_cast<uint16_t>(std::min<int64_t>(count_, 0xffff));
  const auto capped = [](int64_t number) {
    return static_cast<uint32_t>(std::min<int64_t>(number, zip::kInZip64));
  };
  const std::string comment =
      note.empty() ? ""
                   : absl::StrCat(zip::kNotePrefix, end_, " ", note.size(), " ",
                                  Crc32c(BytesOf(note)));
  tail += zip::kEnd;
  Append(tail, uint16_t{0}, uint16_t{0}, count, count,
         capped(std::ssize(directory_)), capped(directory_offset),
         static_cast<uint16_t>(comment.size()));
  return file_.WriteAt(end_, BytesOf(tail + comment));
}

}  // namespace tdict::internal
