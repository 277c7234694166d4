// Files, messages and processes, as a user of version 0.1.0 wrote them, and the
// files that it stored. This file is frozen: if it stops compiling or passing,
// mend the library.

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/loader_options.h"
#include "tdict/parallel/map.h"
#include "tdict/parallel/map_task.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/h5_wire.h"
#include "tdict/serialization/archive.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/numpy.h"
#include "tdict/serialization/options.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/serialization/verification.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/share.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

namespace fs = std::filesystem;

std::string BytesOf(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

TensorDict DictOf(const absl::StatusOr<Entry>& entry,
                  const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  return *Must(entry, file, line).As<TensorDict>();
}

bool IsIntact(const absl::StatusOr<Verification>& result,
              const char* file = __builtin_FILE(),
              int line = __builtin_LINE()) {
  return Must(result, file, line).integrity() == Integrity::kOk;
}

absl::Status KeepGoing(int64_t /*done*/, int64_t /*total*/) {
  return absl::OkStatus();
}

// Gives "t" plus the argument "offset".
absl::StatusOr<TensorDict> AddOffset(const MapTask& task) {
  Numbers values = Ints(task.input, "t");
  for (int64_t& value : values) value += Ints(task.arguments, "offset")[0];
  return TensorDict::Create({task.end - task.begin},
                            {{"t", Must(Tensor::FromValues<int64_t>(values))}});
}

TEST(ReleasedOptions, EnumeratorsKeepTheirNumbers) {
  EXPECT_EQ(
      Codes(Format::kDirectory, Format::kConsolidated, Format::kArchive,
            Format::kHdf5, Format::kSafetensors, Format::kNpy, Format::kNpz),
      Numbers({0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(Codes(Compression::kNone, Compression::kDeflate), Numbers({0, 1}));
  EXPECT_EQ(Codes(Integrity::kOk, Integrity::kUnchecked, Integrity::kDiffers),
            Numbers({0, 1, 2}));
  EXPECT_EQ(Codes(H5Locking::kOn, H5Locking::kOff), Numbers({0, 1}));
  EXPECT_EQ(Codes(Shuffle::kNone, Shuffle::kRows, Shuffle::kBlocks),
            Numbers({0, 1, 2}));
  EXPECT_EQ(Codes(WhenFull::kOverwrite, WhenFull::kRefuse), Numbers({0, 1}));
}

TEST(ReleasedOptions, ThoseOfFilesKeepTheirFieldsInOrder) {
  for (const OpenOptions& o :
       {OpenOptions{Access::kCopyOnWrite, Loading::kRead, {"a", "b"}, 7},
        OpenOptions{.access = Access::kCopyOnWrite,
                    .loading = Loading::kRead,
                    .subtree = {"a", "b"},
                    .max_inflated_bytes = 7}}) {
    EXPECT_EQ(
        Codes(o.access, o.loading, o.subtree.size(), o.max_inflated_bytes),
        Numbers({2, 1, 2, 7}));
  }
  for (const SaveOptions& o : {SaveOptions{IfExists::kReplace, false, true,
                                           Compression::kDeflate, KeepGoing},
                               SaveOptions{.if_exists = IfExists::kReplace,
                                           .sync = false,
                                           .checksums = true,
                                           .compression = Compression::kDeflate,
                                           .progress = Progress(KeepGoing)}}) {
    EXPECT_EQ(Codes(o.if_exists, o.sync, o.checksums, o.compression,
                    o.progress != nullptr),
              Numbers({1, 0, 1, 1, 1}));
  }
  for (const CreateDirectoryOptions& o :
       {CreateDirectoryOptions{IfExists::kReplace, true, false},
        CreateDirectoryOptions{.if_exists = IfExists::kReplace,
                               .sparse = true,
                               .copy_existing = false}}) {
    EXPECT_EQ(Codes(o.if_exists, o.sparse, o.copy_existing),
              Numbers({1, 1, 0}));
  }
  for (const Verification& v :
       {Verification{{"a"}, {}},
        Verification{.differing = {"a"}, .unchecked = {}}}) {
    EXPECT_EQ(v.integrity(), Integrity::kDiffers);
  }
}

TEST(ReleasedOptions, ThoseOfHdf5KeepTheirFieldsInOrder) {
  for (const H5DatasetOptions& o : {H5DatasetOptions{3, true, false, 7, true},
                                    H5DatasetOptions{.gzip_level = 3,
                                                     .shuffle = true,
                                                     .fletcher32 = false,
                                                     .chunk_rows = 7,
                                                     .appendable = true}}) {
    EXPECT_EQ(Codes(o.gzip_level, o.shuffle, o.fletcher32, o.chunk_rows,
                    o.appendable),
              Numbers({3, 1, 0, 7, 1}));
  }
  for (const H5OpenOptions& o :
       {H5OpenOptions{Access::kReadWrite,
                      "a",
                      Shape{5},
                      H5Locking::kOff,
                      true,
                      Loading::kRead,
                      false,
                      {3}},
        H5OpenOptions{.access = Access::kReadWrite,
                      .subtree = "a",
                      .batch_size = Shape{5},
                      .locking = H5Locking::kOff,
                      .follow_external = true,
                      .loading = Loading::kRead,
                      .sync = false,
                      .datasets = {.gzip_level = 3}}}) {
    EXPECT_EQ(
        Codes(o.access, o.subtree.size(), o.batch_size->at(0), o.locking,
              o.follow_external, o.loading, o.sync, o.datasets.gzip_level),
        Numbers({1, 1, 5, 1, 1, 1, 0, 3}));
  }
  for (const H5CreateOptions& o :
       {H5CreateOptions{IfExists::kReplace, H5Locking::kOff, false, {3}},
        H5CreateOptions{.if_exists = IfExists::kReplace,
                        .locking = H5Locking::kOff,
                        .sync = false,
                        .datasets = {.gzip_level = 3}}}) {
    EXPECT_EQ(Codes(o.if_exists, o.locking, o.sync, o.datasets.gzip_level),
              Numbers({1, 1, 0, 3}));
  }
}

TEST(ReleasedOptions, ThoseOfMessagesKeepTheirFieldsInOrder) {
  const WireCodec h5 = H5WireCodec();
  for (const WireCodec& codec :
       {WireCodec{"mine", h5.encode, h5.decode},
        WireCodec{
            .name = "mine",
            .encode =
                [](const TensorDict&) { return std::optional<std::string>(); },
            .decode = [](std::string_view) { return Steps(); }}}) {
    EXPECT_EQ(codec.name, "mine");
    EXPECT_EQ(Must(codec.encode(Steps())), std::nullopt);
  }
  for (const SerializeOptions& o :
       {SerializeOptions{true, {h5}},
        SerializeOptions{.files_by_path = true, .codecs = {h5}}}) {
    EXPECT_EQ(Codes(o.files_by_path, o.codecs.size()), Numbers({1, 1}));
  }
  for (const DeserializeOptions& o :
       {DeserializeOptions{true, false, false, {h5}},
        DeserializeOptions{.allow_paths = true,
                           .allow_unsealed = false,
                           .read_only_copies = false,
                           .codecs = {h5}}}) {
    EXPECT_EQ(Codes(o.allow_paths, o.allow_unsealed, o.read_only_copies,
                    o.codecs.size()),
              Numbers({1, 0, 0, 1}));
  }
  EXPECT_TRUE((DeserializeOptions{false, true}).allow_unsealed);
  for (const ChannelOptions& o :
       {ChannelOptions{false, true, false, {h5}, 7, true},
        ChannelOptions{.allow_paths = false,
                       .allow_unsealed = true,
                       .read_only_copies = false,
                       .codecs = {h5},
                       .retained_bytes = 7,
                       .allow_other_users = true}}) {
    EXPECT_EQ(Codes(*o.allow_paths, o.allow_unsealed, o.read_only_copies,
                    o.codecs.size(), o.retained_bytes, o.allow_other_users),
              Numbers({0, 1, 0, 1, 7, 1}));
  }
}

TEST(ReleasedOptions, ThoseOfTrainingKeepTheirFieldsInOrder) {
  for (const LoaderOptions& o :
       {LoaderOptions{3,
                      Shuffle::kBlocks,
                      4,
                      5,
                      6,
                      true,
                      7,
                      8,
                      9,
                      LoaderWindow{10, 11, {12}},
                      {13, 14}},
        LoaderOptions{
            .batch_size = 3,
            .shuffle = Shuffle::kBlocks,
            .seed = 4,
            .block_rows = 5,
            .mixed_blocks = 6,
            .drop_last = true,
            .rank = 7,
            .world_size = 8,
            .prefetch = 9,
            .window = {{.before = 10, .after = 11, .episode_starts = {12}}},
            .start = {.epoch = 13, .batch = 14}}}) {
    EXPECT_EQ(Codes(o.batch_size, o.shuffle, o.seed, o.block_rows,
                    o.mixed_blocks, o.drop_last, o.rank, o.world_size,
                    o.prefetch, o.window->before, o.window->after,
                    o.window->episode_starts[0], o.start.epoch, o.start.batch),
              Numbers({3, 2, 4, 5, 6, 1, 7, 8, 9, 10, 11, 12, 13, 14}));
  }
  for (const JobOptions& o :
       {JobOptions{2, 3, 4, true, Steps(), 5, KeepGoing, 6, 7},
        JobOptions{.dim = 2,
                   .chunk_size = 3,
                   .num_chunks = 4,
                   .row_by_row = true,
                   .arguments = Steps(),
                   .seed = 5,
                   .progress = KeepGoing,
                   .max_pending = 6,
                   .threads = 7}}) {
    EXPECT_EQ(Codes(o.dim, o.chunk_size, o.num_chunks, o.row_by_row,
                    o.arguments.rank(), o.seed, o.max_pending, o.threads),
              Numbers({2, 3, 4, 1, 1, 5, 6, 7}));
  }
  const MapTask task{Steps(), {}, 2, 3, 4, 5, 6, 7};
  EXPECT_EQ(Codes(task.input.rank(), task.index, task.begin, task.end,
                  task.worker, task.worker_seed, task.chunk_seed),
            Numbers({1, 2, 3, 4, 5, 6, 7}));
  for (const ReplayBufferOptions& o :
       {ReplayBufferOptions{"x", WhenFull::kRefuse, IfExists::kFail},
        ReplayBufferOptions{.path = "x",
                            .when_full = WhenFull::kRefuse,
                            .if_exists = IfExists::kFail}}) {
    EXPECT_EQ(Codes(o.path == "x", o.when_full, o.if_exists),
              Numbers({1, 1, 0}));
  }
  for (const ReplayCursor& cursor :
       {ReplayCursor{2, 3}, ReplayCursor{.next_id = 2, .missed = 3}}) {
    EXPECT_EQ(Codes(cursor.next_id, cursor.missed), Numbers({2, 3}));
  }
  EXPECT_EQ(Trajectory{5}.last_id, 5);
  EXPECT_EQ((ReplayBatch{Steps(), {5}}).ids, Numbers({5}));
  EXPECT_EQ((LoaderBatch{Steps(), {5}, std::nullopt}).positions, Numbers({5}));
}

TEST(ReleasedFiles, TheNamePicksTheFormatAndTheContentRevealsIt) {
  const fs::path scratch = Scratch();
  std::vector<fs::path> paths;
  for (const auto& [file, name] : {std::pair{"x", "memmap"},
                                   {"x.mmap", "consolidated"},
                                   {"x.tdz", "tdz"},
                                   {"x.h5", "hdf5"},
                                   {"x.safetensors", "safetensors"},
                                   {"x.npz", "npz"}}) {
    SCOPED_TRACE(file);
    const fs::path& path = paths.emplace_back(scratch / file);
    Must(Save(Steps(), path));
    EXPECT_TRUE(absl::IsAlreadyExists(Save(Steps(), path, {.sync = false})));
    Must(Save(Steps(), path, {IfExists::kReplace, false}));
    Must(Save(Steps(), path, Must(FormatOfName(path)),
              {.if_exists = IfExists::kReplace, .sync = false}));
    EXPECT_EQ(FormatName(Must(DetectFormat(path))), name);
    EXPECT_TRUE(IsSteps(DictOf(Open(path))));
    EXPECT_TRUE(DictOf(Open(path, {.subtree = "next"})).Contains("obs"));
    Must(Seal(path));
    EXPECT_TRUE(IsIntact(Verify(path)));
  }
  EXPECT_EQ(Must(OpenConcat(paths)).batch_size(), Shape({24}));
  EXPECT_EQ(
      Must(OpenConcat({paths[0], paths[1]}, {}, {.max_open = 2})).batch_size(),
      Shape({8}));
  Must(Save(Counting({2}), scratch / "bare", Format::kNpy));
  EXPECT_EQ(Ints(*Must(Open(scratch / "bare")).As<Tensor>()), Numbers({0, 1}));
}

TEST(ReleasedFiles, ADirectoryIsWrittenInPlaceAndExtended) {
  const fs::path scratch = Scratch();
  const fs::path path = scratch / "saved";
  Must(SaveDirectory(Steps(), path, {.sync = false}));
  TensorDict reader = Must(OpenDirectory(path));
  Must(Must(OpenDirectory(path, {Access::kReadWrite}))
           .Write("t", Counting({4}, 5)));
  EXPECT_EQ(Ints(reader, "t"), Numbers({5, 6, 7, 8}));
  EXPECT_EQ(Must(VerifyDirectory(path)).integrity(), Integrity::kUnchecked);
  Must(SealDirectory(path));
  Must(AddToDirectory(path, {"next", "reward"}, Counting({4})));
  Must(RefreshDirectory(reader, path));
  EXPECT_EQ(Ints(reader, {"next", "reward"}), Numbers({0, 1, 2, 3}));
  EXPECT_TRUE(IsIntact(VerifyDirectory(path)));

  EXPECT_EQ(Ints(CreateDirectory(scratch / "a", {1},
                                 {{"x", DType::kUInt8, {2}}, {"y"}}),
                 "x"),
            Numbers({0, 0}));
  EXPECT_EQ(Must(CreateDirectory(scratch / "b", {3}, Steps(), {.sparse = true}))
                .batch_size(),
            Shape({3, 4}));
  EXPECT_TRUE(IsSteps(MemmapFrom(Steps(), scratch / "c")));
  EXPECT_TRUE(MemmapFrom(reader, scratch / "d", {.copy_existing = true}).ok());
}

TEST(ReleasedFiles, EachFormatHasFunctionsOfItsOwn) {
  const fs::path path = Scratch() / "x";
  const SaveOptions replace = {.if_exists = IfExists::kReplace, .sync = false};
  Must(SaveConsolidated(Steps(), path));
  Must(SealConsolidated(path));
  EXPECT_TRUE(IsSteps(OpenConsolidated(path, {})));
  EXPECT_TRUE(IsIntact(VerifyConsolidated(path)));
  Must(SaveArchive(Steps(), path, replace));
  EXPECT_TRUE(IsSteps(OpenArchive(path, {.loading = Loading::kRead})));
  EXPECT_TRUE(IsIntact(VerifyArchive(path)));
  Must(SaveSafetensors(Steps(), path, replace));
  Must(SealSafetensors(path));
  EXPECT_TRUE(IsSteps(OpenSafetensors(path)));
  EXPECT_TRUE(IsIntact(VerifySafetensors(path)));
  EXPECT_NE(Must(ReadSafetensorsMetadata(path)).As<Value::Object>(), nullptr);
  Must(SaveNpz(Steps(), path, replace));
  EXPECT_TRUE(IsSteps(OpenNpz(path)));
  EXPECT_TRUE(IsIntact(VerifyNpz(path)));
  Must(SaveNpy(Counting({2}), path, replace));
  EXPECT_EQ(Ints(OpenNpy(path)), Numbers({0, 1}));
  Must(SaveNpy(Must(Steps().Select({"t"})), path, replace));
  EXPECT_EQ(Ints(OpenNpy(path, {})), Numbers({0, 1, 2, 3}));
}

TEST(ReleasedFiles, ATorchRlStorageGivesItsFilledRows) {
  const fs::path path = Scratch() / "storage";
  Must(SaveTorchRlStorage(Steps(), 10, path));
  Must(SaveTorchRlStorage(Steps(), 10, path, {IfExists::kReplace, false}));
  EXPECT_TRUE(IsTorchRlStorage(path));
  EXPECT_TRUE(IsSteps(OpenTorchRlStorage(path)));
  EXPECT_TRUE(IsSteps(OpenTorchRlStorage(path, {}, 1)));
  EXPECT_TRUE(IsSteps(OpenTorchRlStorage(path, {}, std::nullopt)));
  EXPECT_TRUE(IsSteps(OpenTorchRlStorage(path, {}, {})));
}

TEST(ReleasedFiles, ADictIsConsolidatedIntoOneBuffer) {
  EXPECT_TRUE(IsSteps(Consolidate(Steps())));
  const Storage buffer = Must(Storage::Empty(Must(ConsolidatedSize(Steps()))));
  const TensorDict dict = Must(ConsolidateInto(Steps(), buffer));
  EXPECT_TRUE(Must(dict.GetTensor("t")).storage().Is(buffer));
}

TEST(ReleasedFiles, AnHdf5LogGrowsAndKeepsAttributes) {
  const fs::path path = Scratch() / "log.h5";
  TensorDict log = Must(CreateH5(path, {0}, {.sync = false}));
  Must(AppendH5(log, Steps()));
  Must(SetH5Attribute(log, {}, "rate_hz", 30));
  Must(SetH5Attribute(log, {"next", "obs"}, "unit", "m"));
  Must(DeleteH5Attribute(log, {"next", "obs"}, "unit"));
  Must(log.Flush());
  Must(CloseH5(log));
  EXPECT_TRUE(absl::IsFailedPrecondition(log.GetTensor("t").status()));
  Must(SealH5(path));
  EXPECT_TRUE(Must(IsH5File(path)) && IsIntact(VerifyH5(path)));

  log = Must(OpenH5(path));
  EXPECT_TRUE(IsSteps(log));
  EXPECT_EQ(Value(Must(GetH5Attributes(log))),
            Value(Value::Object{{"rate_hz", 30}}));
  EXPECT_TRUE(Must(GetH5Attributes(log, {"next", "obs"})).empty());
  const fs::path copy = path.parent_path() / "copy.h5";
  Must(SaveH5(log, copy, {}, {.gzip_level = 1}));
  EXPECT_TRUE(IsSteps(OpenH5(copy, {Access::kReadWrite})));
  const std::string bytes =
      Must(Serialize(log, {.files_by_path = true, .codecs = {H5WireCodec()}}));
  EXPECT_TRUE(IsSteps(DictOf(
      Deserialize(bytes, {.allow_paths = true, .codecs = {H5WireCodec()}}))));
}

TEST(ReleasedMessages, DataTravelsByValueOrByReference) {
  EXPECT_TRUE(IsSteps(DictOf(Deserialize(Must(Serialize(Steps()))))));
  EXPECT_EQ(Ints(*Must(Deserialize(Must(Serialize(Counting({2}), {})), {}))
                      .As<Tensor>()),
            Numbers({0, 1}));
  EXPECT_EQ(
      Must(DeserializeStorage(Must(Serialize(Must(Storage::Zeros(5)))))).size(),
      5);
  EXPECT_TRUE(absl::IsDataLoss(Deserialize("no message").status()));
  const TensorDict shared = Must(Share(Steps()));
  const WireMessage sent = Must(SerializeByReference(shared, {H5WireCodec()}));
  const TensorDict received =
      DictOf(Deserialize(WireMessage{sent.bytes, sent.handlers}));
  Must(Fill(shared, 1));
  EXPECT_EQ(Ints(received, "t"), Numbers({1, 1, 1, 1}));
}

TEST(ReleasedMessages, AChannelDeliversInOrder) {
  auto [near, far] = Must(Channel::Pair());
  EXPECT_FALSE(Must(far.TryReceive()).has_value());
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(far.Receive(absl::ZeroDuration()).status()));
  Must(near.Send(Steps()));
  Must(near.Send(Steps(), absl::InfiniteDuration()));
  Must(near.Send(Counting({2})));
  Must(near.Send(Must(Storage::Zeros(5))));
  EXPECT_TRUE(IsSteps(DictOf(far.Receive())));
  EXPECT_TRUE(IsSteps(far.ReceiveDict()));
  EXPECT_EQ(Ints(far.ReceiveTensor()), Numbers({0, 1}));
  const Channel adopted = Must(Channel::Adopt(dup(far.fd()), {}));
  far.Close();
  EXPECT_EQ(Must(adopted.ReceiveStorage()).size(), 5);
  near.Shutdown();
  EXPECT_TRUE(absl::IsUnavailable(adopted.Receive().status()));
}

TEST(ReleasedMessages, AListenerAcceptsAChannel) {
  // The whole path of the test's directory is too long for a socket.
  const fs::path home = fs::current_path();
  fs::current_path(Scratch());
  {
    const Listener listener =
        Must(Listener::Listen("socket", {.retained_bytes = 0}));
    EXPECT_GE(listener.fd(), 0);
    const Channel client = Must(Channel::Connect("socket"));
    const Channel server = Must(listener.Accept());
    Must(client.Send(Steps()));
    EXPECT_TRUE(IsSteps(server.ReceiveDict()));
  }
  fs::current_path(home);
}

TEST(ReleasedTraining, AMapRunsOnThreadsOrInProcesses) {
  const JobOptions job = {.chunk_size = 3,
                          .arguments = Must(TensorDict::Create(
                              {}, {{"offset", Counting({}, 10)}}))};
  const Numbers expected = {10, 11, 12, 13};
  Numbers chunks;
  const auto note = [&](int64_t index, const TensorDict&) {
    chunks.push_back(index);
    return absl::OkStatus();
  };
  const TensorDict out = Must(Share(Must(Zeros({4}, {{"t", DType::kInt64}}))));
  EXPECT_EQ(Ints(Map(AddOffset, Steps(), job), "t"), expected);
  Must(MapInto(MapFunction(AddOffset), Steps(), out, job));
  EXPECT_EQ(Ints(out, "t"), expected);
  Must(MapEach(AddOffset, Steps(), note, job));
  EXPECT_TRUE(IsSteps(
      Map([](const MapTask& task) { return task.input.Clone(); }, Steps())));

  WorkerPool pool = Must(WorkerPool::Start(2));
  EXPECT_EQ(pool.size(), 2);
  EXPECT_EQ(Ints(pool.Map("add", Steps(), job), "t"), expected);
  Must(Fill(out, 0));
  Must(pool.MapInto("add", Steps(), out, job));
  EXPECT_EQ(Ints(out, "t"), expected);
  Must(pool.MapEach("add", Steps(), MapConsumer(note), job));
  EXPECT_EQ(chunks, Numbers({0, 1, 0, 1}));
}

TEST(ReleasedTraining, ALoaderGivesBatchesAndWindows) {
  Loader loader = Must(
      Loader::Create(Steps(), {.batch_size = 3, .shuffle = Shuffle::kNone}));
  EXPECT_EQ(loader.batches_per_epoch(), 2);
  EXPECT_EQ(Ints(Must(loader.Next())->rows, "t"), Numbers({0, 1, 2}));
  EXPECT_TRUE(loader.position() == (LoaderPosition{0, 1}));
  EXPECT_EQ(Must(loader.Next())->positions, Numbers({3}));
  EXPECT_FALSE(Must(loader.Next()).has_value());

  const TensorDict marks = Must(TensorDict::Create(
      {4},
      {{"done", Must(Tensor::FromValues<bool>({false, true, false, true}))},
       {{"meta", "id"}, Must(Tensor::FromValues<int>({0, 0, 1, 1}))}}));
  EXPECT_EQ(Must(EpisodeStarts(marks, "done")), Numbers({0, 2}));
  EXPECT_EQ(Must(EpisodeStarts(marks, {"meta", "id"})), Numbers({0, 2}));
  loader =
      Must(Loader::Create(Steps(), {.batch_size = 4,
                                    .shuffle = Shuffle::kNone,
                                    .window = LoaderWindow{0, 1, {0, 2}}}));
  const LoaderBatch windows = *Must(loader.Next());
  EXPECT_EQ(Ints(windows.rows, "t"), Numbers({0, 1, 1, 1, 2, 3, 3, 3}));
  EXPECT_EQ(Ints(*windows.mask), Numbers({1, 1, 1, 0, 1, 1, 1, 0}));
}

TEST(ReleasedTraining, AReplayBufferIsAppendedToAndSampled) {
  const fs::path path = Scratch() / "replay";
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Create(8, Must(Steps().Index({0})), {.path = path}));
  Trajectory trajectory;
  Must(buffer.Append(Steps(), trajectory));
  Must(buffer.Flush());
  EXPECT_EQ(Numbers({buffer.capacity(), buffer.size(), buffer.next_id()}),
            Numbers({8, 4, 4}));
  const ReplayBuffer reader = Must(ReplayBuffer::Open(path));
  ReplayCursor cursor;
  Must(reader.Wait(cursor));
  EXPECT_TRUE(IsSteps(Must(reader.Read(cursor, 9)).rows));
  EXPECT_TRUE(absl::IsDeadlineExceeded(reader.Wait({4}, absl::ZeroDuration())));
  ReplayBatch batch = Must(reader.Sample(5, 0));
  Must(reader.SampleInto(1, batch));
  EXPECT_EQ(Ints(batch.rows, "t"), batch.ids);
  EXPECT_EQ(Must(reader.SampleWindows(1, 4, 0)).ids, Numbers({0, 1, 2, 3}));

  const ReplayBuffer anonymous = Must(ReplayBuffer::Create(
      4, {{"t", DType::kInt64}, {{"next", "obs"}, DType::kInt64, {2}}}));
  Must(Must(ReplayBuffer::Attach(anonymous.handle(), Access::kReadWrite))
           .Append(Steps()));
  EXPECT_EQ(anonymous.size(), 4);
}

fs::path Fixture(std::string_view name) {
  return fs::path("tests/fixtures/v1") / name;
}

void ExpectLeaf(const TensorDict& dict, const Key& key, DType dtype,
                const Shape& shape, const Numbers& values) {
  SCOPED_TRACE(key.ToString());
  const Tensor leaf = Must(dict.GetTensor(key));
  EXPECT_EQ(leaf.shape(), shape);
  EXPECT_TRUE(Identical(
      leaf, Must(Must(Tensor::FromValues<int64_t>(values, shape)).To(dtype))))
      << leaf.ToString();
}

void ExpectNestedLeaves(const TensorDict& dict) {
  for (const char* key : {"strided", "jagged"}) {
    const NestedTensor nested = Must(dict.GetNested(key));
    EXPECT_EQ(Ints(nested.Shapes()), Numbers({2, 2, 0, 2, 1, 2}));
    EXPECT_EQ(Ints(nested.values()), Numbers({0, 1, 2, 3, 0, 1}));
  }
  EXPECT_EQ(Must(dict.GetNested("strided")).ragged_axis(), std::nullopt);
  EXPECT_EQ(Must(dict.GetNested("jagged")).ragged_axis(), 0);
  const NestedTensor sideways = Must(dict.GetNested("sideways"));
  EXPECT_EQ(sideways.ragged_axis(), 1);
  EXPECT_EQ(Ints(sideways.ToPadded()),
            Numbers({0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3}));
}

void ExpectStack(const TensorDict& players) {
  EXPECT_EQ(StackDim(players), 1);
  EXPECT_EQ(players.batch_size(), Shape({3, 2}));
  const std::vector<TensorDict> members = Must(players.Unbind(1));
  ExpectLeaf(members[0], "x", DType::kInt64, {3}, {0, 1, 2});
  ExpectLeaf(members[1], "y", DType::kInt64, {3, 2}, {0, 1, 2, 3, 4, 5});
}

TEST(VersionOne, EachStoredDictHasItsValuesAndVerifies) {
  struct Stored {
    std::string_view file;
    Format format;
    // The keys that the format cannot hold, and so the file lacks.
    std::vector<Key> lacks;
  };
  const std::vector<Key> all = {
      "next",   "reward", "done",  "none",    "a b",    "half",     "wave",
      "config", "labels", "lists", "strided", "jagged", "sideways", "players"};
  for (const auto& [file, format, lacks] :
       std::vector<Stored>{{"data", Format::kDirectory},
                           {"data.mmap", Format::kConsolidated},
                           {"data.tdz", Format::kArchive},
                           {"deflated.tdz", Format::kArchive},
                           {"data.h5", Format::kHdf5, {"players"}},
                           {"data.safetensors",
                            Format::kSafetensors,
                            {"wave", "strided", "jagged", "sideways"}},
                           {"data.npz",
                            Format::kNpz,
                            {"half", "strided", "jagged", "sideways"}}}) {
    SCOPED_TRACE(file);
    EXPECT_EQ(Must(DetectFormat(Fixture(file))), format);
    EXPECT_TRUE(IsIntact(Verify(Fixture(file))));
    const TensorDict dict = DictOf(Open(Fixture(file)));
    std::vector<Key> keys = all;
    for (const Key& key : lacks) std::erase(keys, key);
    EXPECT_EQ(Must(dict.Keys()), keys);
    EXPECT_EQ(dict.batch_size(), Shape({3}));
    EXPECT_EQ(dict.names(), DimNames({"time"}));
    ExpectLeaf(dict, {"next", "obs"}, DType::kFloat32, {3, 2},
               {10, 11, 12, 13, 14, 15});
    ExpectLeaf(dict, "reward", DType::kFloat64, {3}, {0, 1, 2});
    ExpectLeaf(dict, "done", DType::kBool, {3}, {0, 0, 1});
    ExpectLeaf(dict, "none", DType::kInt16, {3, 0}, {});
    ExpectLeaf(dict, "a b", DType::kUInt8, {3, 2}, {0, 3, 1, 4, 2, 5});
    if (dict.Contains("half"))
      ExpectLeaf(dict, "half", DType::kBFloat16, {3}, {0, 1, 2});
    if (dict.Contains("wave"))
      ExpectLeaf(dict, "wave", DType::kComplex128, {3}, {0, 1, 2});
    EXPECT_EQ(
        Must(dict.GetValue("config")),
        Value(Value::Object{{"lr", 1.0},
                            {"seed", std::numeric_limits<uint64_t>::max()},
                            {"top", std::numeric_limits<double>::infinity()}}));
    EXPECT_EQ(Must(dict.GetValue("labels")),
              Value(Value::List{"cat", "bjørn", 3}));
    EXPECT_EQ(Must(Must(dict.Index({1})).GetValue("lists")),
              Value(Value::List{3, 4}));
    if (dict.Contains("jagged")) ExpectNestedLeaves(dict);
    if (dict.Contains("players")) ExpectStack(Must(dict.GetDict("players")));
  }
}

TEST(VersionOne, TheStoredArrayHasItsValuesAndNoChecksum) {
  EXPECT_TRUE(Identical(*Must(Open(Fixture("data.npy"))).As<Tensor>(),
                        Must(Counting({2, 3}).To(DType::kFloat32))));
  EXPECT_EQ(Must(Verify(Fixture("data.npy"))).integrity(),
            Integrity::kUnchecked);
}

TEST(VersionOne, TheStoredReplayBufferIsReadAndACopyIsAppendedTo) {
  const ReplayBuffer stored = Must(ReplayBuffer::Open(Fixture("replay")));
  ReplayCursor cursor;
  EXPECT_EQ(Ints(Must(stored.Read(cursor, 9)).rows, "t"),
            Numbers({2, 3, 4, 5}));
  EXPECT_EQ(Must(stored.SampleWindows(1, 4, 0)).ids, Numbers({2, 3, 4, 5}));
  EXPECT_TRUE(Must(Verify(Fixture("replay"))).differing.empty());

  const fs::path copy = Scratch();
  for (const fs::path& file : fs::directory_iterator(Fixture("replay")))
    std::ofstream(copy / file.filename()) << BytesOf(file);
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Open(copy, Access::kReadWrite));
  Must(buffer.Append(Must(TensorDict::Create({}, {{"t", Counting({}, 6)}}))));
  EXPECT_EQ(Ints(Must(buffer.Read(cursor, 9)).rows, "t"), Numbers({6}));
}

TEST(VersionOne, TheStoredMessageHasItsValues) {
  const TensorDict dict =
      DictOf(Deserialize(BytesOf("serialization/testdata/version_1.wire")));
  EXPECT_EQ(Must(dict.Keys()), std::vector<Key>({"obs", "first_column",
                                                 "tokens", "next", "task"}));
  EXPECT_EQ(dict.names(), DimNames({"time"}));
  EXPECT_TRUE(dict.is_locked());
  ExpectLeaf(dict, "obs", DType::kFloat32, {2, 3}, {1, 2, 3, 4, 5, 6});
  ExpectLeaf(dict, "first_column", DType::kFloat32, {2}, {1, 4});
  EXPECT_EQ(Must(dict.GetTensor("obs")).data(),
            Must(dict.GetTensor("first_column")).data());
  EXPECT_EQ(Ints(Must(dict.GetNested("tokens")).ToPadded()),
            Numbers({7, 0, 8, 9}));
  EXPECT_EQ(StackDim(Must(dict.GetDict("next"))), 0);
  ExpectLeaf(dict, {"next", "done"}, DType::kBool, {2}, {0, 1});
  EXPECT_EQ(Must(dict.GetValue("task")),
            Value(Value::List{"reach", Value::Object{{"speed", 0.5}}}));
}

// The stored log had 3 rows. Its writer was killed when it had applied only a
// part of the commit that adds 2 more.
class VersionOneJournal : public ::testing::Test {
 protected:
  VersionOneJournal() {
    std::ofstream(log_) << BytesOf(Fixture("journal/log.h5"));
    std::ofstream(journal_) << BytesOf(Fixture("journal/log.h5-journal"));
  }

  void ExpectAllRows(Access access) const {
    const TensorDict log = Must(OpenH5(log_, {.access = access}));
    EXPECT_EQ(log.batch_size(), Shape({5}));
    ExpectLeaf(log, "t", DType::kInt64, {5}, {0, 1, 2, 3, 4});
    ExpectLeaf(log, {"next", "x"}, DType::kFloat32, {5, 2},
               {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
    Must(CloseH5(log));
  }

  fs::path log_ = Scratch() / "log.h5";
  fs::path journal_ = log_.parent_path() / "log.h5-journal";
};

TEST_F(VersionOneJournal, AReaderSeesTheWholeCommitAndChangesNoFile) {
  ExpectAllRows(Access::kReadOnly);
  EXPECT_TRUE(Must(Verify(log_)).differing.empty());
  EXPECT_TRUE(BytesOf(log_) == BytesOf(Fixture("journal/log.h5")));
  EXPECT_TRUE(BytesOf(journal_) == BytesOf(Fixture("journal/log.h5-journal")));
}

TEST_F(VersionOneJournal, AWriterRepairsTheFileAndRemovesTheJournal) {
  ExpectAllRows(Access::kReadWrite);
  EXPECT_FALSE(fs::exists(journal_));
  EXPECT_TRUE(BytesOf(log_) != BytesOf(Fixture("journal/log.h5")));
  ExpectAllRows(Access::kReadOnly);
}

}  // namespace
}  // namespace tdict::released

int main(int argc, char** argv) {
  tdict::ServeIfWorker({{"add", tdict::released::AddOffset}},
                       {tdict::H5WireCodec()});
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
