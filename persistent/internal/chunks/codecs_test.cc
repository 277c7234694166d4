#include "tdict/persistent/internal/chunks/codecs.h"

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

std::string FromHex(std::string_view hex) {
  std::string bytes;
  EXPECT_TRUE(absl::HexStringToBytes(hex, &bytes));
  return bytes;
}

absl::StatusOr<std::string> Decoded(std::vector<Codec> codecs,
                                    std::string_view stored, int64_t size,
                                    uint32_t skipped = 0) {
  const Chunking chunking = {{size}, 1, std::move(codecs), 2};
  ChunkDecoder decoder(chunking);
  TDICT_ASSIGN_OR_RETURN(const auto bytes,
                         decoder.Decode({BytesOf(stored), skipped}));
  return std::string(TextOf(bytes));
}

struct Sample {
  Codec codec;
  std::string stored;
  std::string text;
};

// From Python's zlib, and from h5py with hdf5plugin. That of LZF is two
// literals, and then four bytes from two back.
std::vector<Sample> Samples() {
  std::string text;
  for (int i = 0; i < 80; ++i) text += "ab";
  text += 'c';
  return {
      {Codec::kZlib, FromHex("789c4b4c4a0442000804024a"), "ababab"},
      {Codec::kLzf, "\1ab\x40\1", "ababab"},
      {Codec::kFletcher32, FromHex("61626162616263278775cf"), "abababc"},
      {Codec::kShuffle, "aaabbbc", "abababc"},
      {Codec::kZstd, FromHex("28b52ffd20a15500001861626301009b288705"), text},
      {Codec::kLz4,
       FromHex("00000000000000a1000000640000000c2f616202004a506261626162"
               "0000000c2f6162020023506162616263"),
       text},
      {Codec::kBlosc,
       FromHex("02012101a1000000a100000024000000140000000c0000002f616202"
               "0087506162616263"),
       text},
  };
}

TEST(ChunkDecoder, DecodesWhatOthersEncodedUnlessTheySkippedTheCodec) {
  for (const auto& [codec, stored, text] : Samples()) {
    EXPECT_EQ(Must(Decoded({codec}, stored, std::ssize(text))), text);
    EXPECT_EQ(Must(Decoded({codec}, text, std::ssize(text), 1)), text);
  }
}

TEST(ChunkDecoder, RefusesAChunkOfAnotherSizeOrOneThatIsCutShort) {
  for (const auto& [codec, stored, text] : Samples()) {
    const int64_t size = std::ssize(text);
    EXPECT_ERROR(kDataLoss, "shape needs", Decoded({codec}, stored, size + 1));
    EXPECT_ERROR(kDataLoss, "shape needs", Decoded({codec}, stored, size - 1));
    for (size_t kept = 0; kept < stored.size(); ++kept)
      EXPECT_ERROR(kDataLoss, "",
                   Decoded({codec}, stored.substr(0, kept), size));
  }
}

TEST(ChunkDecoder, RefusesAClaimOfMoreThanAChunk) {
  const std::vector<std::pair<Codec, std::string>> claims = {
      {Codec::kZstd, FromHex("28b52ffde00000000000010000")},
      {Codec::kLz4, FromHex("000001000000000000000064")},
      {Codec::kBlosc, FromHex("0201210100000070a100000024000000")},
  };
  for (const auto& [codec, stored] : claims)
    EXPECT_ERROR(kDataLoss, "claims to hold more",
                 Decoded({codec}, stored, 161));
  const Chunking chunking = {{161}, 1, {Codec::kZstd}};
  EXPECT_ERROR(kDataLoss, "claims to take",
               ChunkDecoder(chunking).Room(uint64_t{1} << 40));
}

TEST(ChunkDecoder, DamageGivesDataLossOrAChunkOfTheRightSize) {
  std::mt19937_64 random(TestSeed());
  for (const auto& [codec, stored, text] : Samples()) {
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = stored;
      damaged[random() % stored.size()] = static_cast<char>(random());
      const absl::StatusOr<std::string> result =
          Decoded({codec}, damaged, std::ssize(text));
      if (!result.ok()) {
        EXPECT_ERROR(kDataLoss, "", result);
      } else if (codec == Codec::kZlib || codec == Codec::kFletcher32) {
        EXPECT_EQ(*result, text);
      } else {
        EXPECT_EQ(result->size(), text.size());
      }
    }
  }
}

TEST(ChunkDecoder, TakesAChecksumThatWasShuffledWithTheData) {
  // As netCDF orders its filters.
  EXPECT_EQ(Must(Decoded({Codec::kFletcher32, Codec::kShuffle},
                         FromHex("61616163876262622775cf"), 7)),
            "abababc");
}

}  // namespace
}  // namespace tdict::internal
