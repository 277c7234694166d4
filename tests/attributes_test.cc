// Attributes and episode boundaries in files and messages.

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/channel.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/h5_wire.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

constexpr std::array kFiles = {"data",     "data.mmap",        "data.tdz",
                               "data.npz", "data.safetensors", "data.h5"};

void ExpectAnnotated(const TensorDict& found,
                     const TensorDict& expected = AnnotatedDict()) {
  std::vector<Key> keys = Must(expected.Keys({.nested = true}));
  keys.emplace_back();
  for (const Key& key : keys)
    EXPECT_EQ(Must(found.GetAttributes(key)), Must(expected.GetAttributes(key)))
        << key;
  for (const Key& key : {Key(), Key("next")})
    EXPECT_EQ(Must(Must(found.GetDict(key)).GetEpisodeStarts()),
              Must(expected.GetEpisodeStarts()));
}

class StoredAttributesTest : public ::testing::Test {
 protected:
  TensorDict Saved(const TensorDict& dict, const char* file) {
    Must(Save(dict, temp_ / file,
              {.if_exists = IfExists::kReplace, .sync = false}));
    return Must(OpenDict(temp_ / file));
  }

  TensorDict OpenToWrite() {
    return Must(OpenH5(temp_ / "data.h5",
                       {.access = Access::kReadWrite, .sync = false}));
  }

  TempDir temp_;
};

