// The jobs that //benchmarks:scale runs at two sizes.

#ifndef TDICT_BENCHMARKS_SCALE_JOBS_H_
#define TDICT_BENCHMARKS_SCALE_JOBS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace tdict::benchmarks {

struct Job {
  std::string name;
  int64_t size;  // The larger of the two.
  // Keeps its files in `directory`, which does not exist yet.
  std::function<absl::Status(int64_t size,
                             const std::filesystem::path& directory)>
      run;
};

std::vector<Job> ScaleJobs();

}  // namespace tdict::benchmarks

#endif  // TDICT_BENCHMARKS_SCALE_JOBS_H_
