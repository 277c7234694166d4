// Runs each job at two sizes, one ten times the other, and prints how its time
// and heap grow, and the size of its files. Every run is a process with 256
// descriptors and five minutes. With a WORD, only the jobs that have it run.
//
//   tools/bazel run //benchmarks:scale [-- WORD]

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/scale_jobs.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

// The memory of a process that is no part of a file.
double HeapMebibytes(pid_t pid) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:") status >> kibibytes;
  }
  return kibibytes / 1024;
}

double FileMebibytes(const fs::path& directory) {
  uintmax_t bytes = 0;
  std::error_code missing;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(directory, missing)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return static_cast<double>(bytes) / (1 << 20);
}

struct Cost {
  double seconds = 0;
  double heap = 0;
  double files = 0;
};

std::optional<Cost> Measure(const Job& job, int64_t size) {
  const fs::path directory = ScratchDirectory() / "job";
  const absl::Time start = absl::Now();
  const pid_t pid = fork();
  if (pid == 0) {
    const rlimit descriptors = {256, 256};
    setrlimit(RLIMIT_NOFILE, &descriptors);
    alarm(300);
    const absl::Status status = job.run(size, directory);
    if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.ToString());
    _exit(status.ok() ? 0 : 1);
  }
  Cost cost;
  int status = -1;
  while (pid > 0 && waitpid(pid, &status, WNOHANG) == 0) {
    cost.heap = std::max(cost.heap, HeapMebibytes(pid));
    absl::SleepFor(absl::Milliseconds(1));
  }
  cost.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  cost.files = FileMebibytes(directory);
  fs::remove_all(directory);
  return status == 0 ? std::optional(cost) : std::nullopt;
}

int Run(std::string_view word) {
  int failures = 0;
  absl::PrintF("%-44s %9s %7s %9s %7s %9s\n", "job", "seconds", "growth",
               "heap MiB", "growth", "files MiB");
  for (const Job& job : ScaleJobs()) {
    if (!absl::StrContains(job.name, word)) continue;
    const std::optional<Cost> small = Measure(job, job.size / 10);
    const std::optional<Cost> large = Measure(job, job.size);
    absl::PrintF("%7d %-36s ", job.size, job.name);
    if (small && large) {
      absl::PrintF("%9.2f %6.1fx %9.1f %6.1fx %9.1f\n", large->seconds,
                   large->seconds / small->seconds, large->heap,
                   large->heap / small->heap, large->files);
    } else {
      absl::PrintF("FAILED\n");
      ++failures;
    }
    std::fflush(stdout);
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  return tdict::benchmarks::Run(argc > 1 ? argv[1] : "");
}
