// The limits of a container, which made-up files over /sys/fs/cgroup stand for.

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/memmap/handler.h"
#include "tdict/tensor/threads.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMemory = int64_t{32} << 20;

// Runs `body` in a child that seems to have kMemory bytes and half a CPU.
void RunInContainer(absl::FunctionRef<void()> body) {
  constexpr int kCannotMount = 77;
  const int exit_code = RunInChild([&] {
    const std::string user = absl::StrCat("0 ", getuid(), " 1");
    const std::string group = absl::StrCat("0 ", getgid(), " 1");
    if (unshare(CLONE_NEWNS) != 0) {
      if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(kCannotMount);
      std::ofstream("/proc/self/setgroups") << "deny";
      std::ofstream("/proc/self/uid_map") << user;
      std::ofstream("/proc/self/gid_map") << group;
    }
    const fs::path top = "/sys/fs/cgroup";
    if (!fs::exists("/proc/self/cgroup") ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", top.c_str(), "tmpfs", 0, "size=1m") != 0)
      _exit(kCannotMount);
    // The kernel says which version the process is in, so both are there.
    WriteBytes(top / "memory.max", absl::StrCat(kMemory, "\n"));
    WriteBytes(top / "memory.swap.max", "0\n");
    WriteBytes(top / "cpu.max", "50000 100000\n");
    fs::create_directory(top / "memory");
    WriteBytes(top / "memory/memory.memsw.limit_in_bytes",
               absl::StrCat(kMemory, "\n"));
    fs::create_directory(top / "cpu");
    WriteBytes(top / "cpu/cpu.cfs_quota_us", "50000\n");
    WriteBytes(top / "cpu/cpu.cfs_period_us", "100000\n");
    body();
  });
  if (exit_code == kCannotMount)
    GTEST_SKIP() << "this system allows no private mounts";
  EXPECT_EQ(exit_code, 0);
}

TEST(ContainerTest, SharedMemoryBeyondItsLimitIsRefusedUnlessSparse) {
  RunInContainer([] {
    EXPECT_ERROR(kResourceExhausted, absl::StrCat("limit of ", kMemory),
                 Handler::Create(kMemory + 1));
    EXPECT_OK(Handler::Create(kMemory / 2));
    EXPECT_OK(Handler::Create(kMemory + 1, /*sparse=*/true));
  });
}

TEST(ContainerTest, ItsCpuQuotaBoundsTheDefaultNumberOfThreads) {
  RunInContainer([] {
    unsetenv("TDICT_MAX_THREADS");
    EXPECT_EQ(MaxThreads(), 1);
  });
}

TEST(ContainerTest, ANumberOfThreadsThatIsAskedForOutranksItsCpuQuota) {
  RunInContainer([] {
    setenv("TDICT_MAX_THREADS", "3", 1);
    EXPECT_EQ(MaxThreads(), 3);
  });
}

}  // namespace
}  // namespace tdict
