#include "tdict/benchmarks/workload.h"

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmark/benchmark.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
namespace {

// Google Benchmark calls a function once for each repetition, and more while
// it settles on a count of iterations, so the prepared workload is kept here.
struct Current {
  std::string id;
  absl::StatusOr<Workload> workload;
  bool any_failed = false;
};

Current& TheCurrent() {
  static auto* const current = new Current;
  return *current;
}

absl::StatusOr<Workload> Checked(absl::StatusOr<Workload> workload) {
  TDICT_RETURN_IF_ERROR(workload.status());
  TDICT_RETURN_IF_ERROR(workload->run());
  TDICT_RETURN_IF_ERROR(workload->check());
  if (workload->reset) workload->reset();
  return workload;
}

absl::Status Measure(const absl::StatusOr<Workload>& workload,
                     benchmark::State& state) {
  TDICT_RETURN_IF_ERROR(workload.status());
  while (state.KeepRunning()) {
    TDICT_RETURN_IF_ERROR(workload->run());
    if (workload->reset) {
      state.PauseTiming();
      workload->reset();
      state.ResumeTiming();
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Fail(const absl::Status& error) {
  std::cerr << error << '\n';
  std::_Exit(1);
}

void Register(const std::string& id,
              std::function<absl::StatusOr<Workload>()> prepare) {
  const auto repeat = [id,
                       prepare = std::move(prepare)](benchmark::State& state) {
    Current& current = TheCurrent();
    if (current.id != id) {
      current.id = id;
      current.workload = Workload();
      current.workload = Checked(prepare());
    }
    if (const absl::Status status = Measure(current.workload, state);
        !status.ok()) {
      current.any_failed = true;
      state.SkipWithError(status.ToString());
    }
  };
  benchmark::RegisterBenchmark(id, repeat)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

int RunWorkloads(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const size_t selected = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  TheCurrent().workload = Workload();
  return selected == 0 || TheCurrent().any_failed ? 1 : 0;
}

}  // namespace tdict::benchmarks
