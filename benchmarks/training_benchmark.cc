// The replay buffer and the loader, on the vector transitions.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "benchmark/benchmark.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/sampling.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/struct_rows.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;
constexpr int64_t kBatch = 256;

// A buffer that has been round once, so that it has all its pages mapped.
struct FullBuffer {
  static absl::StatusOr<FullBuffer> Make(const ReplayBufferOptions& options = {
                                             .path = ScratchDirectory() /
                                                     "replay",
                                             .if_exists = IfExists::kReplace}) {
    TDICT_ASSIGN_OR_RETURN(fs::path source, Transitions(Observations::kVector));
    TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(source));
    TDICT_ASSIGN_OR_RETURN(TensorDict row, OwnRow(data, 0));
    TDICT_ASSIGN_OR_RETURN(
        ReplayBuffer buffer,
        ReplayBuffer::Create(data.batch_size()[0], row, options));
    TDICT_RETURN_IF_ERROR(buffer.Append(data));
    return FullBuffer{std::move(source), std::move(row), std::move(buffer)};
  }

  fs::path source;
  TensorDict row;  // The first of the source.
  ReplayBuffer buffer;
};

// A process that appends the same row as fast as it can, or at a given rate.
class Writer {
 public:
  Writer(const FullBuffer& full, std::optional<int64_t> rows_per_second)
      : pid_(fork()) {
    if (pid_ != 0) return;
    const absl::Time start = absl::Now();
    for (int64_t rows = 1; full.buffer.Append(full.row).ok(); ++rows) {
      if (rows_per_second && rows % 100 == 0)
        absl::SleepFor(start + absl::Seconds(rows) / *rows_per_second -
                       absl::Now());
    }
    _exit(1);
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

absl::StatusOr<Workload> SampleLive(std::optional<int64_t> rows_per_second) {
  TDICT_ASSIGN_OR_RETURN(const FullBuffer full, FullBuffer::Make());
  const auto writer = std::make_shared<Writer>(full, rows_per_second);
  const auto batch = std::make_shared<ReplayBatch>();
  return Workload{
      .run =
          [full, writer, batch, seed = uint64_t{0}]() mutable {
            TDICT_ASSIGN_OR_RETURN(*batch, full.buffer.Sample(kBatch, ++seed));
            return absl::OkStatus();
          },
      .check =
          [full, batch] {
            if (full.buffer.next_id() == full.buffer.capacity())
              absl::SleepFor(absl::Milliseconds(200));
            if (full.buffer.next_id() == full.buffer.capacity())
              return absl::InternalError("the writer is not running");
            std::vector<int64_t> rows = batch->ids;
            for (int64_t& row : rows)
              row = row < full.buffer.capacity() ? row : 0;
            return CheckRows(batch->rows, full.source, rows);
          },
  };
}

// What a sample costs without the buffer's checks, on the buffer's own files.
absl::StatusOr<Workload> GatherIdle() {
  TDICT_ASSIGN_OR_RETURN(const FullBuffer full, FullBuffer::Make());
  TDICT_ASSIGN_OR_RETURN(const TensorDict data,
                         OpenDirectory(ScratchDirectory() / "replay"));
  TDICT_RETURN_IF_ERROR(TouchAllRows(data));
  return Sampling(data, full.source);
}

absl::StatusOr<Workload> AppendRow() {
  TDICT_ASSIGN_OR_RETURN(const FullBuffer full, FullBuffer::Make());
  return Workload{
      .run = [full] { return full.buffer.Append(full.row); },
      .check =
          [full] {
            ReplayCursor cursor{.next_id = full.buffer.capacity()};
            TDICT_ASSIGN_OR_RETURN(const ReplayBatch batch,
                                   full.buffer.Read(cursor, 2));
            return CheckRows(batch.rows, full.source, {0});
          },
  };
}

// A learner's round: a sample with importance weights, and new priorities that
// are its errors to the power of 0.6.
absl::StatusOr<Workload> SampleAndUpdate() {
  TDICT_ASSIGN_OR_RETURN(const FullBuffer full,
                         FullBuffer::Make({.prioritized = true}));
  const auto update = [full](absl::Span<const int64_t> ids, uint64_t seed) {
    std::minstd_rand random(seed);
    std::vector<float> priorities(ids.size());
    for (float& priority : priorities)
      priority = std::pow(
          static_cast<float>(random()) / std::minstd_rand::max(), 0.6F);
    return full.buffer.UpdatePriorities(ids, priorities);
  };
  std::vector<int64_t> all(full.buffer.capacity());
  std::iota(all.begin(), all.end(), 0);
  TDICT_RETURN_IF_ERROR(update(all, 0));
  const auto batch = std::make_shared<ReplayBatch>();
  return Workload{
      .run =
          [full, batch, update, seed = uint64_t{0}]() mutable {
            TDICT_ASSIGN_OR_RETURN(
                *batch, full.buffer.Sample(kBatch, ++seed, {.beta = 0.4}));
            return update(batch->ids, seed);
          },
      .check =
          [full, batch] {
            return CheckRows(batch->rows, full.source, batch->ids);
          },
  };
}

// Times each call of `append` alone, so each time includes one reading of the
// clock. Sleeps so that one call starts in each `period`.
void TimeEach(benchmark::State& state, std::chrono::milliseconds period,
              absl::FunctionRef<absl::Status()> append) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> nanoseconds(state.max_iterations);
  Clock::time_point due = Clock::now();
  for (auto next = nanoseconds.begin(); state.KeepRunning(); ++next) {
    std::this_thread::sleep_until(due += period);
    const Clock::time_point start = Clock::now();
    Require(append());
    *next =
        std::chrono::duration<double, std::nano>(Clock::now() - start).count();
  }
  state.counters["first_ns"] = nanoseconds[0];
  std::ranges::sort(nanoseconds);
  state.counters["median_ns"] = nanoseconds[nanoseconds.size() / 2];
  state.counters["p99.9_ns"] = nanoseconds[nanoseconds.size() * 999 / 1000];
}

void AppendLatency(benchmark::State& state) {
  const FullBuffer full = Require(FullBuffer::Make());
  TimeEach(state, {}, [&] { return full.buffer.Append(full.row); });
}

// What a control loop logs at each of its ticks, which come at 1 kHz.
struct Tick {
  int64_t number;
  std::array<double, 12> positions;
  std::array<double, 12> speeds;
};
static_assert(sizeof(Tick) == 200);
constexpr int64_t kTicks = 20'000;

void PacedAppend(benchmark::State& state, bool real_time) {
  Tick tick{};
  const TensorDict row = Require(StructRows<Tick>{
      {"number", &Tick::number},
      {"positions", &Tick::positions},
      {"speeds", &Tick::speeds}}.Row(tick));
  ReplayBuffer buffer = Require(ReplayBuffer::Create(kTicks, row));
  if (real_time) buffer = Require(buffer.RealTimeWriter());
  TimeEach(state, std::chrono::milliseconds(1),
           [&] { return buffer.Append(row); });
}

void PacedMemcpy(benchmark::State& state) {
  Tick tick{};
  benchmark::DoNotOptimize(tick);
  std::vector<Tick> ring(kTicks, Tick{.number = 1});
  Tick* next = ring.data();
  TimeEach(state, std::chrono::milliseconds(1), [&] {
    benchmark::DoNotOptimize(std::memcpy(next++, &tick, sizeof(tick)));
    return absl::OkStatus();
  });
}

absl::StatusOr<Workload> LoadBatch() {
  TDICT_ASSIGN_OR_RETURN(const fs::path path,
                         Transitions(Observations::kVector));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
  TDICT_RETURN_IF_ERROR(TouchAllRows(data));
  TDICT_ASSIGN_OR_RETURN(Loader made,
                         Loader::Create(data, {.batch_size = kBatch}));
  const auto loader = std::make_shared<Loader>(std::move(made));
  const auto batch = std::make_shared<std::optional<LoaderBatch>>();
  return Workload{
      .run =
          [loader, batch] {
            for (batch->reset(); !batch->has_value();) {
              TDICT_ASSIGN_OR_RETURN(*batch, loader->Next());
            }
            return absl::OkStatus();
          },
      .check =
          [batch, path] {
            return CheckRows((*batch)->rows, path, (*batch)->positions);
          },
  };
}

void RegisterAll() {
  Register("replay_sample", [] { return SampleLive(std::nullopt); });
  Register("replay_sample_100khz", [] { return SampleLive(100'000); });
  Register("replay_plain_gather", GatherIdle);
  Register("replay_append", AppendRow);
  Register("replay_prioritized", SampleAndUpdate);
  Register("loader", LoadBatch);
  benchmark::RegisterBenchmark("replay_append_latency", AppendLatency)
      ->Iterations(2'000'000);
  benchmark::RegisterBenchmark("paced_real_time_append", PacedAppend, true)
      ->Iterations(kTicks);
  benchmark::RegisterBenchmark("paced_append", PacedAppend, false)
      ->Iterations(kTicks);
  benchmark::RegisterBenchmark("paced_memcpy", PacedMemcpy)->Iterations(kTicks);
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
