// Files as other programs write them, made here without tdict.
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "hdf5.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// The meta.json of a Python class. `members` ends with a comma.
std::string Meta(std::string_view type, std::string_view members) {
  return absl::StrCat("{", members, R"("_type": "<class ')", type, R"('>"})");
}

// The meta.json of a dict of batch size [2] with the leaf x, and `members`.
std::string DictMeta(std::string_view members,
                     std::string_view type = "tensordict._td.TensorDict") {
  return Meta(type, absl::StrCat(members, R"("shape": [2], "device": "cpu",
      "x": {"shape": [2], "dtype": "torch.uint8", "is_nested": false},)"));
}

std::string Safetensors(std::string_view header, std::string_view data) {
  return absl::StrCat(LittleEndian(header.size(), 8), header, data);
}

// The leaf x of these files, whose bytes are "\1\2".
Tensor X() { return Iota({2}, DType::kUInt8, 1); }

TensorDict Named(TensorDict dict, const DimNames& names) {
  Must(dict.SetNames(names));
  return dict;
}

class Foreign : public ::testing::Test {
 protected:
  void PutDict(const fs::path& folder, std::string_view meta) const {
    Put(temp_ / folder / "meta.json", meta);
    Put(temp_ / folder / "x.memmap", "\1\2");
  }

  // The content of a file with these bytes, and of one that is there already.
  std::string Read(std::string_view bytes) const {
    Put(temp_ / "file", bytes);
    return At("file");
  }
  std::string At(const char* name) const { return Content(Open(temp_ / name)); }

  TempDir temp_;
};

TEST_F(Foreign, PythonsDimensionNamesAreReadAndWritten) {
  const TensorDict dict = Named(Dict({2}, {{"x", X()}}), {"time"});
  PutDict("d", DictMeta(R"("_names": ["time"], "_format_version": 1,)"));
  EXPECT_EQ(At("d"), Content(dict));
  Put(temp_ / "stack/meta.json",
      Meta("tensordict._lazy.LazyStackedTensorDict",
           R"("stack_dim": 0, "stack_dim_name": "agent",)"));
  PutDict("stack/0", DictMeta(R"("_names": ["time"],)"));
  const TensorDict stack = Named(Must(LazyStack({dict})), {"agent", "time"});
  EXPECT_EQ(At("stack"), Content(stack));

  ASSERT_OK(Save(stack, temp_ / "ours"));
  EXPECT_THAT(ReadBytes(temp_ / "ours/meta.json"),
              HasSubstr(R"("stack_dim_name":"agent")"));
  EXPECT_THAT(ReadBytes(temp_ / "ours/0/meta.json"),
              HasSubstr(R"("_names":["time"])"));
}

TEST_F(Foreign, LaterVersionOfPythonsFormatIsRefused) {
  PutDict("d", DictMeta(R"("_format_version": 2,)"));
  EXPECT_ERROR(kUnimplemented, "meta.json", Open(temp_ / "d"));
}

TEST_F(Foreign, SubclassOfTensorDictIsADict) {
  PutDict("d", DictMeta(R"("inner": {"type": "Batch"},)", "mylib.Batch"));
  PutDict("d/inner", DictMeta("", "mylib.Batch"));
  EXPECT_EQ(At("d"), Content(Dict({2}, {{"x", X()}, {{"inner", "x"}, X()}})));
}

TEST_F(Foreign, TypedMetaDataIsAValue) {
  PutDict("d", DictMeta(R"("rate": {"type": "MetaData[int]"},)"));
  Put(temp_ / "d/rate/meta.json",
      Meta("tensordict.tensorclass.MetaData[int]", R"("data": 30,)"));
  EXPECT_EQ(At("d"), Content(Dict({2}, {{"x", X()}, {"rate", Value(30)}})));
}

TEST_F(Foreign, LoneSurrogateIsTheByteThatPythonEscaped) {
  PutDict("d", DictMeta(R"("file": {"type": "NonTensorData"},)"));
  Put(temp_ / "d/file/meta.json", Meta("tensordict.tensorclass.NonTensorData",
                                       R"("data": "caf\udce9.jpg",)"));
  ASSERT_OK(Open(temp_ / "d"));
  EXPECT_EQ(Must(Load(temp_ / "d").GetValue("file")), Value("caf\xe9.jpg"));
}

TEST_F(Foreign, PythonsStructureInSafetensorsIsReadAndWritten) {
  const TensorDict dict =
      Named(Dict({2}, {{{"sub", "x"}, X()}, {"tag", Value("hi")}}), {"time"});
  EXPECT_EQ(
      Read(Safetensors(
          R"({"sub.x": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},)"
          R"("__metadata__": {"tensordict": "{\"version\": 1, \"root\": {)"
          R"(\"batch_size\": [2], \"names\": [\"time\"], \"keys\": {)"
          R"(\"tag\": {\"non_tensor\": \"hi\"}, \"sub\": {\"td\": {)"
          R"(\"batch_size\": [2], \"names\": [\"time\"], \"keys\": {)"
          R"(\"x\": {\"tensor\": \"sub.x\"}}}}}}}"}})",
          "\1\2")),
      Content(dict));
  ASSERT_OK(Save(dict, temp_ / "ours.safetensors"));
  EXPECT_THAT(ReadBytes(temp_ / "ours.safetensors").substr(8),
              ContainsRegex(R"("tensordict":".*non_tensor)"));
}

