#include "tdict/persistent/internal/zarr/array_writer.h"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/persistent/internal/chunks/compression.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::zarr {
namespace {

// A sample decodes a chunk for each of its rows, so chunks are small. A larger
// row still gets one to itself, up to the second size.
constexpr int64_t kChunkTarget = int64_t{16} << 10;
constexpr int64_t kLargestRow = int64_t{4} << 20;
constexpr int64_t kShardTarget = int64_t{64} << 20;
constexpr int kLevel = 1;

Value Extension(const char* name, Value::Object settings) {
  Value::Object extension = {{"name", name}};
  if (!settings.empty())
    extension.emplace_back("configuration", std::move(settings));
  return extension;
}

void AppendCrc32c(std::string& bytes) {
  AppendLittleEndian(bytes, static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

}  // namespace

ArrayWriter::ArrayWriter(const File& root, std::string folder, DType dtype,
                         Shape shape, const SaveOptions& options)
    : root_(root),
      options_(options),
      folder_(std::move(folder)),
      format_{.dtype = dtype,
              .shape = std::move(shape),
              .has_prefix = true,
              .separator = '/'} {
  Shape chunk = format_.shape;
  std::ranges::replace(chunk, 0, 1);
  run_bytes_ = Product(chunk) * ElementSize(dtype);
  format_.file_shape = chunk;
  if (!chunk.empty()) {
    for (; run_bytes_ / chunk[dim_] > kLargestRow; ++dim_)
      run_bytes_ /= std::exchange(chunk[dim_], 1);
    const int64_t rows = chunk[dim_];
    const int64_t row_bytes = run_bytes_ / rows;
    chunk[dim_] = std::clamp<int64_t>(kChunkTarget / row_bytes, 1, rows);
    chunks_per_run_ = CeilDiv(rows, chunk[dim_]);
    chunks_per_shard_ =
        std::min(kShardTarget / (chunk[dim_] * row_bytes), chunks_per_run_);
    format_.file_shape = WithSize(chunk, static_cast<int>(dim_),
                                  chunk[dim_] * chunks_per_shard_);
  }
  format_.chunking = {.shape = std::move(chunk),
                      .item_size = ElementSize(dtype)};
}

Value::Object ArrayWriter::Metadata() const {
  const Value bytes = Extension("bytes", {{"endian", "little"}});
  const Value crc32c = Extension("crc32c", {});
  Value::List codecs(1, bytes);
  if (IsBuiltIn(Codec::kZstd))
    codecs.push_back(
        Extension("zstd", {{"level", kLevel}, {"checksum", true}}));
  if (options_.checksums) codecs.push_back(crc32c);
  if (chunks_per_shard_ > 1)
    codecs = Value::List(
        1, Extension("sharding_indexed",
                     {{"chunk_shape", ListOf(format_.chunking.shape)},
                      {"codecs", codecs},
                      {"index_codecs", Value::List{bytes, crc32c}},
                      {"index_location", "end"}}));
  const DType dtype = format_.dtype;
  return {{"zarr_format", 3},
          {"node_type", "array"},
          {"shape", ListOf(format_.shape)},
          {"data_type", DTypeName(dtype)},
          {"chunk_grid",
           Extension("regular", {{"chunk_shape", ListOf(format_.file_shape)}})},
          {"chunk_key_encoding", Extension("default", {{"separator", "/"}})},
          {"fill_value", dtype == DType::kBool ? Value(false)
                         : IsComplex(dtype)    ? Value(Value::List{0.0, 0.0})
                                               : Value(0)},
          {"codecs", std::move(codecs)}};
}

absl::Status ArrayWriter::Add(absl::Span<const std::byte> bytes) {
  pending_ += TextOf(bytes);
  const int64_t whole = format_.chunking.bytes();
  std::vector<std::string_view> complete;
  std::string_view rest = pending_;
  for (int64_t number = chunks_done_;; ++number) {
    const int64_t size =
        std::min(whole, run_bytes_ - number % chunks_per_run_ * whole);
    if (size > std::ssize(rest)) break;
    complete.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  std::vector<std::string> encoded(complete.size());
  ParallelFor(std::ssize(complete),
              [&](int64_t i) { encoded[i] = Encode(complete[i]); });
  // Many arrays may be unfinished at once, so each keeps little memory.
  std::string(rest).swap(pending_);
  return Store(encoded);
}

// Empty if there is no memory to compress.
std::string ArrayWriter::Encode(std::string_view elements) const {
  // The last chunk of a run is padded.
  std::string chunk(elements);
  chunk.resize(format_.chunking.bytes());
  if (IsBuiltIn(Codec::kZstd)) {
    std::string packed(chunk.size() + chunk.size() / 128 + 512, '\0');
    packed.resize(CompressZstd(
        BytesOf(chunk),
        {reinterpret_cast<std::byte*>(packed.data()), packed.size()}, kLevel));
    chunk = std::move(packed);
  }
  if (options_.checksums && !chunk.empty()) AppendCrc32c(chunk);
  return chunk;
}

absl::Status ArrayWriter::Store(absl::Span<const std::string> chunks) {
  std::string bytes;
  for (const std::string& chunk : chunks) {
    if (chunk.empty()) return Exhausted("there is no memory to compress");
    AppendLittleEndian(index_, file_size_ + std::ssize(bytes));
    AppendLittleEndian(index_, std::ssize(chunk));
    bytes += chunk;
    const int64_t in_run = chunks_done_ % chunks_per_run_;
    const bool ends_file =
        in_run + 1 == chunks_per_run_ || (in_run + 1) % chunks_per_shard_ == 0;
    if (ends_file && chunks_per_shard_ > 1) {
      // The chunks past the end of the array are marked as missing.
      index_.resize(chunks_per_shard_ * 2 * sizeof(int64_t), '\xff');
      AppendCrc32c(index_);
      bytes += index_;
    }
    if (ends_file || &chunk == &chunks.back())
      TDICT_RETURN_IF_ERROR(AppendToFile(in_run / chunks_per_shard_,
                                         std::exchange(bytes, {}), ends_file));
    ++chunks_done_;
  }
  return absl::OkStatus();
}

absl::Status ArrayWriter::AppendToFile(int64_t shard, std::string_view bytes,
                                       bool is_last) {
  Shape coordinates(format_.shape.size(), 0);
  if (!coordinates.empty()) coordinates[dim_] = shard;
  int64_t run = chunks_done_ / chunks_per_run_;
  for (size_t d = dim_; d-- > 0; run /= format_.shape[d])
    coordinates[d] = run % format_.shape[d];
  const std::string name = folder_ + format_.FileName(coordinates);
  for (size_t end = name.find('/', folder_.size());
       file_size_ == 0 && end != std::string::npos;
       end = name.find('/', end + 1)) {
    if (!root_.Has(name.substr(0, end)))
      TDICT_RETURN_IF_ERROR(root_.MakeDirectoryAt(name.substr(0, end)));
  }
  TDICT_ASSIGN_OR_RETURN(File file, root_.OpenAt(name, O_WRONLY | O_CREAT));
  TDICT_RETURN_IF_ERROR(file.WriteAt(file_size_, BytesOf(bytes)));
  // Starting the disk now leaves the syncs little to wait for.
  if (options_.sync) file.StartSync();
  file_size_ = is_last ? 0 : file_size_ + std::ssize(bytes);
  if (is_last) index_ = std::string();
  return file.Close();
}

}  // namespace tdict::internal::zarr
