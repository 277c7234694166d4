#include "tdict/serialization/wire.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kFixture = "serialization/testdata/version_1.wire";

TensorDict AsDict(const absl::StatusOr<Entry>& entry) {
  return *Must(entry).As<TensorDict>();
}
Tensor AsTensor(const absl::StatusOr<Entry>& entry) {
  return *Must(entry).As<Tensor>();
}
TensorDict ByValue(const TensorDict& dict) {
  return AsDict(Deserialize(Must(Serialize(dict))));
}

// A message as wire.proto documents it, made without the library.
std::string Framed(const wire::Header& header, const std::string& payload) {
  const uint64_t size = header.ByteSizeLong();
  std::string bytes = "\x89TDWIRE\n";
  bytes.append(reinterpret_cast<const char*>(&size), sizeof(size));
  bytes += header.SerializeAsString();
  bytes.resize((bytes.size() + 63) / 64 * 64);
  return bytes + payload;
}

// {"a": uint8[2, 2]} of batch size [2], over four bytes of payload.
wire::Header SmallHeader() {
  wire::Header header;
  header.set_version(1);
  header.set_payload_size(4);
  header.add_regions()->set_size(4);
  header.mutable_regions(0)->set_payload_offset(0);
  wire::Dict& dict = *header.add_nodes()->mutable_dict();
  dict.set_child_count(1);
  dict.add_batch_size(2);
  wire::Node& leaf = *header.add_nodes();
  leaf.set_name("a");
  leaf.mutable_tensor()->set_dtype(wire::DTYPE_UINT8);
  leaf.mutable_tensor()->add_shape(2);
  leaf.mutable_tensor()->add_shape(2);
  return header;
}

absl::StatusOr<Entry> DeserializeEdited(
    absl::FunctionRef<void(wire::Header&, wire::Tensor&)> edit) {
  wire::Header header = SmallHeader();
  edit(header, *header.mutable_nodes(1)->mutable_tensor());
  return Deserialize(Framed(header, "\1\2\3\4"));
}

TEST(Wire, ReadsAMessageBuiltFromTheSchemaAlone) {
  EXPECT_THAT(
      IntsAt(AsDict(Deserialize(Framed(SmallHeader(), "\1\2\3\4"))), "a"),
      ElementsAre(1, 2, 3, 4));
}

