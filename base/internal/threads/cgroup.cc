#include "tdict/base/internal/threads/cgroup.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace tdict::internal {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// Empty if the file cannot be read.
std::string ReadText(const std::string& path) {
  std::string text;
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return text;
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = read(fd, buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), size);
  close(fd);
  return text;
}

// The number after the first `label` in `text`. For no limit, the kernel writes
// "max" or -1.
int64_t NumberIn(std::string_view text, std::string_view label = "") {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return kUnlimited;
  text.remove_prefix(at + label.size());
  int64_t number = 0;
  return absl::SimpleAtoi(text.substr(0, text.find_first_of(" \n")), &number) &&
                 number >= 0
             ? number
             : kUnlimited;
}

// The directories of the groups that can limit this process's use of
// `controller`: its own, and the ancestors that it can see.
std::vector<std::string> Groups(std::string_view controller,
                                std::string_view root) {
  std::vector<std::string> groups;
  const std::string lines = ReadText(absl::StrCat(root, "/proc/self/cgroup"));
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    // "ID:CONTROLLERS:PATH", where v2 lists no controllers.
    const std::vector<std::string_view> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::string top = absl::StrCat(root, "/sys/fs/cgroup");
    if (!fields[1].empty()) {
      if (!absl::StrContains(absl::StrCat(",", fields[1], ","),
                             absl::StrCat(",", controller, ",")))
        continue;
      absl::StrAppend(&top, "/", controller);
    }
    std::string_view path = fields[2] == "/" ? "" : fields[2];
    // Outside its cgroup namespace, a process sees none of its groups.
    if (path == "/.." || path.starts_with("/../")) continue;
    // A container without a cgroup namespace has its own group mounted as the
    // top, while the path still starts at the host's.
    while (!path.empty() && access(absl::StrCat(top, path).c_str(), F_OK) != 0)
      path.remove_prefix(std::min(path.find('/', 1), path.size()));
    for (; path.starts_with('/'); path = path.substr(0, path.rfind('/')))
      groups.push_back(absl::StrCat(top, path));
    groups.push_back(std::move(top));
  }
  return groups;
}

}  // namespace

int64_t CgroupMemoryLimit(int64_t ram, int64_t swap, std::string_view root) {
  // Version 2 limits swap by itself, and version 1 together with memory.
  int64_t both = kUnlimited;
  for (const std::string& group : Groups("memory", root)) {
    const auto limit = [&](std::string_view file) {
      return NumberIn(ReadText(absl::StrCat(group, "/memory.", file)));
    };
    // In version 1, this also tells of the ancestors that a container hides.
    const std::string stat = ReadText(group + "/memory.stat");
    ram = std::min({ram, limit("max"), limit("limit_in_bytes"),
                    NumberIn(stat, "hierarchical_memory_limit ")});
    swap = std::min(swap, limit("swap.max"));
    both = std::min({both, limit("memsw.limit_in_bytes"),
                     NumberIn(stat, "hierarchical_memsw_limit ")});
  }
  return std::min(ram + swap, both);
}

int CgroupCpuLimit(int cpus, std::string_view root) {
  for (const std::string& group : Groups("cpu", root)) {
    std::string text = ReadText(group + "/cpu.max");  // "QUOTA PERIOD"
    if (text.empty()) {
      text = absl::StrCat(ReadText(group + "/cpu.cfs_quota_us"), " ",
                          ReadText(group + "/cpu.cfs_period_us"));
    }
    const int64_t quota = NumberIn(text);
    const int64_t period = NumberIn(text, " ");
    if (quota == kUnlimited || period == kUnlimited || period == 0) continue;
    cpus = static_cast<int>(
        std::min<int64_t>(cpus, std::max<int64_t>(quota - 1, 0) / period + 1));
  }
  return cpus;
}

}  // namespace tdict::internal
