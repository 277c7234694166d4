// What it costs to put data in the hands of other processes.
//
//   Hand    a dict to each reader, which reads its last element, drops it and
//           replies; by where the data lies, its size, and the number of
//           readers
//   Map     bytes to floats on two workers; map_peer.py is the same in Python
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/map.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::benchmarks {
namespace {

constexpr uint8_t kLastElement = 42;

Tensor LastOf(const TensorDict& dict) {
  const Entry leaf = Require(dict.Get("leaf7"));
  const auto* nested = leaf.As<NestedTensor>();
  return Require(
      (nested != nullptr ? nested->values() : *leaf.As<Tensor>()).Index({-1}));
}

// A forked process that answers each dict with its last element.
class Reader {
 public:
  explicit Reader(const ChannelOptions& options)
      : Reader(Require(Channel::Pair(options))) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    channel_.Shutdown();
    waitpid(pid_, nullptr, 0);
  }

  void Send(const TensorDict& dict) const { Require(channel_.Send(dict)); }

  void AwaitReply() const {
    if (*Require(channel_.ReceiveTensor()).data() != std::byte{kLastElement}) {
      Require(absl::InternalError("the reader saw another value"));
    }
  }

 private:
  explicit Reader(std::pair<Channel, Channel> ends)
      : channel_(std::move(ends.first)), pid_(fork()) {
    if (pid_ < 0) Require(absl::ErrnoToStatus(errno, "fork"));
    if (pid_ > 0) return;
    channel_.Close();
    while (Answer(ends.second).ok()) {
    }
    std::_Exit(0);
  }

  static absl::Status Answer(const Channel& channel) {
    Tensor element;
    {
      TDICT_ASSIGN_OR_RETURN(const TensorDict dict, channel.ReceiveDict());
      TDICT_ASSIGN_OR_RETURN(element, LastOf(dict).Clone());
    }
    return channel.Send(element);
  }

  Channel channel_;
  pid_t pid_;
};

enum class Where : uint8_t {
  kHandlers,      // One for each leaf.
  kFiles,         // One for each leaf.
  kConsolidated,  // One handler for all.
  kJagged,        // Likewise, with 64 components in each leaf.
  kHeap,          // The bytes are sent.
};

Entry MakeLeaf(Where where, int64_t size, const std::filesystem::path& path) {
  if (where == Where::kHandlers)
    return Require(MemmapZeros(DType::kUInt8, {size}));
  if (where == Where::kFiles)
    return Require(MemmapZeros(DType::kUInt8, {size}, {.path = path}));
  const Tensor values = Require(Tensor::Full(DType::kUInt8, {size}, 1));
  if (where != Where::kJagged) return values;
  constexpr int64_t kComponents = 64;
  std::vector<int64_t> offsets(kComponents + 1);
  for (int64_t i = 0; i <= kComponents; ++i)
    offsets[i] = size * i * i / (kComponents * kComponents);
  return Require(NestedTensor::Jagged(
      values, Require(Tensor::FromValues<int64_t>(offsets)), 0));
}

// Eight leaves of `bytes` in all.
TensorDict MakeDict(Where where, int64_t bytes,
                    const std::filesystem::path& directory = {}) {
  TensorDict dict;
  for (int i = 0; i < 8; ++i) {
    const std::string name = absl::StrCat("leaf", i);
    Require(dict.Set(name, MakeLeaf(where, bytes / 8, directory / name)));
  }
  Require(LastOf(dict).Fill(kLastElement));
  return where == Where::kConsolidated || where == Where::kJagged
             ? Require(Share(dict))
             : dict;
}

void Hand(benchmark::State& state, Where where) {
  // They start first and retain nothing, so that each message is mapped anew.
  std::deque<Reader> readers;
  while (std::ssize(readers) < state.range(1))
    readers.emplace_back(ChannelOptions{.retained_bytes = 0});
  const std::filesystem::path directory = ScratchDirectory() / "leaves";
  std::filesystem::create_directory(directory);
  const TensorDict dict = MakeDict(where, state.range(0), directory);
  while (state.KeepRunning()) {
    for (const Reader& reader : readers) reader.Send(dict);
    for (const Reader& reader : readers) reader.AwaitReply();
  }
  std::filesystem::remove_all(directory);
}

absl::StatusOr<TensorDict> ToFloat(const MapTask& task) {
  TDICT_ASSIGN_OR_RETURN(const Tensor x, task.input.GetTensor("x"));
  TDICT_ASSIGN_OR_RETURN(const Tensor y, x.To(DType::kFloat32));
  return TensorDict::Create(task.input.batch_size(), {{"y", y}});
}

void Map(benchmark::State& state) {
  const Shape shape = {16384, 1024};
  const TensorDict input = Require(TensorDict::Create(
      {shape[0]}, {{"x", Require(MemmapOnes(DType::kUInt8, shape))}}));
  const TensorDict out = Require(TensorDict::Create(
      {shape[0]}, {{"y", Require(MemmapZeros(DType::kFloat32, shape))}}));
  WorkerPool pool = Require(WorkerPool::Start(2));
  const auto run = [&] {
    Require(
        pool.MapInto("to_float", input, out, {.chunk_size = state.range(0)}));
  };
  run();
  if (!Require(All(Require(Compare(out, Comparison::kEqual, 1)))))
    Require(absl::InternalError("the map gave a wrong result"));
  while (state.KeepRunning()) run();
}

void RegisterAll() {
  const auto in_real_time = [](auto* benchmark) {
    return benchmark->UseRealTime()->Unit(benchmark::kMicrosecond);
  };
  const std::map<std::string, Where> places = {
      {"handlers", Where::kHandlers},
      {"files", Where::kFiles},
      {"consolidated", Where::kConsolidated},
      {"jagged", Where::kJagged},
      {"bytes", Where::kHeap}};
  for (const auto& [name, where] : places) {
    in_real_time(benchmark::RegisterBenchmark("Hand/" + name, Hand, where))
        ->ArgNames({"size", "readers"})
        ->ArgsProduct({{int64_t{4} << 10, int64_t{4} << 20, int64_t{128} << 20,
                        int64_t{4} << 30},
                       {1, 3}});
  }
  in_real_time(benchmark::RegisterBenchmark("Map", Map))
      ->ArgName("chunk_size")
      ->Arg(64)
      ->Arg(2048);
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::ServeIfWorker({{"to_float", tdict::benchmarks::ToFloat}});
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  tdict::benchmarks::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
