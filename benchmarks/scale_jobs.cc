#include "tdict/benchmarks/scale_jobs.h"

#include <cstdint>
#include <filesystem>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/io/episodes.h"
#include "tdict/io/io.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/parallel/stream.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/tensordict/stats.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

absl::Status SaveAndCompare(const TensorDict& dict, const fs::path& path) {
  TDICT_RETURN_IF_ERROR(Save(dict, path, {.sync = false}));
  // A directory takes a mapping for each leaf, and the system allows 65,530.
  TDICT_ASSIGN_OR_RETURN(
      const Entry opened,
      Open(path,
           {.loading = path.has_extension() ? Loading::kMap : Loading::kRead}));
  return CheckIdentical(*opened.As<TensorDict>(), dict);
}

absl::Status Leaves(std::string_view name, int64_t count,
                    const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         RandomLeaves(static_cast<int>(count), 16));
  return SaveAndCompare(dict, directory / name);
}

absl::Status SendLeaves(int64_t count, const fs::path& /*directory*/) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         RandomLeaves(static_cast<int>(count), 16));
  TDICT_ASSIGN_OR_RETURN(const TensorDict shared, Share(dict));
  TDICT_ASSIGN_OR_RETURN(const auto ends, Channel::Pair());
  TDICT_RETURN_IF_ERROR(ends.first.Send(shared));
  return CheckIdentical(ends.second.ReceiveDict(), dict);
}

absl::Status Members(std::string_view name, int64_t count,
                     const fs::path& directory) {
  std::vector<TensorDict> members;
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(members.emplace_back(), RandomLeaves(2, 16));
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict stack, LazyStack(members));
  TDICT_ASSIGN_OR_RETURN(const TensorDict dense, stack.Materialize());
  TDICT_ASSIGN_OR_RETURN(const TensorDict reversed,
                         stack.Index({Slice(kEnd, kBegin, -1)}));
  TDICT_RETURN_IF_ERROR(reversed.Write(dense));
  return SaveAndCompare(stack, directory / name);
}

// To the limit, where one level more is refused.
absl::Status Nesting(std::string_view name, int64_t depth,
                     const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, Tensor::Zeros(DType::kInt8, {1}));
  std::vector<std::string> names(depth + 1, "a");
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         TensorDict::Create({}, {{Key(names), leaf}}));
  names.emplace_back("a");
  if (TensorDict::Create({}, {{Key(names), leaf}}).ok() != (depth < kMaxDepth))
    return absl::InternalError("the limit is not where it is said to be");
  return SaveAndCompare(dict, directory / name);
}

// Sparse, so that making it takes no time.
absl::StatusOr<TensorDict> Dataset(int64_t mebibytes,
                                   const fs::path& directory) {
  return CreateDirectory(
      directory / "source", {mebibytes << 10},
      {{"obs", DType::kFloat32, {255}}, {"reward", DType::kFloat32}},
      {.sparse = true});
}

// There and back, so that the format is read piece by piece too.
absl::Status Convert(std::string_view name, Compression compression,
                     int64_t mebibytes, const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict source,
                         Dataset(mebibytes, directory));
  TDICT_RETURN_IF_ERROR(Save(source, directory / name,
                             {.sync = false, .compression = compression}));
  TDICT_ASSIGN_OR_RETURN(const Entry opened, Open(directory / name));
  return Save(opened, directory / "back", {.sync = false});
}

absl::Status LoadEpoch(const TensorDict& data, const LoaderOptions& options) {
  TDICT_ASSIGN_OR_RETURN(Loader loader, Loader::Create(data, options));
  for (int64_t i = 0; i < loader.batches_per_epoch(); ++i)
    TDICT_RETURN_IF_ERROR(loader.Next().status());
  return absl::OkStatus();
}

absl::Status Epoch(int64_t mebibytes, const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, Dataset(mebibytes, directory));
  return LoadEpoch(data, {.batch_size = 256, .shuffle = Shuffle::kBlocks});
}

absl::StatusOr<TensorDict> Episode(int64_t steps) {
  return Zeros({steps}, {{"action", DType::kFloat32},
                         {{"next", "obs"}, DType::kFloat32, {4}}});
}

absl::Status EpochOverMembers(int64_t count, const fs::path& /*directory*/) {
  std::vector<TensorDict> members;
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(members.emplace_back(), Episode(20));
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict all, LazyConcat(members));
  return LoadEpoch(all, {.batch_size = 256});
}

absl::Status ConcatOneByOne(int64_t count, const fs::path& /*directory*/) {
  TDICT_ASSIGN_OR_RETURN(TensorDict all, Episode(20));
  for (int64_t i = 1; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict next, Episode(20));
    TDICT_ASSIGN_OR_RETURN(all, LazyConcat({all, next}));
  }
  return all.Gather({0, -1}).status();
}