TEST_F(Foreign, PythonsStackOfValuesInHdf5HasOneForEachRow) {
  {
    RawH5 file(temp_ / "d.h5");
    const hid_t type = file.Own(H5Tcreate(H5T_OPAQUE, 8));
    H5Tset_tag(type, "NUMPY:<i8");
    file.Add("x", H5T_STD_U8LE, {3}, "abc");
    file.Mark(file.Add("s", type, {3}, Iota({3}, DType::kInt64, 10).data()),
              "__tensordict_stack__", 3);
  }
  EXPECT_EQ(Must(Must(Load(temp_ / "d.h5").Index({1})).GetValue("s")),
            Value(11));
}

TEST_F(Foreign, EntryOfAnUnknownTypeIsOpaqueAndTheOthersRead) {
  const auto expected = [](const Shape& batch_size) {
    return Content(Dict(batch_size, {{"x", X()}, {"odd", Opaque{"odd"}}}));
  };
  const std::string meta =
      DictMeta(R"("odd": {"shape": [2], "dtype": "torch.float4_e2m1fn_x2"},)");
  PutDict("leaf", meta);
  Put(temp_ / "leaf/odd.memmap", "ab");
  EXPECT_EQ(At("leaf"), expected({2}));
  EXPECT_EQ(Tdict({"inspect", temp_ / "leaf"}).code, 0);
  EXPECT_EQ(
      Read(Zip(
          {{"meta.json", meta}, {"odd.memmap", "ab"}, {"x.memmap", "\1\2"}})),
      expected({2}));
  PutDict("child", DictMeta(R"("odd": {"type": "Odd"},)"));
  Put(temp_ / "child/odd/meta.json", Meta("mylib.Odd", ""));
  EXPECT_EQ(At("child"), expected({2}));

  const std::string json = R"({"cls": "TensorDict", "non_tensors": {},
      "leaves": {"x": ["torch.uint8", [2], 0, 2, 0],
                 "odd": ["torch.float8_e8m0fnu", [2], 2, 4, 0]},
      "cls_metadata": {"names": [null], "batch_size": [2]}})";
  EXPECT_EQ(Read("\1\2ab" + json + LittleEndian(json.size(), 8)),
            expected({2}));
  for (const char* odd :
       {R"("F4", "shape": [4])", R"("F8_E8M0", "shape": [2])"}) {
    const std::string header = absl::StrCat(
        R"({"x": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},)",
        R"("odd": {"dtype": )", odd, R"(, "data_offsets": [2, 4]}})");
    EXPECT_EQ(Read(Safetensors(header, "\1\2ab")), expected({}));
  }
}

