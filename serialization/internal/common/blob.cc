#include "tdict/serialization/internal/common/blob.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal {
namespace {

// Enough small chunks to spread the cost of a system call, and few enough to
// share among threads.
constexpr size_t kChunksPerTask = 128;

// A piece of a blob.
struct BlobPiece {
  size_t blob;
  const Array* array;
  Piece piece;
  int64_t offset;  // Within the blob.
  int64_t size;
  absl::crc32c_t crc{0};
};

// All the pieces of `blobs`, in the order in which they are best read.
absl::StatusOr<std::vector<BlobPiece>> CutBlobs(absl::Span<const Blob> blobs) {
  std::vector<const Array*> arrays;
  std::vector<std::pair<size_t, int64_t>> places;
  for (size_t blob = 0; blob < blobs.size(); ++blob) {
    for (int64_t offset = 0; const Array& array : blobs[blob].parts) {
      arrays.push_back(&array);
      places.emplace_back(blob, std::exchange(offset, offset + array.nbytes()));
    }
  }
  std::vector<BlobPiece> pieces;
  TDICT_RETURN_IF_ERROR(
      ForEachPiece(arrays, kChunkBytes, [&](size_t i, Piece piece) {
        const int64_t element = ElementSize(arrays[i]->dtype());
        pieces.push_back({places[i].first, arrays[i], piece,
                          places[i].second + piece.first * element,
                          piece.count * element});
        return absl::OkStatus();
      }));
  return pieces;
}

absl::Status StreamPieces(
    absl::Span<BlobPiece> pieces, bool checksums, Meter& meter,
    absl::FunctionRef<absl::Status(absl::Span<const Chunk>)> sink) {
  std::vector<Chunk> chunks;
  std::vector<Tensor> staged;
  int64_t total = 0;
  for (BlobPiece& piece : pieces) {
    const Tensor* tensor = piece.array->tensor();
    if (tensor == nullptr || tensor->nbytes() != piece.size ||
        !tensor->is_contiguous()) {
      TDICT_ASSIGN_OR_RETURN(const Tensor read, piece.array->Read(piece.piece));
      TDICT_ASSIGN_OR_RETURN(staged.emplace_back(), read.Contiguous());
      tensor = &staged.back();
    }
    chunks.push_back({piece.blob, piece.offset, BytesOf(*tensor)});
    total += piece.size;
    if (checksums) piece.crc = absl::ComputeCrc32c(TextOf(chunks.back().bytes));
  }
  TDICT_RETURN_IF_ERROR(sink(chunks));
  return meter.Advance(total);
}

}  // namespace

absl::StatusOr<Blob> Blob::OfText(std::string_view text) {
  TDICT_ASSIGN_OR_RETURN(Storage copy, Storage::CopyOf(BytesOf(text)));
  TDICT_ASSIGN_OR_RETURN(
      Tensor bytes,
      Tensor::FromStorage(std::move(copy), DType::kUInt8, {std::ssize(text)}));
  return Blob(Array(std::move(bytes)));
}

void Blob::Add(Array array) {
  size += array.nbytes();
  parts.push_back(std::move(array));
}

int64_t TotalSize(absl::Span<const Blob> blobs) {
  int64_t total = 0;
  for (const Blob& blob : blobs) total += blob.size;
  return total;
}

absl::Status StreamBlobs(
    absl::Span<Blob> blobs, bool checksums, Meter& meter,
    absl::FunctionRef<absl::Status(absl::Span<const Chunk>)> sink,
    Delivery delivery) {
  TDICT_ASSIGN_OR_RETURN(std::vector<BlobPiece> pieces, CutBlobs(blobs));
  std::vector<size_t> starts;
  int64_t task_bytes = kChunkBytes;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (task_bytes >= kChunkBytes / 2 || i - starts.back() == kChunksPerTask) {
      starts.push_back(i);
      task_bytes = 0;
    }
    task_bytes += pieces[i].size;
  }
  const int64_t tasks = std::ssize(starts);
  starts.push_back(pieces.size());

  const auto run = [&](int64_t task) {
    return StreamPieces(absl::MakeSpan(pieces).subspan(
                            starts[task], starts[task + 1] - starts[task]),
                        checksums, meter, sink);
  };
  if (delivery == Delivery::kInOrder) {
    for (int64_t task = 0; task < tasks; ++task)
      TDICT_RETURN_IF_ERROR(run(task));
  } else {
    // Writes to one file take turns, so threads start far apart, likely in
    // different files.
    const int64_t lanes = std::clamp<int64_t>(tasks, 1, ThreadLimit());
    const int64_t lane_length = CeilDiv(tasks, lanes);
    TDICT_RETURN_IF_ERROR(ParallelTry(lanes * lane_length, [&](int64_t i) {
      const int64_t task = i % lanes * lane_length + i / lanes;
      return task < tasks ? run(task) : absl::OkStatus();
    }));
  }

  const auto place = [](const BlobPiece& piece) {
    return std::pair(piece.blob, piece.offset);
  };
  if (!std::ranges::is_sorted(pieces, {}, place))
    std::ranges::sort(pieces, {}, place);
  for (size_t i = 0; checksums && i < pieces.size(); ++i) {
    uint32_t& crc = blobs[pieces[i].blob].crc32c;
    const bool first = i == 0 || pieces[i - 1].blob != pieces[i].blob;
    crc = static_cast<uint32_t>(first ? pieces[i].crc
                                      : absl::ConcatCrc32c(absl::crc32c_t{crc},
                                                           pieces[i].crc,
                                                           pieces[i].size));
  }
  return absl::OkStatus();
}

absl::Status WriteBlobs(const File& file, absl::Span<Blob> blobs,
                        bool checksums, Meter& meter) {
  return StreamBlobs(
      blobs, checksums, meter, [&](absl::Span<const Chunk> chunks) {
        static constexpr std::array<std::byte, kLeafAlignment> kZeros{};
        std::vector<iovec> run;
        int64_t start = 0;
        int64_t end = 0;
        // The blob that only padding separates from `end`, if any.
        std::optional<size_t> next_blob;
        for (const Chunk& chunk : chunks) {
          const int64_t offset = blobs[chunk.blob].offset + chunk.offset;
          const bool padded = chunk.blob == next_blob && chunk.offset == 0 &&
                              offset - end <= kLeafAlignment;
          if (run.empty() || (offset != end && !padded)) {
            TDICT_RETURN_IF_ERROR(file.WriteAt(start, absl::MakeSpan(run)));
            run.clear();
            start = end = offset;
          }
          if (offset > end)
            run.push_back({const_cast<std::byte*>(kZeros.data()),
                           static_cast<size_t>(offset - end)});
          run.push_back(
              {const_cast<std::byte*>(chunk.bytes.data()), chunk.bytes.size()});
          end = offset + std::ssize(chunk.bytes);
          const Blob& blob = blobs[chunk.blob];
          next_blob = end == blob.offset + blob.size
                          ? std::optional(chunk.blob + 1)
                          : std::nullopt;
        }
        return file.WriteAt(start, absl::MakeSpan(run));
      });
}

}  // namespace tdict::internal
