#include "tdict/memmap/handler.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

struct stat StatOf(const Handler& handler) {
  struct stat info{};
  EXPECT_EQ(fstat(handler.fd(), &info), 0);
  return info;
}

class HandlerTest : public ::testing::Test {
 protected:
  void TearDown() override { internal::SetFaultHook(nullptr); }
};

TEST_F(HandlerTest, IsZeroedReservedAndNameless) {
  const Handler handler = Must(Handler::Create(kMiB));
  EXPECT_EQ(handler.size(), kMiB);
  EXPECT_GE(StatOf(handler).st_blocks * 512, kMiB);
  EXPECT_EQ(StatOf(handler).st_nlink, 0U);
  char last = 'x';
  ASSERT_EQ(pread(handler.fd(), &last, 1, kMiB - 1), 1);
  EXPECT_EQ(last, 0);
}

TEST_F(HandlerTest, SparseOneTakesNoSpace) {
  EXPECT_EQ(StatOf(Must(Handler::Create(kMiB << 20, true))).st_blocks, 0);
}

TEST_F(HandlerTest, CannotBeResized) {
  const Handler handler = Must(Handler::Create(4096));
  EXPECT_TRUE(handler.is_sealed());
  EXPECT_EQ(ftruncate(handler.fd(), 1), -1);
  EXPECT_EQ(ftruncate(handler.fd(), kMiB), -1);
}

TEST_F(HandlerTest, DoesNotNeedRoomInDevShm) {
  const Handler handler = Must(Handler::Create(1));
  EXPECT_THAT(std::filesystem::read_symlink("/proc/self/fd/" +
                                            std::to_string(handler.fd()))
                  .string(),
              ::testing::StartsWith("/memfd:"));
}

TEST_F(HandlerTest, CopiesShareOneDescriptorThatTheLastOneCloses) {
  const int before = CountDescriptors();
  {
    const std::vector<Handler> copies(10, Must(Handler::Create(0)));
    EXPECT_EQ(CountDescriptors(), before + 1);
    EXPECT_EQ(fcntl(copies[9].fd(), F_GETFD), FD_CLOEXEC);
  }
  EXPECT_EQ(CountDescriptors(), before);
}

TEST_F(HandlerTest, AdoptedDescriptorIsClosedWithItsHandler) {
  const Handler first = Must(Handler::Create(100));
  const int before = CountDescriptors();
  {
    const Handler second = Must(Handler::Adopt(dup(first.fd())));
    EXPECT_EQ(second.size(), 100);
    EXPECT_TRUE(second.is_sealed());
    EXPECT_EQ(fcntl(second.fd(), F_GETFD), FD_CLOEXEC);
  }
  EXPECT_EQ(CountDescriptors(), before);
}

TEST_F(HandlerTest, RefusedDescriptorIsClosedToo) {
  const TempDir directory;
  const int before = CountDescriptors();
  EXPECT_ERROR(kInvalidArgument, "not shared memory",
               Handler::Adopt(open(directory.path().c_str(), O_RDONLY)));
  EXPECT_ERROR(kFailedPrecondition, "-1", Handler::Adopt(-1));
  EXPECT_EQ(CountDescriptors(), before);
}

TEST_F(HandlerTest, RefusesSizesThatNoMachineHas) {
  EXPECT_ERROR(kInvalidArgument, "-1", Handler::Create(-1));
  EXPECT_ERROR(kResourceExhausted, "1152921504606846976",
               Handler::Create(int64_t{1} << 60));
}

TEST_F(HandlerTest, IsFreedWhenItsOnlyOwnerIsKilled) {
  const internal::Fd events(inotify_init());
  EXPECT_EQ(RunInChild([&] {
              const Handler handler = Must(Handler::Create(kMiB));
              const std::string name =
                  "/proc/self/fd/" + std::to_string(handler.fd());
              ASSERT_GE(
                  inotify_add_watch(events.get(), name.c_str(), IN_DELETE_SELF),
                  0);
              raise(SIGKILL);
            }),
            -SIGKILL);
  pollfd freed{.fd = events.get(), .events = POLLIN};
  EXPECT_EQ(poll(&freed, 1, /*timeout=*/60'000), 1);
}

TEST_F(HandlerTest, FailureToReserveLeaksNothing) {
  const int before = CountDescriptors();
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "reserve" ? ENOSPC : 0;
  });
  EXPECT_ERROR(kResourceExhausted, "4096", Handler::Create(4096));
  EXPECT_EQ(CountDescriptors(), before);
}

TEST_F(HandlerTest, WithoutMemfdItIsAnUnlinkedFile) {
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "memfd_create" ? ENOSYS : 0;
  });
  const Handler handler = Must(Handler::Create(4096));
  EXPECT_EQ(handler.size(), 4096);
  EXPECT_FALSE(handler.is_sealed());
  EXPECT_EQ(StatOf(handler).st_nlink, 0U);
}

TEST_F(HandlerTest, WithoutMemfdOrRoomInDevShmItUsesTheTemporaryDirectory) {
  const TempDir directory;
  EXPECT_EQ(RunInChild([&] {
              setenv("TMPDIR", directory.path().c_str(), 1);
              internal::SetFaultHook([](std::string_view operation) {
                static int creations = 0;
                if (operation == "memfd_create") return ENOSYS;
                return operation == "create a file in" && creations++ == 0
                           ? ENOSPC
                           : 0;
              });
              const Handler handler = Must(Handler::Create(4096));
              EXPECT_EQ(std::filesystem::read_symlink(
                            "/proc/self/fd/" + std::to_string(handler.fd()))
                            .parent_path(),
                        directory.path());
              // Nothing has a name, so nothing outlives even this end.
              if (!HasFailure()) raise(SIGKILL);
            }),
            -SIGKILL);
  EXPECT_THAT(directory.List(), ::testing::IsEmpty());
}

}  // namespace

}  // namespace tdict