TEST(Wire, StillReadsTheStoredMessageOfVersionOne) {
  const TensorDict dict = AsDict(Deserialize(ReadBytes(kFixture)));
  EXPECT_EQ(KeysOf(dict), "obs first_column tokens next next/done task");
  EXPECT_THAT(dict.names(), ElementsAre("time"));
  EXPECT_TRUE(dict.is_locked());
  EXPECT_EQ(Must(dict.GetTensor("obs")).dtype(), DType::kFloat32);
  EXPECT_THAT(IntsAt(dict, "obs"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(IntsAt(dict, "first_column"), ElementsAre(1, 4));
  EXPECT_THAT(Ints(Must(Must(dict.GetNested("tokens")).Component(1))),
              ElementsAre(8, 9));
  EXPECT_EQ(StackDim(Must(dict.GetDict("next"))), 0);
  EXPECT_THAT(IntsAt(dict, {"next", "done"}), ElementsAre(0, 1));
  EXPECT_EQ(Must(dict.GetValue("task")),
            Value(Value::List{"reach", Value::Object{{"speed", 0.5}}}));
}

TEST(Wire, EveryDTypeArrivesWithItsBytes) {
  for (const DType dtype : AllDTypes()) {
    const Tensor sent =
        Must(Tensor::FromStorage(Iota({6}).storage(), dtype, {1}));
    const Tensor got = AsTensor(Deserialize(Must(Serialize(sent))));
    EXPECT_EQ(got.dtype(), dtype);
    EXPECT_TRUE(
        std::ranges::equal(got.storage().bytes(),
                           sent.storage().bytes().first(ElementSize(dtype))));
  }
}

TEST(Wire, KeysKeepTheirOrderWhateverTheyAreCalled) {
  const TensorDict sent = Dict({1}, {{{"size", "cls"}, Iota({1})},
                                     {"leaves", Value(1)},
                                     {"<NJT>x", Iota({1})},
                                     {"non_tensors", Dict({1})},
                                     {"", Iota({1})},
                                     {"\xff", Iota({1, 0})}});
  EXPECT_EQ(Must(ByValue(sent).Keys({.nested = true})),
            Must(sent.Keys({.nested = true})));
}

TEST(Wire, NamesLocksAndAccessArriveEachTime) {
  TensorDict child = Dict({2, 3}, {{"frozen", Iota({2, 3}).AsReadOnly()}});
  Must(child.SetNames({"time", "agent"}));
  TensorDict sent = Dict({2}, {{"child", child}, {"free", Iota({2})}});
  Must(sent.GetDict("child")).Lock();
  const std::string bytes = Must(Serialize(sent));
  for (int time = 0; time < 2; ++time) {
    const TensorDict got = AsDict(Deserialize(bytes));
    EXPECT_FALSE(got.is_locked());
    EXPECT_TRUE(Must(got.GetDict("child")).is_locked());
    EXPECT_THAT(Must(got.GetDict("child")).names(),
                ElementsAre("time", "agent"));
    EXPECT_EQ(Must(got.GetTensor({"child", "frozen"})).access(),
              Access::kReadOnly);
    EXPECT_EQ(Must(got.GetTensor("free")).access(), Access::kReadWrite);
  }
}

TEST(Wire, NonTensorLeavesOfEveryTypeArrive) {
  const Value all =
      Value::List{Value(),
                  true,
                  -7,
                  uint64_t{1} << 63,
                  std::nan(""),
                  std::string("a\0b", 3),
                  Value::List{},
                  Value::Object{{"z", 1}, {"a", Value::List{2.5}}}};
  const TensorDict got = ByValue(
      Dict({2}, {{"one", all},
                 {"each", Must(NonTensor::PerElement({"x", all}))},
                 {"blob", Opaque{"pickle", Iota({3}, DType::kUInt8)}}}));
  EXPECT_EQ(Must(got.GetValue("one")), all);
  EXPECT_EQ(Must(Must(got.Index({1})).GetValue("each")), all);
  const Opaque blob = *Must(got.Get("blob")).As<Opaque>();
  EXPECT_EQ(blob.description, "pickle");
  EXPECT_THAT(Ints(blob.bytes.value_or(Tensor())), ElementsAre(0, 1, 2));
}

TEST(Wire, DictsAndValuesMayBeDeeperThanProtobufRecurses) {
  Value value = 1;
  TensorDict dict = Dict({});
  for (int level = 0; level < 120; ++level) value = Value::List{value};
  Must(dict.Set(Key(std::vector<std::string>(120, "d")), value));
  EXPECT_TRUE(Must(Identical(ByValue(dict), dict)));
  for (int level = 0; level < kMaxDepth; ++level) value = Value::List{value};
  EXPECT_ERROR(kResourceExhausted, "levels", Serialize(value));
}

TEST(Wire, TheSizeFollowsTheView) {
  const Tensor large = Iota({1000, 1000});
  const auto size = [](const TensorDict& dict) {
    return Must(Serialize(dict)).size();
  };
  const auto part = [&](IndexSpan index) { return Must(large.Index(index)); };
  EXPECT_LT(size(Dict({}, {{"row", part({7})}})), 8200);
  EXPECT_LT(
      size(Dict({}, {{"a", part({Slice(), 0})}, {"b", part({Slice(), 999})}})),
      16200);
  EXPECT_LT(size(Dict({}, {{"now", part({Slice(0, -1), 3})},
                           {"next", part({Slice(1, kEnd), 3})}})),
            8200);
  EXPECT_LT(size(Dict({}, {{"wide", Must(part({7}).Expand({1000, 1000}))}})),
            8200);
  const NestedTensor jagged =
      Must(NestedTensor::Jagged(large, Iota({1001}), 0));
  EXPECT_LT(size(Dict({}, {{"few", Must(jagged.Index(Slice(5, 9, 2)))}})),
            16400);
}

TEST(Wire, SlidingWindowsAreNotWrittenOut) {
  const Tensor windows = Must(Tensor::FromStorage(
      Iota({100}).storage(), DType::kInt64, Shape(40, 2), 8, Shape(40, 2)));
  const std::string bytes = Must(Serialize(windows));
  EXPECT_LT(bytes.size(), 1000);
  EXPECT_THAT(
      Ints(Must(
          AsTensor(Deserialize(bytes)).Index(std::vector<IndexItem>(38, 1)))),
      ElementsAre(77, 79, 79, 81));
}

TEST(Wire, TwoKeysOfOneTensorAreSentOnceAndStillAlias) {
  const Tensor tensor = Iota({1000});
  const TensorDict sent = Dict({}, {{"a", tensor}, {"b", tensor}});
  EXPECT_LT(Must(Serialize(sent)).size(), 8200);
  const TensorDict got = ByValue(sent);
  Must(Must(got.GetTensor("a")).Fill(5));
  EXPECT_EQ(IntsAt(got, "b"), std::vector<int64_t>(1000, 5));
}

TEST(Wire, RandomViewsOfOneTensorShareTheSameElementsOnArrival) {
  std::mt19937_64 random(TestSeed());
  const auto slice = [&] {
    const auto start = static_cast<int64_t>(random() % 6);
    const auto step = static_cast<int64_t>(1 + random() % 2);
    return random() % 4 == 0
               ? Slice(start, kBegin, -step)
               : Slice(start, start + static_cast<int64_t>(random() % 5), step);
  };
  for (int round = 0; round < 500; ++round) {
    const Tensor base = Iota({6, 6, 6}, DType::kInt32);
    TensorDict sent = Dict({});
    for (const char* name : {"a", "b", "c"}) {
      Must(sent.Set(name,
                    Must(Must(base.Index({slice(), slice(), slice()}))
                             .Transpose(0, static_cast<int>(random() % 3)))));
    }
    const TensorDict got = ByValue(sent);
    ASSERT_TRUE(Must(Identical(got, sent))) << round;
    for (const TensorDict& dict : {sent, got}) Must(Fill(dict, "a", -1));
    ASSERT_TRUE(Must(Identical(got, sent))) << round;
  }
}

TEST(Wire, AStorageArrivesWholeAndKeepsItsAccess) {
  const Storage sent =
      Storage::WrapReadOnly(std::as_bytes(std::span("abc", 3)));
  const Storage got = Must(DeserializeStorage(Must(Serialize(sent))));
  EXPECT_EQ(got.bytes(), sent.bytes());
  EXPECT_EQ(got.access(), Access::kReadOnly);
  EXPECT_ERROR(kInvalidArgument, "expected a storage",
               DeserializeStorage(Must(Serialize(Iota({2})))));
}

TEST(Wire, APathIsOpenedOnlyWhereAllowedAndOnlyIfItIsTheSameFile) {
  const TempDir directory;
  const Tensor sent = Must(MemmapFrom(Iota({1000}), {.path = directory / "t"}));
  const std::string bytes = Must(Serialize(sent, {.files_by_path = true}));
  EXPECT_LT(bytes.size(), 1000);
  EXPECT_ERROR(kPermissionDenied, "allow_paths", Deserialize(bytes));
  Must(AsTensor(Deserialize(bytes, {.allow_paths = true})).Fill(3));
  EXPECT_EQ(Ints(sent)[999], 3);

  std::filesystem::resize_file(directory / "t", 100);
  EXPECT_ERROR(kDataLoss, "cut short",
               Deserialize(bytes, {.allow_paths = true}));
  Must(MemmapFrom(Iota({1000}),
                  {.path = directory / "t", .if_exists = IfExists::kReplace}));
  EXPECT_ERROR(kFailedPrecondition, "another file",
               Deserialize(bytes, {.allow_paths = true}));
  std::filesystem::remove(directory / "t");
  EXPECT_ERROR(kNotFound, "/t", Deserialize(bytes, {.allow_paths = true}));
  EXPECT_THAT(directory.List(), IsEmpty());
}

TEST(Wire, CopyOnWriteDataArrivesWithItsPrivateChanges) {
  const TempDir directory;
  Must(MemmapFrom(Iota({2}), {.path = directory / "t"}));
  const Tensor sent = Must(MapTensor(directory / "t", DType::kInt64, {2},
                                     {.access = Access::kCopyOnWrite}));
  Must(sent.Fill(9));
  EXPECT_THAT(Ints(AsTensor(Deserialize(Must(SerializeByReference(sent))))),
              ElementsAre(9, 9));
}

TEST(Wire, MemoryThatItsSenderCouldShrinkIsRefusedUnlessAllowed) {
  const int fd = memfd_create("unsealed", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(fd, 16), 0);
  const WireMessage message = Must(SerializeByReference(
      Must(MapTensor(Must(Handler::Adopt(fd)), DType::kInt64, {2}))));
  EXPECT_ERROR(kPermissionDenied, "allow_unsealed", Deserialize(message));
  EXPECT_THAT(Ints(AsTensor(Deserialize(message, {.allow_unsealed = true}))),
              ElementsAre(0, 0));
}

TEST(Wire, AMissingOrSmallerHandlerIsRefused) {
  WireMessage message =
      Must(SerializeByReference(Must(Share(Dict({}, {{"a", Iota({1000})}})))));
  message.handlers = {Must(Handler::Create(8))};
  EXPECT_ERROR(kDataLoss, "has 8 bytes", Deserialize(message));
  EXPECT_ERROR(kDataLoss, "descriptor 0", Deserialize(message.bytes));
}

TEST(Wire, AHeaderThatDisagreesWithItselfIsRefused) {
  EXPECT_ERROR(
      kUnimplemented, "version 2",
      DeserializeEdited([](auto& header, auto&) { header.set_version(2); }));
  EXPECT_ERROR(
      kDataLoss, "does not fit",
      DeserializeEdited([](auto&, auto& leaf) { leaf.set_byte_offset(1); }));
  EXPECT_ERROR(kDataLoss, "does not fit",
               DeserializeEdited([](auto&, auto& leaf) {
                 leaf.add_strides(-2);
                 leaf.add_strides(1);
               }));
  EXPECT_ERROR(
      kDataLoss, "batch size",
      DeserializeEdited([](auto&, auto& leaf) { leaf.set_shape(0, 1); }));
  EXPECT_ERROR(kDataLoss, "region 1", DeserializeEdited([](auto&, auto& leaf) {
                 leaf.set_region(1);
               }));
  EXPECT_ERROR(kDataLoss, "dtype", DeserializeEdited([](auto&, auto& leaf) {
                 leaf.clear_dtype();
               }));
  EXPECT_ERROR(kDataLoss, "5 bytes at 0",
               DeserializeEdited([](auto& header, auto&) {
                 header.mutable_regions(0)->set_size(5);
               }));
  EXPECT_ERROR(kDataLoss, "no dict", DeserializeEdited([](auto& header, auto&) {
                 header.add_nodes();
               }));
  EXPECT_ERROR(kDataLoss, "twice", DeserializeEdited([](auto& header, auto&) {
                 *header.add_nodes() = header.nodes(1);
                 header.mutable_nodes(0)->mutable_dict()->set_child_count(2);
               }));
}

TEST(Wire, AMessageCutAnywhereIsRefused) {
  const std::string bytes = ReadBytes(kFixture);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_ERROR(kDataLoss, "", Deserialize(bytes.substr(0, size))) << size;
  }
}

}  // namespace

}  // namespace tdict