// The first Update() adds the keys, and the second replaces them.
absl::Status UpdateH5(int64_t count, const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict leaves,
                         RandomLeaves(static_cast<int>(count), 16));
  TDICT_ASSIGN_OR_RETURN(TensorDict file, CreateH5(directory / "x.h5", {}));
  TDICT_RETURN_IF_ERROR(file.Update(leaves));
  TDICT_RETURN_IF_ERROR(file.Update(leaves));
  return CloseH5(file);
}

absl::Status RenameKeys(int64_t count, const fs::path& /*directory*/) {
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, Tensor::Zeros(DType::kInt8, {1}));
  TensorDict dict;
  for (int64_t i = 0; i < count; ++i)
    TDICT_RETURN_IF_ERROR(dict.Set(absl::StrCat("old", i), leaf));
  for (int64_t i = 0; i < count; ++i)
    TDICT_RETURN_IF_ERROR(
        dict.Rename(absl::StrCat("old", i), absl::StrCat("new", i)));
  return absl::OkStatus();
}

// Ten samples of 64 windows, which only one of the episodes is long enough for.
absl::Status RareWindows(int64_t episodes, const fs::path& /*directory*/) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict usual, Episode(20));
  TDICT_ASSIGN_OR_RETURN(const TensorDict rare, Episode(100));
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, usual.Index({0}));
  TDICT_ASSIGN_OR_RETURN(const ReplayBuffer buffer,
                         ReplayBuffer::Create(20 * episodes + 80, row));
  for (int64_t i = 0; i < episodes; ++i) {
    Trajectory trajectory;
    TDICT_RETURN_IF_ERROR(
        buffer.Append(i == episodes / 2 ? rare : usual, trajectory));
  }
  for (uint64_t seed = 0; seed < 10; ++seed)
    TDICT_RETURN_IF_ERROR(buffer.SampleWindows(64, 32, seed).status());
  return absl::OkStatus();
}

// A quarter of the rows, in random order.
absl::Status Indices(std::string_view name, Compression compression,
                     int64_t count, const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict data,
                         Zeros({4 * count}, {{"obs", DType::kFloat32, {8}}}));
  TDICT_RETURN_IF_ERROR(Save(data, directory / name,
                             {.sync = false, .compression = compression}));
  TDICT_ASSIGN_OR_RETURN(const Entry opened, Open(directory / name));
  std::vector<int64_t> rows(count);
  std::mt19937_64 random(count);
  for (int64_t& row : rows) row = static_cast<int64_t>(random() % (4 * count));
  return opened.As<TensorDict>()->Gather(rows).status();
}

// That many attributes on one dict, and a hundred times as many episodes.
absl::Status Attributes(std::string_view name, int64_t count,
                        const fs::path& directory) {
  std::vector<int64_t> starts(100 * count);
  std::iota(starts.begin(), starts.end(), 0);
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, Episode(std::ssize(starts)));
  TDICT_RETURN_IF_ERROR(dict.SetEpisodeStarts(starts));
  for (int64_t i = 0; i < count; ++i)
    TDICT_RETURN_IF_ERROR(dict.SetAttribute({}, absl::StrCat("a", i), i));
  TDICT_RETURN_IF_ERROR(Save(dict, directory / name, {.sync = false}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict opened, OpenDict(directory / name));
  return opened.GetAttributes() == dict.GetAttributes() &&
                 opened.GetEpisodeStarts() == dict.GetEpisodeStarts()
             ? absl::OkStatus()
             : absl::DataLossError("the attributes or boundaries differ");
}

// Saves and opens them, and takes a weighted epoch of windows.
absl::Status Demonstrations(int64_t count, const fs::path& directory) {
  TensorDict file;
  for (int64_t i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict episode, Episode(20 + i % 7));
    TDICT_RETURN_IF_ERROR(file.Set(absl::StrCat("demo_", i), episode));
  }
  TDICT_RETURN_IF_ERROR(Save(file, directory / "x.h5", {.sync = false}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict demos,
                         OpenEpisodes(directory / "x.h5", "*"));
  TDICT_ASSIGN_OR_RETURN(const TensorDict steps, demos.GetDict("steps"));
  return LoadEpoch(steps, {.batch_size = 256,
                           .windows = {{"action", 0, 15}},
                           .episode_weights = std::vector<double>(count, 0.5)});
}

absl::Status Statistics(int64_t mebibytes, const fs::path& directory) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, Dataset(mebibytes, directory));
  return Stats(data).status();
}

