#include "tdict/persistent/h5_dict.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/persistent/internal/hdf5/dict/h5_location.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using List = Value::List;
using Numbers = std::vector<int64_t>;

constexpr H5DatasetOptions kPacked = {
    .gzip_level = 1, .shuffle = true, .chunk_rows = 3};

DictKind H5Kind(std::string name, H5DatasetOptions datasets) {
  return {std::move(name),
          [=](const TensorDict& plain, const std::filesystem::path& path) {
            Must(SaveH5(plain, path, {.sync = false}, datasets));
            return OpenH5(path, {.access = Access::kReadWrite,
                                 .sync = false,
                                 .datasets = datasets});
          }};
}

INSTANTIATE_TEST_SUITE_P(Hdf5, Conformance,
                         ::testing::Values(H5Kind("Contiguous", {}),
                                           H5Kind("Compressed", kPacked)),
                         ::testing::PrintToStringParamName());

// Components of these lengths, which count up from `start`.
NestedTensor Frames(const Numbers& lengths, int64_t start = 0) {
  std::vector<Tensor> components;
  for (const int64_t length : lengths)
    components.push_back(
        Iota({length}, DType::kUInt8, std::exchange(start, start + length)));
  return Must(NestedTensor::FromComponents(components));
}

std::vector<Numbers> ComponentsAt(const absl::StatusOr<TensorDict>& dict,
                                  const Key& key) {
  std::vector<Numbers> components;
  for (const Tensor& component : Must(Must(Must(dict).GetNested(key)).Unbind()))
    components.push_back(Ints(component));
  return components;
}

class H5Dict : public ::testing::Test {
 protected:
  void Save(const TensorDict& dict,
            const H5DatasetOptions& datasets = {}) const {
    Must(SaveH5(dict, path_, {.if_exists = IfExists::kReplace, .sync = false},
                datasets));
  }
  TensorDict Open() const { return Must(OpenH5(path_)); }
  TensorDict Edit() const {
    return Must(OpenH5(path_, {.access = Access::kReadWrite, .sync = false}));
  }
  static TensorDict Sample() {
    return Dict({4}, {{"x", Iota({4, 3})},
                      {{"next", "y"}, Iota({4}, DType::kInt32, 10)}});
  }

  TempDir directory_;
  std::filesystem::path path_ = directory_ / "data.h5";
};

TEST_F(H5Dict, KeepsBatchSizesNamesAndTheOrderOfKeys) {
  TensorDict dict = Dict({4}, {{"z", Iota({4, 3})},
                               {"hollow", Dict({4, 7})},
                               {"é ..", Iota({4, 3})},
                               {"a", Dict({4, 3}, {{"b", Iota({4, 3, 2})}})}});
  ASSERT_OK(dict.SetNames({"time"}));
  Save(dict);
  {
    TensorDict file = Edit();
    ASSERT_OK(file.Rename("z", "y"));
    ASSERT_OK(file.Set("é ..", Iota({4})));
    ASSERT_OK(file.Delete("hollow"));
    ASSERT_OK(file.Set("hollow", Dict({4, 5})));
  }
  const TensorDict file = Open();
  EXPECT_EQ(KeysOf(file), "y é .. a a/b hollow");
  EXPECT_EQ(file.batch_size(), Shape({4}));
  EXPECT_EQ(Must(file.GetDict("hollow")).batch_size(), Shape({4, 5}));
  EXPECT_EQ(Must(file.GetDict("a")).names(), DimNames({"time", std::nullopt}));
}

TEST_F(H5Dict, ChildOfADictInMemoryDoesNotGrow) {
  Save(Dict({2}, {{"x", Iota({2})}}));
  TensorDict file = Must(OpenH5(path_, {.access = Access::kReadWrite}));
  const TensorDict rows = Dict({1}, {{"x", Iota({1}, DType::kInt64, 2)}});
  {
    const TensorDict parent = Dict({2}, {{"file", file}});
    EXPECT_FALSE(AppendH5(file, rows).ok());
    EXPECT_EQ(IntsAt(parent, {"file", "x"}), Range(0, 2));
  }
  EXPECT_OK(AppendH5(file, rows));
  EXPECT_EQ(IntsAt(file, "x"), Range(0, 3));
}