#if H5_VERSION_GE(2, 0, 0)
TEST_F(Foreign, ComplexAndFloat8TypesOfHdf5Version2AreTensors) {
  const Tensor wave = Must(
      Iota({2}, DType::kInt64, 0x3f80000040000000).ViewAs(DType::kComplex64));
  {
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
    RawH5 file(temp_ / "d.h5", access);
    file.Own(access);
    file.Add("wave", H5T_COMPLEX_IEEE_F32LE, {2}, wave.data());
    file.Add("e4", H5T_FLOAT_F8E4M3, {2}, "\1\2");
    file.Add("e5", H5T_FLOAT_F8E5M2, {2}, "\1\2");
  }
  EXPECT_EQ(At("d.h5"),
            Content(Dict({2}, {{"wave", wave},
                               {"e4", Must(X().ViewAs(DType::kFloat8E4M3FN))},
                               {"e5", Must(X().ViewAs(DType::kFloat8E5M2))}})));
}
#endif

TEST_F(Foreign, Hdf5FindsOtherFilesBesideTheSymbolicLinkThatItWasOpenedBy) {
  fs::create_directories(temp_ / "blobs");
  fs::create_directories(temp_ / "snapshot");
  RawH5(temp_ / "blobs/a").Add("x", H5T_STD_U8LE, {2}, "\1\2");
  {
    RawH5 file(temp_ / "blobs/b");
    const hsize_t two = 2;
    const hid_t space = file.Own(H5Screate_simple(1, &two, nullptr));
    const hid_t creation = file.Own(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_virtual(creation, space, "part.h5", "x", space);
    file.Add("virtual", H5T_STD_U8LE, {2}, nullptr, creation);
    H5Lcreate_external("part.h5", "x", file.id(), "linked", H5P_DEFAULT,
                       H5P_DEFAULT);
  }
  fs::create_symlink("../blobs/a", temp_ / "snapshot/part.h5");
  fs::create_symlink("../blobs/b", temp_ / "snapshot/main.h5");
  EXPECT_EQ(
      Content(OpenH5(temp_ / "snapshot/main.h5", {.follow_external = true})),
      Content(Dict({2}, {{"virtual", X()}, {"linked", X()}})));
}

TEST_F(Foreign, StructuredArrayIsADictOfItsFields) {
  const std::string npy =
      Npy("[('x', '|u1'), ('y', '<i2', (1,))]", "(2,)", "\1\5\1\2\6\1");
  const TensorDict fields =
      Dict({2}, {{"x", X()}, {"y", Iota({2, 1}, DType::kInt16, 0x105)}});
  EXPECT_EQ(Read(npy), Content(fields));
  EXPECT_EQ(Read(Zip({{"table.npy", npy}})),
            Content(Dict({}, {{"table", fields}})));
}

TEST_F(Foreign, ArraysOfStringsAreValuesAndTimesAreIntegers) {
  const std::string letters = Content(Value(Value::List{"a", "b"}));
  EXPECT_EQ(Read(Npy("'|S1'", "(2,)", "ab")), letters);
  EXPECT_EQ(
      Read(Npy("'<U1'", "(2,)", LittleEndian('a', 4) + LittleEndian('b', 4))),
      letters);
  for (const char* descr : {"'<M8[s]'", "'<m8[ns]'"})
    EXPECT_EQ(Read(Npy(descr, "(1,)", LittleEndian(7, 8))),
              Content(Iota({1}, DType::kInt64, 7)));
}

TEST_F(Foreign, PaddingThatTheUsualReadersAcceptIsAccepted) {
  const std::string expected = Content(Dict({}, {{"x", X()}}));
  EXPECT_EQ(
      Read(Safetensors(
          R"(  {"x": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}})",
          "\1\2")),
      expected);
  EXPECT_EQ(Read(Zip({{"x.npy", Npy("'|u1'", "(2,)", "\1\2")}}) + "trailing"),
            expected);
}

TEST_F(Foreign, FolderThatIsNoDictSaysWhatCanBeOpenedInIt) {
  Put(temp_ / "hub/config.json", "{}");
  ASSERT_OK(Save(Version(1), temp_ / "hub/model.safetensors"));
  EXPECT_THAT(Open(temp_ / "hub").status().message(),
              HasSubstr("model.safetensors"));
}

}  // namespace
}  // namespace tdict