// Fills a buffer, samples and updates it, and restores it from a snapshot.
absl::Status PrioritizedRows(int64_t count, const fs::path& directory) {
  const Schema schema = {{"obs", DType::kFloat32, {4}}, {"done", DType::kBool}};
  TDICT_ASSIGN_OR_RETURN(const TensorDict steps, Zeros({100}, schema));
  TDICT_ASSIGN_OR_RETURN(
      const ReplayBuffer buffer,
      ReplayBuffer::Create(count, schema, {.prioritized = true}));
  const std::vector<float> priorities(256, 0.5F);
  for (int64_t i = 0; i < count / 100; ++i) {
    Trajectory trajectory;
    TDICT_RETURN_IF_ERROR(buffer.Append(steps, trajectory));
    if (i % 10 != 0) continue;
    TDICT_ASSIGN_OR_RETURN(
        const ReplayBatch batch,
        buffer.Sample(256, i,
                      {.windows = {{"obs", 3, 1}}, .done_key = "done"}));
    TDICT_RETURN_IF_ERROR(buffer.UpdatePriorities(batch.ids, priorities));
  }
  TDICT_RETURN_IF_ERROR(buffer.Snapshot(directory / "snapshot"));
  return ReplayBuffer::Create(
             count, schema,
             {.prioritized = true, .restore_from = directory / "snapshot"})
      .status();
}

absl::Status Messages(int64_t count, const fs::path& /*directory*/) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict message, Episode(20));
  TDICT_ASSIGN_OR_RETURN(Publisher publisher, Publisher::Create(message));
  TDICT_ASSIGN_OR_RETURN(const auto ends, Channel::Pair());
  std::vector<Subscriber> subscribers;
  while (subscribers.size() < 8) {
    TDICT_RETURN_IF_ERROR(publisher.Invite(ends.first));
    TDICT_ASSIGN_OR_RETURN(Subscriber subscriber,
                           Subscriber::Subscribe(ends.second));
    subscribers.push_back(std::move(subscriber));
  }
  for (int64_t i = 0; i < count; ++i) {
    TDICT_RETURN_IF_ERROR(publisher.Publish(message).status());
    for (Subscriber& subscriber : subscribers)
      TDICT_RETURN_IF_ERROR(subscriber.Receive().status());
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Job> ScaleJobs() {
  std::vector<Job> jobs = {
      {"leaves over a channel", 100'000, SendLeaves},
      {"MiB through the loader", 2000, Epoch},
      {"members through the loader", 20'000, EpochOverMembers},
      {"members concatenated one by one", 8000, ConcatOneByOne},
      {"keys updated in x.h5", 3000, UpdateH5},
      {"keys renamed in memory", 20'000, RenameKeys},
      {"episodes with rare windows", 50'000, RareWindows},
      {"demonstrations in x.h5", 10'000, Demonstrations},
      {"MiB of statistics", 2000, Statistics},
      {"rows with priorities", 10'000'000, PrioritizedRows},
      {"messages to 8 subscribers", 1'000'000, Messages}};
  for (const char* name : {"directory", "x.mmap", "x.tdz", "x.h5",
                           "x.safetensors", "x.npz", "x.pt", "x.zarr"}) {
    jobs.push_back({absl::StrCat("leaves in ", name), 100'000,
                    std::bind_front(Leaves, name)});
    jobs.push_back({absl::StrCat("members of a stack in ", name), 10'000,
                    std::bind_front(Members, name)});
    jobs.push_back({absl::StrCat("levels in ", name), kMaxDepth,
                    std::bind_front(Nesting, name)});
    jobs.push_back({absl::StrCat("MiB through ", name), 2000,
                    std::bind_front(Convert, name, Compression::kNone)});
    jobs.push_back({absl::StrCat("attributes in ", name), 10'000,
                    std::bind_front(Attributes, name)});
  }
  jobs.push_back({"MiB through gzip x.h5", 2000,
                  std::bind_front(Convert, "x.h5", Compression::kDeflate)});
  jobs.push_back({"indices into x.mmap", 600'000,
                  std::bind_front(Indices, "x.mmap", Compression::kNone)});
  jobs.push_back({"indices into x.h5", 600'000,
                  std::bind_front(Indices, "x.h5", Compression::kNone)});
  jobs.push_back({"indices into gzip x.h5", 600'000,
                  std::bind_front(Indices, "x.h5", Compression::kDeflate)});
  jobs.push_back({"MiB through zstd x.h5", 2000,
                  std::bind_front(Convert, "x.h5", Compression::kZstd)});
  jobs.push_back({"indices into zstd x.h5", 600'000,
                  std::bind_front(Indices, "x.h5", Compression::kZstd)});
  jobs.push_back({"indices into x.zarr", 600'000,
                  std::bind_front(Indices, "x.zarr", Compression::kNone)});
  return jobs;
}

}  // namespace tdict::benchmarks