TEST_F(H5Dict, ReadsTheFixtureOfVersionTwo) {
  const std::filesystem::path fixture = "tests/fixtures/v2/number_stack.h5";
  const TensorDict file = Must(OpenH5(fixture));
  EXPECT_EQ(Must(Must(file.Index({1})).GetValue("id")), Value(20));
  EXPECT_EQ(Must(VerifyH5(fixture)).integrity(), Integrity::kOk);
}

TEST_F(H5Dict, ReadsTheFixtureOfVersionOne) {
  const std::filesystem::path fixture = "tests/fixtures/v1/data.h5";
  const TensorDict expected = SampleDict({.lazy_stacks = false});
  const TensorDict file = Must(OpenH5(fixture));
  EXPECT_TRUE(Must(Identical(file, expected))) << file.ToString();
  EXPECT_EQ(KeysOf(file), KeysOf(expected));
  EXPECT_EQ(file.names(), DimNames({"time"}));
  EXPECT_EQ(Must(file.Describe("half")).dtype, DType::kBFloat16);
  EXPECT_EQ(Must(file.GetNested("strided")).ragged_axis(), std::nullopt);
  EXPECT_EQ(Must(file.GetNested("sideways")).ragged_axis(), 1);
  EXPECT_EQ(Must(VerifyH5(fixture)).integrity(), Integrity::kOk);
}

TEST_F(H5Dict, RowsAreStackedIntoTheLeavesThatAreThere) {
  Save(Must(ZerosLike(Sample())));
  ASSERT_OK(Edit().Write(Must(LazyStack(Must(Sample().Unbind())))));
  EXPECT_TRUE(Must(Identical(Open(), Sample())));
}

TEST_F(H5Dict, FileOfOnlyValuesKeepsItsBatchSize) {
  Save(Dict({4}, {{"task", Value("reach")}}));
  EXPECT_EQ(Open().batch_size(), Shape({4}));
  EXPECT_EQ(Must(Open().GetValue("task")), Value("reach"));
}

TEST_F(H5Dict, EveryDTypeKeepsItsBitsAtAnyRank) {
  TensorDict dict;
  for (const DType dtype : AllDTypes()) {
    const Tensor bytes = Iota(
        {dtype == DType::kBool ? 2 : 2 * ElementSize(dtype)}, DType::kUInt8);
    const Tensor pair = Must(Tensor::FromStorage(bytes.storage(), dtype, {2}));
    ASSERT_OK(dict.Set({DTypeName(dtype), "pair"}, pair));
    ASSERT_OK(dict.Set({DTypeName(dtype), "scalar"}, Must(pair.Index({1}))));
    ASSERT_OK(dict.Set({DTypeName(dtype), "empty"},
                       Must(Tensor::Empty(dtype, {3, 0}))));
  }
  Save(dict, {.gzip_level = 1, .fletcher32 = true});
  const TensorDict file = Open();
  for (const Key& key :
       Must(dict.Keys({.nested = true, .leaves_only = true}))) {
    const Tensor expected = Must(dict.GetTensor(key));
    const Tensor found = Must(file.GetTensor(key));
    ASSERT_EQ(found.dtype(), expected.dtype());
    ASSERT_EQ(found.shape(), expected.shape());
    EXPECT_TRUE(std::equal(found.data(), found.data() + found.nbytes(),
                           expected.data()))
        << key.ToString();
  }
}

TEST_F(H5Dict, NonTensorValuesOfEveryKindSurvive) {
  const List values = {Value(),
                       true,
                       -7,
                       0.1,
                       "héllo",
                       "",
                       std::string("a\0b", 3),
                       Value::BigInteger{"123456789012345678901234567890"},
                       List{},
                       List{1, 2},
                       List{1, 2.0},
                       List{"é", "", "𝄞x"},
                       List{List{true}, List{false}},
                       List{List{1}, List{}},
                       Value::Object{{"k", List{Value()}}}};
  TensorDict dict = Dict({std::ssize(values)},
                         {{"each", Must(NonTensor::PerElement(values))}});
  for (size_t i = 0; i < values.size(); ++i)
    ASSERT_OK(dict.Set(std::to_string(i), values[i]));
  Save(dict);
  const TensorDict file = Open();
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_EQ(Must(file.GetValue(std::to_string(i))), values[i]);
    EXPECT_EQ(
        Must(Must(file.Index({static_cast<int64_t>(i)})).GetValue("each")),
        values[i]);
  }
  EXPECT_EQ(Must(Must(file.Clone()).GetValue("4")), Value("héllo"));
  EXPECT_EQ(Must(VerifyH5(path_)).integrity(), Integrity::kOk);
}

