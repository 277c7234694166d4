// HDF5 dicts through the wire, a channel and a pool of workers.
#include <array>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/map.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/h5_wire.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;

absl::StatusOr<TensorDict> Load(const MapTask& task) {
  return task.input.Materialize();
}

class H5Sending : public ::testing::Test {
 protected:
  H5Sending() { Must(SaveH5(Plain(), path_)); }

  static TensorDict Plain() {
    return Dict({6, 3},
                {{"obs", Iota({6, 3, 2})},
                 {{"next", "reward"}, Iota({6, 3}, DType::kFloat32, 100)}});
  }

  static std::string ByPath(const TensorDict& dict) {
    return Must(
        Serialize(dict, {.files_by_path = true, .codecs = {H5WireCodec()}}));
  }
  static absl::StatusOr<TensorDict> Reopen(const std::string& bytes) {
    TDICT_ASSIGN_OR_RETURN(
        const Entry entry,
        Deserialize(bytes, {.allow_paths = true, .codecs = {H5WireCodec()}}));
    return *entry.As<TensorDict>();
  }

  TempDir directory_;
  const std::filesystem::path path_ = directory_ / "data.h5";
};

TEST_F(H5Sending, RandomChainsOfViewsReachAnotherProcess) {
  std::pair<Channel, Channel> ends =
      Must(Channel::Pair({.codecs = {H5WireCodec()}}));
  Child child([&] {
    ends.first.Close();
    for (auto view = ends.second.ReceiveDict(); view.ok();
         view = ends.second.ReceiveDict())
      Must(ends.second.Send(Must(view->Materialize())));
  });
  ends.second.Close();
  const TensorDict file = Must(OpenH5(path_));
  std::mt19937_64 random(TestSeed());
  for (int round = 0; round < 50; ++round) {
    std::array<TensorDict, 2> views = {file, Plain()};
    for (int steps = round % 5; steps > 0; --steps) {
      const uint64_t kind = random() % 5;
      const auto start = static_cast<int64_t>(random() % 2);
      for (TensorDict& view : views) {
        if (kind == 0) view = Must(view.Transpose(0, -1));
        if (kind == 1) view = Must(view.Index({Slice(start, kEnd, 2)}));
        if (kind == 2) view = Must(view.Index({Slice(kEnd, kBegin, -1)}));
        if (kind == 3) view = Must(view.Unsqueeze(static_cast<int>(start)));
        if (kind == 4)
          view = start == 0 && view.Contains("next")
                     ? Must(view.GetDict("next"))
                     : Must(view.Exclude({"obs"}));
      }
    }
    ASSERT_OK(ends.first.Send(views[0]));
    ASSERT_TRUE(Must(Identical(Must(ends.first.ReceiveDict()), views[1])))
        << round;
  }
  ends.first.Close();
  EXPECT_EQ(child.Wait(), 0);
}

TEST_F(H5Sending, ANewFileArrivesWritableAndIsNotEmptied) {
  TensorDict created = Must(CreateH5(directory_ / "new.h5", {3}));
  Must(created.Set("x", Iota({3})));
  Must(created.SetNames({"time"}));
  created.Lock();
  const std::string bytes = ByPath(Must(created.Index({Slice(1, kEnd)})));
  Must(CloseH5(created));
  EXPECT_EQ(RunInChild([&] {
              const TensorDict got = Must(Reopen(bytes));
              EXPECT_THAT(IntsAt(got, "x"), ElementsAre(1, 2));
              EXPECT_THAT(got.names(), ElementsAre("time"));
              EXPECT_TRUE(got.is_locked());
              EXPECT_OK(Fill(got, 7));
              EXPECT_OK(CloseH5(got));
            }),
            0);
  EXPECT_THAT(IntsAt(OpenH5(directory_ / "new.h5"), "x"), ElementsAre(0, 7, 7));
}

TEST_F(H5Sending, AReadOnlyMemberOfAStackArrivesReadOnly) {
  const TensorDict got =
      Must(Reopen(ByPath(Must(LazyStack({Must(OpenH5(path_)), Plain()})))));
  EXPECT_EQ(IntsAt(got.Index({0}), "obs"), Range(0, 36));
  EXPECT_ERROR(kFailedPrecondition, "read-only", Fill(Must(got.Index({0})), 1));
}

TEST_F(H5Sending, BothSidesNeedTheCodecAndTheSameFile) {
  const TensorDict file = Must(OpenH5(path_));
  EXPECT_ERROR(kFailedPrecondition, "H5WireCodec", SerializeByReference(file));
  const std::string bytes = ByPath(file);
  EXPECT_ERROR(kPermissionDenied, "allow_paths",
               Deserialize(bytes, {.codecs = {H5WireCodec()}}));
  EXPECT_ERROR(kFailedPrecondition, "hdf5",
               Deserialize(bytes, {.allow_paths = true}));
  Must(SaveH5(Plain(), directory_ / "other.h5"));
  std::filesystem::rename(directory_ / "other.h5", path_);
  EXPECT_ERROR(kFailedPrecondition, "another file", Reopen(bytes));
}

