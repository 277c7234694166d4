// The limits that control groups put on this process, as in a container.
//
// Each function takes the tightest limit of the process's group and its
// ancestors, under cgroup v2 or v1 mounted at /sys/fs/cgroup. A file that is
// missing or malformed sets no limit. Each call reads the files again. Tests
// pass a `root` that holds made-up proc/ and sys/ directories.

#ifndef TDICT_BASE_INTERNAL_THREADS_CGROUP_H_
#define TDICT_BASE_INTERNAL_THREADS_CGROUP_H_

#include <cstdint>
#include <string_view>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// The bytes of memory and swap together that the process may use, on a machine
// with `ram` and `swap` bytes.
int64_t CgroupMemoryLimit(int64_t ram, int64_t swap,
                          std::string_view root = "");

// How many of `cpus` the process's CPU quota can keep busy, rounded up.
int CgroupCpuLimit(int cpus, std::string_view root = "");

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_THREADS_CGROUP_H_