TEST_F(H5Dict, WritingToSomeRowsOfAValueGivesEachRowItsOwn) {
  Save(Dict({3}, {{"task", Value("reach")}}));
  {
    const TensorDict file = Edit();
    ASSERT_OK(SetH5Attribute(file, "task", "unit", "none"));
    ASSERT_OK(file.WriteAt("task", {1}, Value("push")));
    ASSERT_OK(file.WriteAt("task", {0}, Value("lift")));
    ASSERT_OK(file.WriteAt("task", {2}, Value(5)));
  }
  EXPECT_EQ(Must(Open().GetValue("task")), Value(List{"lift", "push", 5}));
  EXPECT_EQ(Must(GetH5Attributes(Open(), "task")),
            Value::Object({{"unit", "none"}}));
}

TEST_F(H5Dict, NestedLeavesAreIndexedAndWrittenByComponent) {
  const NestedTensor jagged = Must(NestedTensor::FromComponents(
      {Iota({2, 1}), Iota({2, 1}, DType::kInt64, 5), Iota({2, 2})}, 1));
  Save(Dict({3}, {{"frames", Frames({2, 0, 3})}, {"jagged", jagged}}), kPacked);
  const TensorDict file = Edit();
  EXPECT_EQ(Must(file.Describe("jagged")).shape, Shape({3, 2, -1}));
  EXPECT_EQ(ComponentsAt(file.Gather({2, 0, 2}), "frames"),
            std::vector<Numbers>({{2, 3, 4}, {0, 1}, {2, 3, 4}}));
  EXPECT_EQ(ComponentsAt(file.Index({Slice(1, 3)}), "jagged"),
            std::vector<Numbers>({{5, 6}, {0, 1, 2, 3}}));
  EXPECT_EQ(Must(Must(file.Gather({})).GetNested("jagged")).ragged_axis(), 1);
  EXPECT_EQ(Must(Must(file.Index({2})).Describe("frames")).shape, Shape({3}));
  ASSERT_OK(file.WriteAt("frames", {2}, Iota({3}, DType::kUInt8, 50)));
  EXPECT_ERROR(kInvalidArgument, "frames",
               file.Write("frames", Frames({2, 1, 3})));
  EXPECT_EQ(ComponentsAt(file, "frames"),
            std::vector<Numbers>({{0, 1}, {}, {50, 51, 52}}));
}

TEST_F(H5Dict, RowsMayBeUnsortedRepeatedOrNegative) {
  Save(Dict({8}, {{"x", Iota({8})}}));
  const TensorDict file = Edit();
  EXPECT_EQ(IntsAt(file.Gather({5, 2, 2, -1}), "x"), Numbers({5, 2, 2, 7}));
  ASSERT_OK(file.Scatter({5, 2, 2, -1},
                         Dict({4}, {{"x", Iota({4}, DType::kInt64, 20)}})));
  EXPECT_EQ(IntsAt(file, "x"), Numbers({0, 1, 22, 3, 4, 20, 6, 23}));
  EXPECT_ERROR(kInvalidArgument, "float32",
               file.Write("x", Iota({8}, DType::kFloat32)));
}

