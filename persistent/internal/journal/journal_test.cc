#include "tdict/persistent/internal/journal/journal.h"

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/internal/journal/journaled_file.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict::internal::h5 {
namespace {

using std::string_view_literals::operator""sv;

// One sector for each letter, filled with it.
std::string SectorsOf(std::string_view letters) {
  std::string bytes;
  for (const char letter : letters) bytes.append(kSectorBytes, letter);
  return bytes;
}

std::string LittleEndian(uint64_t number, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

uint32_t Crc(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

// The journal of a commit from "ab" to "AB", whose unique sector is "m".
std::string JournalBytes() {
  std::string records;
  for (size_t i = 0; i < 3; ++i) {
    records += LittleEndian(i, 8) +
               LittleEndian(Crc(SectorsOf("abm"sv.substr(i, 1))), 8) +
               SectorsOf("ABm"sv.substr(i, 1));
  }
  return "TDICTJ01" + LittleEndian(3 * kSectorBytes, 8) + LittleEndian(3, 4) +
         LittleEndian(Crc(records), 4) + records;
}

class Journal : public ::testing::Test {
 protected:
  File Leave(std::string_view letters, std::string_view journal) const {
    WriteBytes(directory_ / "data", SectorsOf(letters));
    WriteBytes(directory_ / "data-journal", journal);
    return Must(File::Open(directory_ / "data", O_RDWR));
  }

  TempDir directory_;
};

TEST_F(Journal, FinishesACommitWhicheverSectorsReachedTheDisk) {
  for (const char* letters : {"abm", "Abm", "aBm", "ABm"}) {
    const File file = Leave(letters, JournalBytes());
    ASSERT_OK(FinishCommit(file, Must(ReadJournal(file)), false));
    EXPECT_EQ(ReadBytes(file.path()), SectorsOf("ABm")) << letters;
    EXPECT_EQ(directory_.List(), std::vector<std::string>{"data"});
  }
}

TEST_F(Journal, DoesNotApplyToOtherContent) {
  for (const char* letters : {"abx", "Axm", "ab"}) {
    EXPECT_TRUE(Must(ReadJournal(Leave(letters, JournalBytes()))).empty())
        << letters;
  }
}

TEST_F(Journal, IsIgnoredIfTornOrDamaged) {
  std::string bytes = JournalBytes();
  EXPECT_TRUE(Must(ReadJournal(Leave("abm", bytes.substr(0, 1024)))).empty());
  bytes[100] ^= 1;
  EXPECT_TRUE(Must(ReadJournal(Leave("abm", bytes))).empty());
}

TEST_F(Journal, OverwritesReachTheDiskOnlyAtCommit) {
  const auto path = directory_ / "data";
  WriteBytes(path, SectorsOf("ab"));
  const auto file = Must(JournaledFile::Open(
      Must(File::Open(path, O_RDWR)), {.writable = true, .sync = false}));
  file->Write(kSectorBytes, BytesOf(SectorsOf("B")));
  EXPECT_EQ(ReadBytes(path), SectorsOf("ab"));
  ASSERT_OK(file->Commit());
  EXPECT_EQ(ReadBytes(path), SectorsOf("aB"));
}

}  // namespace
}  // namespace tdict::internal::h5
