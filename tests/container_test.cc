// The limits of a container, which made-up files over /sys/fs/cgroup stand for.

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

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
  const fs::path top = "/sys/fs/cgroup";
  if (!fs::exists("/proc/self/cgroup")) GTEST_SKIP() << "there are no cgroups";
  WithTmpfs(top, "1m", [&] {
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
