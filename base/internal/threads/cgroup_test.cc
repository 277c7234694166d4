#include "tdict/base/internal/threads/cgroup.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "tdict/testing/process.h"

namespace tdict::internal {
namespace {

namespace fs = std::filesystem;

// A machine with 8 CPUs, 9,000 bytes of memory and 500 of swap.
class CgroupTest : public ::testing::Test {
 protected:
  void JoinGroups(std::string_view lines) const {
    fs::create_directories(root_ / "proc/self");
    WriteBytes(root_ / "proc/self/cgroup", lines);
  }
  void Put(const fs::path& file, const std::string& text) const {
    const fs::path path = root_ / "sys/fs/cgroup" / file;
    fs::create_directories(path.parent_path());
    WriteBytes(path, text + "\n");
  }
  int64_t Memory() const {
    return CgroupMemoryLimit(9000, 500, root_.path().native());
  }
  int Cpus() const { return CgroupCpuLimit(8, root_.path().native()); }

 private:
  TempDir root_;
};

TEST_F(CgroupTest, MissingOrMalformedFilesSetNoLimit) {
  EXPECT_EQ(Memory(), 9500);
  EXPECT_EQ(Cpus(), 8);
  JoinGroups("nonsense\n\n1:cpu:no/slash\n0::/\n");
  for (const char* text : {"", "max", "max 100", "-1 100", "1e3", "x 0",
                           "99999999999999999999 100"}) {
    Put("memory.max", text);
    Put("cpu.max", text);
    EXPECT_EQ(Memory(), 9500) << text;
    EXPECT_EQ(Cpus(), 8) << text;
  }
  for (const char* text : {"100", "100 0", "900 100"}) {
    Put("cpu.max", text);
    EXPECT_EQ(Cpus(), 8) << text;
  }
}

TEST_F(CgroupTest, Version2TakesTheTightestOfEachLimitAlongTheAncestors) {
  JoinGroups("0::/pods/pod:1/app\n");
  Put("pods/pod:1/app/memory.max", "3000");
  Put("pods/pod:1/memory.max", "max");
  Put("pods/memory.max", "2000");
  Put("pods/other/memory.max", "1");
  EXPECT_EQ(Memory(), 2500);
  Put("pods/pod:1/app/memory.swap.max", "100");
  EXPECT_EQ(Memory(), 2100);

  Put("pods/pod:1/app/cpu.max", "400000 100000");
  EXPECT_EQ(Cpus(), 4);
  Put("pods/cpu.max", "125000 50000");
  EXPECT_EQ(Cpus(), 3);
}

TEST_F(CgroupTest, Version1LimitsMemoryAndSwapTogether) {
  JoinGroups("5:cpuset:/other\n4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/\n");
  Put("memory/a/b/memory.limit_in_bytes", "9223372036854771712");
  Put("memory/a/memory.limit_in_bytes", "2000");
  EXPECT_EQ(Memory(), 2500);
  Put("memory/a/memory.memsw.limit_in_bytes", "2200");
  EXPECT_EQ(Memory(), 2200);

  for (const fs::path group : {"cpu/c/d", "cpu/c", "cpu/other"})
    Put(group / "cpu.cfs_period_us", "100000");
  Put("cpu/c/d/cpu.cfs_quota_us", "-1");
  Put("cpu/c/cpu.cfs_quota_us", "200000");
  Put("cpu/other/cpu.cfs_quota_us", "1000");
  EXPECT_EQ(Cpus(), 2);
}

TEST_F(CgroupTest, InACgroupNamespaceTheTopIsTheContainersGroup) {
  Put("memory.max", "1000");
  Put("memory.swap.max", "0");
  Put("cpu.max", "1000 100000");
  JoinGroups("0::/\n");
  EXPECT_EQ(Memory(), 1000);
  EXPECT_EQ(Cpus(), 1);
  JoinGroups("0::/../outside\n");
  EXPECT_EQ(Memory(), 9500);
}

TEST_F(CgroupTest, WithoutACgroupNamespaceTheHostsPartOfThePathIsSkipped) {
  JoinGroups("4:memory:/docker/abc/job\n");
  Put("memory/memory.limit_in_bytes", "3000");
  EXPECT_EQ(Memory(), 3500);
  Put("memory/job/memory.limit_in_bytes", "2000");
  EXPECT_EQ(Memory(), 2500);
}

TEST_F(CgroupTest, Version1TellsOfAncestorsThatAreHidden) {
  JoinGroups("4:memory:/task/container\n");
  Put("memory/memory.stat", "cache 5\nhierarchical_memory_limit 1000");
  EXPECT_EQ(Memory(), 1500);
  Put("memory/memory.stat", "hierarchical_memsw_limit 1200\ntotal_cache 5");
  EXPECT_EQ(Memory(), 1200);
}

}  // namespace
}  // namespace tdict::internal
