#include "tdict/serialization/internal/zip/zip.h"

#include <fcntl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict::internal {
namespace {

using std::string_view_literals::operator""sv;
using Numbers = std::vector<int64_t>;

// From Python's zipfile: "s" stores "123456789", and "d" deflates 40 of "a".
// Each "PK" starts a record.
constexpr std::string_view kFile =
    "PK\3\4\24\0\0\0\0\0\0\0!\0&9\364\313\11\0\0\0\11\0\0\0\1\0\0\0s123456789"
    "PK\3\4\24\0\0\0\10\0\0\0!\0%\212[\311\6\0\0\0(\0\0\0\1\0\0\0dKL$\16\0\0"
    "PK\1\2\24\3\24\0\0\0\0\0\0\0!\0&"
    "9\364\313\11\0\0\0\11\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\200\1\0\0\0\0s"
    "PK\1\2\24\3\24\0\0\0\10\0\0\0!\0%\212[\311\6\0\0\0("
    "\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\200\1(\0\0\0d"
    "PK\5\6\0\0\0\0\2\0\2\0^\0\0\0M\0\0\0\0\0"sv;

absl::StatusOr<ZipReader> Parse(std::string_view bytes,
                                const OpenOptions& options = {}) {
  return ZipReader::Parse(Must(Storage::CopyOf(BytesOf(bytes))), options);
}

TEST(Zip, ReadsStoredAndDeflatedMembersOfAnotherWriter) {
  ZipReader zip = Must(Parse(kFile));
  ASSERT_EQ(zip.members().size(), 2U);
  EXPECT_EQ(zip.Front(zip.members()[0], 4), "1234");
  EXPECT_TRUE(Must(zip.IsIntact(zip.members()[0])));
  EXPECT_EQ(Ints(Must(zip.Read(zip.members()[1]))), Numbers(40, 'a'));
}

TEST(Zip, InflatesNoMoreThanItsLimit) {
  absl::StatusOr<ZipReader> zip = Parse(kFile, {.max_inflated_bytes = 39});
  EXPECT_FALSE(zip.ok() && zip->Read(zip->members().at(1)).ok());
}

TEST(Zip, RefusesAFileThatIsCutShortAnywhere) {
  for (size_t size = 0; size < kFile.size(); ++size) {
    EXPECT_FALSE(Parse(kFile.substr(0, size)).ok()) << size;
  }
}

TEST(Zip, WritesAnAlignedMemberWithTheStandardCrcAndANote) {
  const TempDir directory;
  const File file = Must(File::Open(directory / "x.zip", O_RDWR | O_CREAT));
  const SaveOptions options;
  Meter meter(nullptr, 0);
  ZipWriter writer(file, options, meter);
  std::array blobs = {Must(Blob::OfText("123456789"))};
  ASSERT_OK(writer.Add({"s"}, absl::MakeSpan(blobs), Compression::kNone));
  ASSERT_OK(writer.Finish("note"));
  const std::string bytes = ReadBytes(file.path());
  EXPECT_EQ(bytes.substr(14, 4), "\x26\x39\xf4\xcb");  // CRC-32's check value.
  EXPECT_EQ(bytes.find("123456789") % 64, 0U);
  const ZipReader zip = Must(Parse(bytes));
  EXPECT_EQ(Must(zip.Note()), "note");
}

}  // namespace
}  // namespace tdict::internal
