#include "tdict/persistent/internal/chunks/codecs.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Input = absl::Span<const std::byte>;

// Room for the headers and checksums that codecs add.
constexpr int64_t kSlack = 4096;

// The compiler turns loops of this fixed length into vector instructions.
constexpr size_t kLanes = 16;

// Returns how many of the `count` items it did.
template <size_t kSize>
size_t UnshuffleBlocks(const std::byte* planes, size_t count,
                       std::byte* items) {
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    std::array<std::array<std::byte, kLanes>, kSize> in;
    std::array<std::byte, kLanes * kSize> out;
    for (size_t byte = 0; byte < kSize; ++byte)
      std::memcpy(&in[byte], planes + byte * count + done, kLanes);
    for (size_t i = 0; i < kLanes; ++i) {
#pragma GCC unroll 8
      for (size_t byte = 0; byte < kSize; ++byte)
        out[i * kSize + byte] = in[byte][i];
    }
    std::memcpy(items + done * kSize, &out, sizeof(out));
  }
  return done;
}

// Bytes after the last whole item stay where they are.
void Unshuffle(Input planes, size_t size, std::byte* items) {
  const size_t count = planes.size() / size;
  size_t done = 0;
  if (size == 2) done = UnshuffleBlocks<2>(planes.data(), count, items);
  if (size == 4) done = UnshuffleBlocks<4>(planes.data(), count, items);
  if (size == 8) done = UnshuffleBlocks<8>(planes.data(), count, items);
  for (size_t byte = 0; byte < size && done < count; ++byte) {
    for (size_t i = done; i < count; ++i)
      items[i * size + byte] = planes[byte * count + i];
  }
  std::ranges::copy(planes.subspan(count * size), items + count * size);
}

// Over big-endian words, of which the last is padded with a zero. The low half
// is their sum, and the high half the sum of those sums, both modulo 65535. A
// multiple of 65535 other than zero counts as 65535.
uint32_t Fletcher32(Input bytes) {
  constexpr size_t kWords = 256;
  const auto fold = [](uint64_t sum) {
    return sum == 0 ? 0 : (sum - 1) % 65535 + 1;
  };
  uint64_t low = 0;
  uint64_t high = 0;
  for (size_t at = 0; at < bytes.size(); at += 2 * kWords) {
    const Input block = bytes.subspan(at, 2 * kWords);
    // Zeros in front change neither sum, and give the loop a fixed length.
    const size_t words = (block.size() + 1) / 2;
    std::array<uint8_t, 2 * kWords> padded{};
    std::memcpy(&padded[2 * (kWords - words)], block.data(), block.size());
    uint32_t sum = 0;
    uint32_t weighted = 0;
    for (uint32_t i = 0; i < kWords; ++i) {
      const uint32_t word =
          padded[2 * size_t{i}] << 8 | padded[2 * size_t{i} + 1];
      sum += word;
      weighted += word * (uint32_t{kWords} - i);
    }
    high = fold(high + low * words + weighted);
    low = fold(low + sum);
  }
  return static_cast<uint32_t>(high << 16 | low);
}

absl::StatusOr<Input> WithoutFletcher32(Input bytes) {
  uint32_t stored = 0;
  if (bytes.size() >= sizeof(stored)) {
    std::memcpy(&stored, bytes.last(sizeof(stored)).data(), sizeof(stored));
    bytes.remove_suffix(sizeof(stored));
    const uint32_t sum = Fletcher32(bytes);
    // Before 1.6.3, HDF5 took the words as little-endian.
    if (stored == sum ||
        stored == ((sum & 0x00ff00ff) << 8 | (sum >> 8 & 0x00ff00ff)))
      return bytes;
  }
  return DataLoss("it does not match its Fletcher-32 checksum");
}

}  // namespace

absl::StatusOr<Input> WithoutCrc32c(Input bytes) {
  if (bytes.size() >= sizeof(uint32_t)) {
    const Input data = bytes.first(bytes.size() - sizeof(uint32_t));
    if (LoadLittleEndian<uint32_t>(TextOf(bytes), data.size()) ==
        static_cast<uint32_t>(absl::ComputeCrc32c(TextOf(data))))
      return data;
  }
  return DataLoss("it does not match its CRC-32C");
}

absl::StatusOr<absl::Span<std::byte>> ChunkDecoder::NextBuffer(int64_t size) {
  std::swap(buffers_[0], buffers_[1]);
  if (buffers_[0].size() < size) {
    TDICT_ASSIGN_OR_RETURN(buffers_[0], Storage::Empty(std::max(
                                            size, chunking_.bytes() + kSlack)));
  }
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         buffers_[0].MutableBytes());
  return bytes.first(size);
}

absl::StatusOr<absl::Span<std::byte>> ChunkDecoder::Room(uint64_t size) {
  if (std::cmp_greater(size, 2 * chunking_.bytes() + kSlack))
    return DataLoss("it claims to take ", size, " bytes, but holds only ",
                    chunking_.bytes());
  return NextBuffer(static_cast<int64_t>(size));
}

absl::StatusOr<Input> ChunkDecoder::Decode(StoredChunk stored) {
  Input bytes = stored.bytes;
  for (size_t i = chunking_.codecs.size(); i-- > 0;) {
    if ((stored.skipped >> i & 1) != 0) continue;
    TDICT_ASSIGN_OR_RETURN(bytes, Undo(chunking_.codecs[i], bytes));
  }
  if (std::ssize(bytes) == chunking_.bytes()) return bytes;
  return DataLoss("it holds ", bytes.size(), " bytes, but its shape needs ",
                  chunking_.bytes());
}

absl::StatusOr<Input> ChunkDecoder::Undo(Codec codec, Input bytes) {
  if (codec == Codec::kFletcher32) return WithoutFletcher32(bytes);
  if (codec == Codec::kCrc32c) return WithoutCrc32c(bytes);
  if (codec == Codec::kBigEndian) {
    // Decode() refuses any other size.
    if (std::ssize(bytes) != chunking_.bytes()) return bytes;
    TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> words,
                           NextBuffer(std::ssize(bytes)));
    std::ranges::copy(bytes, words.begin());
    SwapBytes(words, chunking_.word_size);
    return words;
  }
  if (codec == Codec::kShuffle) {
    if (chunking_.shuffled_size == 1 || bytes.empty()) return bytes;
    TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> items,
                           NextBuffer(std::ssize(bytes)));
    Unshuffle(bytes, chunking_.shuffled_size, items.data());
    return items;
  }
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> plain,
                         NextBuffer(chunking_.bytes() + kSlack));
  const absl::StatusOr<size_t> size = decompressor_.Run(codec, bytes, plain);
  if (size.ok()) return plain.first(*size);
  return absl::IsOutOfRange(size.status()) ? DataLoss(size.status().message())
                                           : size.status();
}

}  // namespace tdict::internal