TEST_F(H5Sending, AFileThatWasReplacedBeforeSendingIsNotTakenForTheNewOne) {
  const TensorDict file = Must(OpenH5(path_));
  Must(SaveH5(Must(ZerosLike(Plain())), path_,
              {.if_exists = IfExists::kReplace}));
  EXPECT_ERROR(kFailedPrecondition, "another file", Reopen(ByPath(file)));
}

TEST_F(H5Sending, AJaggedLeafWithOneRowOrEqualRowsKeepsItsAxis) {
  for (const int64_t rows : {1, 3}) {
    for (const int axis : {0, 1}) {
      const std::vector<Tensor> components(rows, Iota({2, 2}));
      const TensorDict dict =
          Dict({rows},
               {{"j", Must(NestedTensor::FromComponents(components, axis))}});
      Must(SaveH5(dict, path_, {.if_exists = IfExists::kReplace}));
      Must(SaveDirectory(dict, directory_ / "mapped",
                         {.if_exists = IfExists::kReplace}));
      for (const TensorDict& got :
           {Must(OpenH5(path_)), Must(OpenDirectory(directory_ / "mapped")),
            Must(Reopen(Must(Serialize(dict))))}) {
        EXPECT_EQ(Must(got.GetNested("j")).ragged_axis(), axis);
        EXPECT_TRUE(Must(Identical(got, dict)));
      }
    }
  }
}

TEST_F(H5Sending, ValuesAndEmptyGroupsSurviveCloningSharingAndMapping) {
  TensorDict dict = Plain();
  Must(dict.Set("task", Value("reach")));
  Must(dict.Set("hollow", Dict({6, 3})));
  Must(SaveH5(dict, path_, {.if_exists = IfExists::kReplace}));
  const TensorDict file = Must(OpenH5(path_));
  const TensorDict mapped = Must(MemmapFrom(file, directory_ / "mapped"));
  Must(SaveH5(mapped, directory_ / "again.h5"));
  for (const TensorDict& copy : {Must(file.Clone()), Must(Share(file)), mapped,
                                 Must(OpenH5(directory_ / "again.h5"))})
    EXPECT_TRUE(Must(Identical(copy, dict))) << copy.ToString();
  const TensorDict like = Must(CreateDirectory(directory_ / "like", {}, file));
  EXPECT_TRUE(Must(Identical(like, Must(ZerosLike(dict))))) << like.ToString();
  EXPECT_ERROR(kAlreadyExists, "kReplace",
               MemmapFrom(file, directory_ / "mapped"));
}

TEST_F(H5Sending, ATreeThatGrewTooDeepThroughASecondParentIsRefused) {
  const Key half(std::vector<std::string>(kMaxDepth / 2 + 1, "a"));
  TensorDict shared;
  const TensorDict deep = Dict({}, {{half, shared}});
  const TensorDict shallow = Dict({}, {{"a", shared}});
  ASSERT_OK(shared.Set(half, TensorDict()));
  EXPECT_ERROR(kInvalidArgument, "deeper",
               SaveH5(deep, directory_ / "deep.h5"));
  EXPECT_ERROR(kInvalidArgument, "deeper",
               SaveDirectory(deep, directory_ / "deep"));
  EXPECT_FALSE(Serialize(deep).ok());
  EXPECT_OK(SaveH5(shallow, directory_ / "shallow.h5"));
}

TEST_F(H5Sending, ByValueItNeedsNoCodec) {
  const Entry got = Must(Deserialize(Must(Serialize(Must(OpenH5(path_))))));
  EXPECT_TRUE(Must(Identical(*got.As<TensorDict>(), Plain())));
}

TEST_F(H5Sending, WorkersMapOneFileIntoAnother) {
  const TensorDict input = Must(OpenH5(path_));
  Must(SaveH5(Must(ZerosLike(input)), directory_ / "out.h5"));
  const TensorDict out =
      Must(OpenH5(directory_ / "out.h5", {.access = Access::kReadWrite}));
  ASSERT_OK(Must(WorkerPool::Start(2))
                .MapInto("load", input, out, {.chunk_size = 4}));
  EXPECT_TRUE(Must(Identical(out, Plain())));
  EXPECT_TRUE(Must(Identical(
      Must(Map(Load, input, {.dim = 1, .row_by_row = true, .threads = 2})),
      Plain())));
}

}  // namespace

}  // namespace tdict

int main(int argc, char** argv) {
  tdict::ServeIfWorker({{"load", tdict::Load}}, {tdict::H5WireCodec()});
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
