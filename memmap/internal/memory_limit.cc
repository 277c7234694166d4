#include "tdict/memmap/internal/memory_limit.h"

#include <sys/sysinfo.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/cgroup.h"

namespace tdict::internal {

absl::Status CheckFitsInMemory(int64_t size) {
  // Reading the limits would slow small regions down, and no process runs in
  // less than this.
  constexpr int64_t kAlwaysFits = int64_t{8} << 20;
  struct sysinfo machine{};
  if (size <= kAlwaysFits || sysinfo(&machine) != 0) return absl::OkStatus();
  const int64_t ram = static_cast<int64_t>(machine.totalram) * machine.mem_unit;
  const int64_t swap =
      static_cast<int64_t>(machine.totalswap) * machine.mem_unit;
  const int64_t limit = CgroupMemoryLimit(ram, swap);
  if (size <= limit) return absl::OkStatus();
  return Exhausted(
      "cannot reserve ", size, " bytes of shared memory, which is more than ",
      limit == ram + swap
          ? "this machine has"
          : absl::StrCat(
                "the limit of ", limit,
                " bytes that this process's cgroup (its container) has"));
}

}  // namespace tdict::internal