TEST_F(H5Dict, GathersHundredsOfThousandsOfRowsByEveryPath) {
  constexpr int64_t kRows = 2'600'000;
  Numbers rows(600'000);
  std::mt19937_64 random(TestSeed());
  for (int64_t& row : rows) row = static_cast<int64_t>(random() % kRows);
  const TensorDict dict = Dict({kRows}, {{"x", Iota({kRows}, DType::kInt32)}});
  for (const H5DatasetOptions& datasets :
       {H5DatasetOptions{}, {.appendable = true}, {.fletcher32 = true}}) {
    Save(dict, datasets);
    EXPECT_TRUE(IntsAt(Open().Gather(rows), "x") == rows);
  }
}

TEST_F(H5Dict, LeafLargerThanAPieceIsSavedAndWrittenWhole) {
  const Tensor large = Iota({2, 1'100'000});
  Save(Dict({2}, {{"x", large}}));
  ASSERT_OK(Edit().Scatter({1, 0}, Dict({2}, {{"x", large}})));
  ASSERT_OK(SaveH5(Must(Open().Index({Slice(1, kBegin, -1)})),
                   directory_ / "copy.h5", {.sync = false}));
  const Tensor copy = Must(Must(OpenH5(directory_ / "copy.h5")).GetTensor("x"));
  EXPECT_TRUE(std::equal(copy.data(), copy.data() + copy.nbytes(), large.data(),
                         large.data() + large.nbytes()));
  EXPECT_EQ(Must(VerifyH5(directory_ / "copy.h5")).integrity(), Integrity::kOk);
}

TEST_F(H5Dict, ReadOnlyFileRefusesEveryChange) {
  Save(Sample());
  const std::string before = ReadBytes(path_);
  TensorDict file = Open();
  EXPECT_ERROR(kFailedPrecondition, "read-only", file.Set("z", Iota({4})));
  EXPECT_ERROR(kFailedPrecondition, "read-only", file.Write(Sample()));
  EXPECT_ERROR(kFailedPrecondition, "read-only", file.Delete("x"));
  EXPECT_ERROR(kFailedPrecondition, "read-only", AppendH5(file, Sample()));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               SetH5Attribute(file, {}, "a", 1));
  EXPECT_ERROR(kFailedPrecondition, "CloseH5",
               OpenH5(path_, {.access = Access::kReadWrite}));
  EXPECT_OK(file.SetBatchSize({}));
  ASSERT_OK(CloseH5(file));
  EXPECT_EQ(IntsAt(Edit(), "x"), Range(0, 12));
  EXPECT_EQ(ReadBytes(path_), before);
}

TEST_F(H5Dict, RefusedSaveOrSetLeavesTheOldData) {
  Save(Sample());
  const SaveOptions replace = {.if_exists = IfExists::kReplace};
  EXPECT_ERROR(kAlreadyExists, "data.h5", SaveH5(Dict({}), path_));
  EXPECT_ERROR(kAlreadyExists, "data.h5", CreateH5(path_, {}));
  EXPECT_ERROR(kInvalidArgument, "gzip_level",
               SaveH5(Sample(), path_, replace, {.gzip_level = 10}));
  EXPECT_ERROR(kInvalidArgument, "chunk_rows",
               OpenH5(path_, {.datasets = {.chunk_rows = -1}}));
  EXPECT_ERROR(kInvalidArgument, "\"p\"",
               SaveH5(Dict({}, {{"p", Opaque{"pickle"}}}), path_, replace));
  EXPECT_ERROR(kCancelled, "enough",
               SaveH5(Sample(), path_,
                      {.if_exists = IfExists::kReplace,
                       .progress = [](int64_t done, int64_t total) {
                         return done == total ? absl::CancelledError("enough")
                                              : absl::OkStatus();
                       }}));
  TensorDict file = Edit();
  for (const std::string& name : {std::string("a/b"), std::string(),
                                  std::string("."), std::string("a\0", 2)}) {
    EXPECT_ERROR(kInvalidArgument, "cannot hold the key",
                 SaveH5(Dict({}, {{name, Iota({})}}), path_, replace));
    EXPECT_ERROR(kInvalidArgument, "cannot hold the key",
                 file.Set(name, Iota({4})));
    EXPECT_ERROR(kInvalidArgument, "cannot hold the key",
                 file.Rename("x", name));
  }
  EXPECT_FALSE(file.Contains("next/y"));
  EXPECT_ERROR(kInvalidArgument, "dimensions",
               file.Set("x", Iota(internal::Concat({4}, Shape(32, 1)))));
  EXPECT_ERROR(kFailedPrecondition, "Materialize()",
               Must(file.Index({0})).Set("z", Iota({})));
  EXPECT_EQ(IntsAt(file, "x"), Range(0, 12));
  EXPECT_EQ(directory_.List(), std::vector<std::string>{"data.h5"});
}

