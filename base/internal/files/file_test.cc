// This program has its own versions of some system calls, which do the least
// that a kernel may.

#include "tdict/base/internal/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace {

int statx_error = 0;

int Fail(int error) {
  errno = error;
  return -1;
}

bool IsInterrupted() {
  static int calls = 0;
  return ++calls % 2 == 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
ssize_t pread(int fd, void* data, size_t size, off_t offset) {
  if (IsInterrupted()) return Fail(EINTR);
  return syscall(SYS_pread64, fd, data, std::min<size_t>(size, 2), offset);
}

ssize_t pwritev(int fd, const iovec* pieces, int count, off_t offset) {
  if (IsInterrupted()) return Fail(EINTR);
  std::string bytes;
  for (const iovec& piece : absl::MakeSpan(pieces, count))
    bytes.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
  return pwrite(fd, bytes.data(), std::min<size_t>(bytes.size(), 3), offset);
}

// A timer always fires before this much is done.
int fallocate(int fd, int mode, off_t offset, off_t size) {
  if (size > 100'000) return Fail(EINTR);
  return static_cast<int>(syscall(SYS_fallocate, fd, mode, offset, size));
}

int statx(int directory, const char* name, int flags, unsigned mask,
          struct statx* found) noexcept {
  if (statx_error != 0) return Fail(statx_error);
  if (IsInterrupted()) return Fail(EINTR);
  return static_cast<int>(
      syscall(SYS_statx, directory, name, flags, mask, found));
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace tdict::internal {
namespace {

class FileTest : public ::testing::Test {
 protected:
  void TearDown() override { statx_error = 0; }

  const TempDir directory_;
  const std::string path_ = directory_ / "file";
  File file_ = Must(File::Open(path_, O_RDWR | O_CREAT));
};

TEST_F(FileTest, ShortAndInterruptedTransfersAreFinished) {
  std::string text = "abcdefghij";
  std::array<iovec, 4> pieces = {
      {{&text[8], 2}, {text.data(), 0}, {text.data(), 7}, {&text[7], 1}}};
  ASSERT_OK(file_.WriteAt(0, absl::MakeSpan(pieces)));
  EXPECT_EQ(ReadBytes(path_), "ijabcdefgh");
  std::string read(7, ' ');
  const absl::Span<std::byte> bytes(reinterpret_cast<std::byte*>(read.data()),
                                    read.size());
  ASSERT_OK(file_.ReadAt(3, bytes));
  EXPECT_EQ(read, "bcdefgh");
  EXPECT_ERROR(kDataLoss, "ends at byte 10", file_.ReadAt(4, bytes));
}

TEST_F(FileTest, ReservingFinishesThoughATimerKeepsInterruptingIt) {
  constexpr int64_t kSize = 1'000'003;
  ASSERT_OK(file_.Reserve(kSize));
  struct stat info{};
  ASSERT_EQ(fstat(file_.fd(), &info), 0);
  EXPECT_EQ(info.st_size, kSize);
  EXPECT_GE(info.st_blocks * 512, kSize);
}

TEST_F(FileTest, IsDescribedWhereASandboxForbidsStatx) {
  WriteBytes(path_, "abc");
  const FileId id = Must(file_.Stat()).id;
  statx_error = EPERM;
  for (const FileInfo& info : {Must(file_.Stat()), Must(Stat(path_))}) {
    EXPECT_EQ(info.id, id);
    EXPECT_EQ(info.size, 3);
    EXPECT_TRUE(info.is_regular());
  }
  EXPECT_ERROR(kNotFound, "absent", Stat(directory_ / "absent"));
}

TEST_F(FileTest, OpeningWaitsForALeaseToBeGivenUp) {
  sigset_t notice;
  sigemptyset(&notice);
  sigaddset(&notice, SIGIO);
  ASSERT_EQ(sigprocmask(SIG_BLOCK, &notice, nullptr), 0);
  if (fcntl(file_.fd(), F_SETLEASE, F_WRLCK) != 0)
    GTEST_SKIP() << "this file system has no leases";
  Child reader([&] { EXPECT_OK(File::Open(path_, O_RDONLY)); });
  ASSERT_EQ(sigwaitinfo(&notice, nullptr), SIGIO);
  ASSERT_EQ(fcntl(file_.fd(), F_SETLEASE, F_UNLCK), 0);
  EXPECT_EQ(reader.Wait(), 0);
}

TEST_F(FileTest, OpeningAFifoDoesNotWaitForAWriter) {
  const std::string fifo = directory_ / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  EXPECT_FALSE(Must(Must(File::Open(fifo, O_RDONLY)).Stat()).is_regular());
}

}  // namespace

}  // namespace tdict::internal