TEST_F(StoredAttributesTest, SurviveAChainOfEveryFormatWhateverTheirSize) {
  TensorDict expected = AnnotatedDict();
  Must(expected.SetAttribute({}, "model", std::string(3 << 20, 'x')));
  Must(expected.SetAttribute("x", "table", Value::List(20'000, 1.5)));
  TensorDict dict = expected;
  for (const char* file : kFiles) {
    SCOPED_TRACE(file);
    dict = Saved(dict, file);
    ExpectAnnotated(dict, expected);
    EXPECT_EQ(Must(Verify(temp_ / file)).differing, std::vector<Key>());
  }
  ExpectAnnotated(Saved(dict, "again.h5"), expected);
  ExpectAnnotated(Saved(dict, "again"), expected);
}

TEST_F(StoredAttributesTest, TheFixturesStillHaveThem) {
  for (const char* file : kFiles) {
    SCOPED_TRACE(file);
    ExpectAnnotated(Must(
        OpenDict(std::filesystem::path("tests/fixtures/annotated") / file)));
  }
}

TEST_F(StoredAttributesTest, ADamagedOneFailsVerification) {
  for (const char* file : {"data/meta.json", "data.mmap", "data.safetensors"}) {
    const std::filesystem::path whole = *std::filesystem::path(file).begin();
    Saved(AnnotatedDict(), whole.c_str());
    std::string bytes = ReadBytes(temp_ / file);
    bytes[bytes.find("mine")] = 'n';
    WriteBytes(temp_ / file, bytes);
    EXPECT_FALSE(Must(Verify(temp_ / whole.c_str())).differing.empty()) << file;
  }
}

TEST_F(StoredAttributesTest, SavingAConcatenationRecordsItsMembers) {
  const TensorDict part = Dict({2}, {{"t", Iota({2})}});
  for (const char* file : kFiles)
    EXPECT_EQ(
        Must(Saved(Must(LazyConcat({part, part})), file).GetEpisodeStarts()),
        Numbers({0, 2}));
}

TEST_F(StoredAttributesTest, EachMemberOfASavedStackKeepsItsOwn) {
  TensorDict other = AnnotatedDict();
  Must(other.SetAttribute({}, "text", "other"));
  const TensorDict stack = Must(LazyStack({AnnotatedDict(), other}));
  for (const char* file : {"data", "data.mmap", "data.safetensors"})
    ExpectAnnotated(Must(Saved(stack, file).Index({1})), other);
}

TEST_F(StoredAttributesTest, OtherReadersOfSafetensorsSeeTheStrings) {
  Saved(AnnotatedDict(), "data.safetensors");
  EXPECT_EQ(Must(ReadSafetensorsMetadata(temp_ / "data.safetensors")),
            Value(Value::Object{{"format", "np"}, {"text", "h\u00e9llo"}}));
}

TEST_F(StoredAttributesTest, MessagesCarryThemEachTime) {
  const Entry copy = Must(Deserialize(Must(Serialize(AnnotatedDict()))));
  ExpectAnnotated(*copy.As<TensorDict>());
  auto [near, far] = Must(Channel::Pair({.sole_receiver = true}));
  TensorDict shared = Must(Share(Must(AnnotatedDict().Exclude({"task"}))));
  for (int i = 0; i < 4; ++i) {
    Must(shared.SetAttribute("x", "round", i));
    ASSERT_OK(near.Send(shared));
    ExpectAnnotated(Must(far.ReceiveDict()), shared);
  }
}

TEST_F(StoredAttributesTest, Hdf5ViewsAndGathersHaveThem) {
  const TensorDict dict = Saved(AnnotatedDict(), "data.h5");
  ExpectAnnotated(Must(dict.Index({Slice(1, 6)})),
                  Must(AnnotatedDict().Index({Slice(1, 6)})));
  ExpectAnnotated(Must(dict.Gather({4, 1})),
                  Must(AnnotatedDict().Gather({4, 1})));
  ExpectAnnotated(Must(dict.Materialize()));
}

TEST_F(StoredAttributesTest, BoundariesGivenToAReadOnlyHdf5DictTravelWithIt) {
  TensorDict dict = Saved(AnnotatedDict(), "data.h5");
  EXPECT_FALSE(dict.SetAttribute({}, "a", 1).ok());
  ASSERT_OK(dict.SetEpisodeStarts({4}));
  auto [near, far] = Must(Channel::Pair({.codecs = {H5WireCodec()}}));
  ASSERT_OK(near.Send(Must(dict.Index({Slice(1, 6)}))));
  EXPECT_EQ(
      Must(Must(Must(far.ReceiveDict()).GetDict("next")).GetEpisodeStarts()),
      Numbers({3}));
  ExpectAnnotated(Must(OpenDict(temp_ / "data.h5")));
}

TEST_F(StoredAttributesTest, ChangesToAnHdf5DictReachItsFileAndItsViews) {
  Saved(AnnotatedDict(), "data.h5");
  TensorDict expected = AnnotatedDict();
  TensorDict dict = OpenToWrite();
  const TensorDict view = Must(dict.ShallowCopy());
  ExpectAnnotated(view);
  for (TensorDict* each : {&expected, &dict}) {
    ASSERT_OK(each->SetAttribute("x", "unit", Value::List{"m", 2}));
    ASSERT_OK(each->SetAttribute({}, "mixed", "[1]"));
    ASSERT_OK(each->DeleteAttribute("next", "delay"));
    ASSERT_OK(each->SetEpisodeStarts({1, 3}));
  }
  ExpectAnnotated(view, expected);
  for (TensorDict* each : {&expected, &dict}) {
    ASSERT_OK(each->Rename("x", {"next", "x"}));
    ASSERT_OK(each->Set("task", Value("pull")));
  }
  ExpectAnnotated(dict, expected);
  ASSERT_OK(CloseH5(dict));
  ExpectAnnotated(Must(OpenDict(temp_ / "data.h5")), expected);
}

TEST_F(StoredAttributesTest, AppendingAddsEpisodesAndKeepsAttributes) {
  Saved(AnnotatedDict(), "data.h5");
  for (TensorDict log :
       {OpenToWrite(), Must(CreateH5(temp_ / "new.h5", {0}))}) {
    if (log.size(0) == 0) Must(AppendH5(log, AnnotatedDict()));
    ASSERT_OK(AppendH5(log, Must(AnnotatedDict().Index({Slice(3, 6)}))));
    ASSERT_OK(AppendH5(log, AnnotatedDict()));
    ASSERT_OK(CloseH5(log));
  }
  TensorDict expected = Must(AnnotatedDict().Gather(Numbers(15)));
  Must(expected.SetEpisodeStarts({0, 2, 5, 8, 9, 11, 14}));
  for (const char* file : {"data.h5", "new.h5"})
    ExpectAnnotated(Must(OpenDict(temp_ / file)), expected);
}

}  // namespace
}  // namespace tdict
