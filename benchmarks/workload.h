// Runs a piece of work under Google Benchmark, after checking its result once.

#ifndef TDICT_BENCHMARKS_WORKLOAD_H_
#define TDICT_BENCHMARKS_WORKLOAD_H_

#include <functional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tdict::benchmarks {

// Ends the program with an error.
[[noreturn]] void Fail(const absl::Status& error);

// Ends the program unless `status` is OK.
inline void Require(const absl::Status& status) {
  if (!status.ok()) Fail(status);
}

// The value of `result`. Ends the program if there is none.
template <typename T>
T Require(absl::StatusOr<T>&& result) {
  Require(result.status());
  return *std::move(result);
}

struct Workload {
  // The timed part.
  std::function<absl::Status()> run;
  // Looks at what the first run did.
  std::function<absl::Status()> check;
  // If set, undoes each run, outside the timed part.
  std::function<void()> reset;
};

// `prepare` is called only if the workload is selected. What it makes is
// dropped before the next workload is prepared.
void Register(const std::string& id,
              std::function<absl::StatusOr<Workload>()> prepare);

// Runs what the command line selects, and returns the exit code.
int RunWorkloads(int argc, char** argv);

}  // namespace tdict::benchmarks

#endif  // TDICT_BENCHMARKS_WORKLOAD_H_