TEST_F(H5Dict, LazyStackIsSavedAsPlainLeavesOrRefused) {
  const auto stack = [](const Key& key, const Shape& shape) {
    return Must(LazyStack({Dict({}, {{"x", Iota({2})}}),
                           Dict({}, {{"x", Iota(shape, DType::kInt64, 2)},
                                     {key, Iota(shape, DType::kInt64, 2)}})}));
  };
  EXPECT_ERROR(kInvalidArgument, "rare", SaveH5(stack("rare", {2}), path_));
  Save(stack("x", {3}));
  EXPECT_EQ(ComponentsAt(Open(), "x"),
            std::vector<Numbers>({{0, 1}, {2, 3, 4}}));
  Save(stack("x", {2}));
  EXPECT_EQ(IntsAt(Open(), "x"), Range(0, 4));
}

TEST_F(H5Dict, SavingOverItsOwnFileKeepsTheDataAndTheReader) {
  Save(Sample());
  const TensorDict old = Open();
  Save(Must(old.Index({Slice(2, 4)})));
  EXPECT_EQ(IntsAt(Open(), "x"), Range(6, 12));
  EXPECT_EQ(IntsAt(old, "x"), Range(0, 12));
}

TEST_F(H5Dict, CompressionReachesChildrenAndLaterLeaves) {
  const Tensor zeros = Must(Tensor::Zeros(DType::kInt64, {100'000}));
  ASSERT_OK(SaveH5(Dict({}, {{{"a", "b"}, zeros}}), path_,
                   {.compression = Compression::kDeflate}));
  ASSERT_OK(Must(OpenH5(path_, {.access = Access::kReadWrite,
                                .datasets = {.gzip_level = 1}}))
                .Set({"a", "c", "d"}, zeros));
  EXPECT_LT(std::filesystem::file_size(path_), 80'000);
}

TEST_F(H5Dict, OpensASubtreeOrWithAGivenBatchSize) {
  Save(Sample());
  EXPECT_EQ(KeysOf(OpenH5(path_, {.subtree = "next"})), "y");
  EXPECT_ERROR(kNotFound, "absent", OpenH5(path_, {.subtree = "absent"}));
  EXPECT_ERROR(kInvalidArgument, "not a group",
               OpenH5(path_, {.subtree = "x"}));
  EXPECT_EQ(Must(OpenH5(path_, {.batch_size = Shape()})).rank(), 0);
  EXPECT_ERROR(kInvalidArgument, "\"y\"",
               OpenH5(path_, {.batch_size = Shape{4, 3}}));
  ASSERT_OK(Edit().SetBatchSize({}));
  EXPECT_EQ(Open().rank(), 0);
}

TEST_F(H5Dict, OperationsOverAllLeavesWriteThrough) {
  Save(Dict({},
            {{"scalar", Iota({}, DType::kBFloat16)}, {{"a", "b"}, Iota({3})}}),
       kPacked);
  ASSERT_OK(Fill(Edit(), 7));
  EXPECT_EQ(IntsAt(Open(), "scalar"), Numbers({7}));
  EXPECT_EQ(IntsAt(Open(), {"a", "b"}), Numbers({7, 7, 7}));
}

TEST_F(H5Dict, ClosingThroughAChildEndsEveryHandleAndFreesTheFile) {
  Save(Sample());
  const int descriptors = CountDescriptors();
  const TensorDict file = Edit();
  const TensorDict view = Must(file.Index({1}));
  const Tensor kept = Must(file.GetTensor("x"));
  ASSERT_OK(CloseH5(Must(file.GetDict("next"))));
  EXPECT_OK(CloseH5(file));
  EXPECT_ERROR(kFailedPrecondition, "closed", view.Get("x"));
  EXPECT_ERROR(kFailedPrecondition, "closed", file.Gather({0}));
  EXPECT_ERROR(kInvalidArgument, "not in an HDF5 file", CloseH5(Sample()));
  EXPECT_EQ(Ints(kept), Range(0, 12));
  EXPECT_EQ(CountDescriptors(), descriptors);
  EXPECT_EQ(CountMappings(path_.native()), 0);
}

TEST_F(H5Dict, SecondOpeningSeesWritesAndIsToldOfNewKeys) {
  Save(Sample());
  TensorDict writer = Edit();
  TensorDict other = Edit();
  ASSERT_OK(writer.Write("x", Iota({4, 3}, DType::kInt64, 5)));
  EXPECT_EQ(IntsAt(other, "x"), Range(5, 17));
  ASSERT_OK(writer.Delete("next"));
  EXPECT_ERROR(kFailedPrecondition, "open it again", other.Set("z", Iota({4})));
}

TensorDict Step(int64_t step, const Value& note) {
  return Dict({1}, {{"x", Iota({1, 2}, DType::kInt64, 2 * step)},
                    {{"camera", "jpeg"}, Frames({step + 1}, step)},
                    {"note", note},
                    {"task", Value("reach")}});
}

TEST_F(H5Dict, AppendGrowsEveryKindOfLeafAndEveryChild) {
  TensorDict log =
      Must(CreateH5(path_, {0}, {.sync = false, .datasets = kPacked}));
  ASSERT_OK(AppendH5(log, Step(0, "a")));
  const TensorDict camera = Must(log.GetDict("camera"));
  const TensorDict early = Must(log.Index({Slice()}));
  ASSERT_OK(AppendH5(log, Step(1, "b")));
  ASSERT_OK(AppendH5(log, Step(2, 5)));
  EXPECT_EQ(camera.batch_size(), Shape({3}));
  EXPECT_EQ(ComponentsAt(early, {"camera", "jpeg"}),
            std::vector<Numbers>({{0}}));
  ASSERT_OK(CloseH5(log));
  const TensorDict file = Open();
  EXPECT_EQ(KeysOf(file), "x camera camera/jpeg note task");
  EXPECT_EQ(IntsAt(file, "x"), Range(0, 6));
  EXPECT_EQ(ComponentsAt(file, {"camera", "jpeg"}),
            std::vector<Numbers>({{0}, {1, 2}, {2, 3, 4}}));
  EXPECT_EQ(Must(file.GetValue("note")), Value(List{"a", "b", 5}));
  EXPECT_EQ(Must(file.GetValue("task")), Value("reach"));
}

TEST_F(H5Dict, AppendRewritesLeavesOfFixedLengthAndKeepsTheirAttributes) {
  Save(Step(0, "a"));
  TensorDict log = Edit();
  ASSERT_OK(SetH5Attribute(log, "x", "units", List{"m", "s"}));
  ASSERT_OK(AppendH5(log, Step(1, "a")));
  EXPECT_EQ(IntsAt(log, "x"), Range(0, 4));
  EXPECT_EQ(ComponentsAt(log, {"camera", "jpeg"}),
            std::vector<Numbers>({{0}, {1, 2}}));
  EXPECT_EQ(Must(GetH5Attributes(log, "x")),
            Value::Object({{"units", List{"m", "s"}}}));
}

TEST_F(H5Dict, RefusedAppendChangesNothing) {
  Save(Sample());
  const std::string before = ReadBytes(path_);
  TensorDict log = Edit();
  TensorDict child = Must(log.GetDict("next"));
  TensorDict rows = Sample();
  EXPECT_ERROR(kFailedPrecondition, "parent",
               AppendH5(child, Must(rows.GetDict("next"))));
  EXPECT_ERROR(kInvalidArgument, "Unsqueeze",
               AppendH5(log, Must(rows.Index({0}))));
  EXPECT_ERROR(kInvalidArgument, "next",
               AppendH5(log, Must(rows.Select({"x"}))));
  ASSERT_OK(rows.Set("extra", Iota({4})));
  EXPECT_ERROR(kNotFound, "extra", AppendH5(log, rows));
  ASSERT_OK(rows.Set({"next", "y"}, Iota({4})));
  EXPECT_ERROR(kInvalidArgument, "int32[4]", AppendH5(log, rows));
  log.Lock();
  EXPECT_ERROR(kFailedPrecondition, "locked", AppendH5(log, Sample()));
  ASSERT_OK(CloseH5(log));
  EXPECT_EQ(ReadBytes(path_), before);
}

TEST_F(H5Dict, AttributesAreSetReplacedAndDeleted) {
  Save(Sample());
  {
    const TensorDict file = Edit();
    ASSERT_OK(SetH5Attribute(file, {}, "rate", 30));
    ASSERT_OK(SetH5Attribute(file, {}, "rate", 29.97));
    ASSERT_OK(SetH5Attribute(file, {}, "gone", true));
    ASSERT_OK(SetH5Attribute(file, {"next", "y"}, "grid",
                             List{List{1, 2}, List{3, 4}}));
    ASSERT_OK(DeleteH5Attribute(file, {}, "gone"));
    EXPECT_ERROR(kNotFound, "gone", DeleteH5Attribute(file, {}, "gone"));
    EXPECT_ERROR(kInvalidArgument, "regular lists",
                 SetH5Attribute(file, {}, "mixed", List{1, "a"}));
    EXPECT_ERROR(kInvalidArgument, "4000",
                 SetH5Attribute(file, {}, "long", List(4001, 1)));
    EXPECT_ERROR(kInvalidArgument, "tdict.",
                 SetH5Attribute(file, {}, "tdict.version", 2));
  }
  EXPECT_EQ(Must(GetH5Attributes(Open())), Value::Object({{"rate", 29.97}}));
  EXPECT_EQ(Must(GetH5Attributes(Open(), {"next", "y"})),
            Value::Object({{"grid", List{List{1, 2}, List{3, 4}}}}));
}

TEST_F(H5Dict, VerificationNamesTheLeafThatChanged) {
  const Tensor marked = Iota({2, 8}, DType::kUInt8, 'A');
  Save(Dict({2}, {{"x", Iota({2})},
                  {"frames", Frames({1, 2})},
                  {{"a", "marked"}, marked}}));
  EXPECT_EQ(Must(VerifyH5(path_)).integrity(), Integrity::kOk);
  ASSERT_OK(Edit().WriteAt("x", {0}, Iota({})));
  std::string bytes = ReadBytes(path_);
  bytes.at(bytes.find("ABCDEFGHIJKLMNOP")) = 'a';
  WriteBytes(path_, bytes);
  const Verification verification = Must(VerifyH5(path_));
  EXPECT_EQ(verification.differing, std::vector<Key>({Key{"a", "marked"}}));
  EXPECT_EQ(verification.unchecked, std::vector<Key>({"x"}));
  ASSERT_OK(SealH5(path_));
  EXPECT_EQ(Must(VerifyH5(path_)).integrity(), Integrity::kOk);
}

TEST_F(H5Dict, SaysWhatIsWrongWithAFileThatIsNotWhole) {
  EXPECT_ERROR(kNotFound, "data.h5",
               OpenH5(path_, {.access = Access::kReadWrite}));
  Save(Sample());
  const std::string bytes = ReadBytes(path_);
  const std::string cut = bytes.substr(0, bytes.size() / 2);
  for (const auto& [content, words] :
       std::vector<std::pair<std::string, std::string>>{
           {cut, "truncated"},
           {"", "empty"},
           {"plain text", "signature"},
           {"version https://git-lfs.github.com/spec/v1\n", "LFS"}}) {
    WriteBytes(path_, content);
    EXPECT_ERROR(kDataLoss, words,
                 OpenH5(path_, {.access = Access::kReadWrite}));
    EXPECT_EQ(Must(IsH5File(path_)), content == cut);
    EXPECT_EQ(ReadBytes(path_), content);
  }
}

TEST_F(H5Dict, LocationReopensTheSameViewAndNeverEmptiesTheFile) {
  TensorDict file = Must(CreateH5(path_, {4}, {.sync = false}));
  ASSERT_OK(file.Update(Sample()));
  ASSERT_OK(file.SetNames({"time"}));
  TensorDict view = Must(Must(file.Exclude({"x"})).Index({Slice(1, 4, 2)}));
  view.Lock();
  internal::H5Location location = Must(internal::LocateH5(view));
  ASSERT_OK(CloseH5(file));
  const TensorDict again = Must(internal::ReopenH5(location));
  EXPECT_EQ(KeysOf(again), "next next/y");
  EXPECT_EQ(IntsAt(again, {"next", "y"}), Numbers({11, 13}));
  EXPECT_EQ(again.names(), DimNames({"time"}));
  EXPECT_TRUE(again.is_locked());
  EXPECT_OK(again.Write({"next", "y"}, Iota({2}, DType::kInt32)));
  location.window.value().origin[0] = 2;
  EXPECT_ERROR(kInvalidArgument, "window", internal::ReopenH5(location));
}

}  // namespace

}  // namespace tdict
