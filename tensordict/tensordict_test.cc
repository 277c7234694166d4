// What is particular to dicts in memory. The rest is in //testing:conformance.

#include "tdict/tensordict/tensordict.h"

#include <sys/stat.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensor/limits.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using List = Value::List;

NonTensor Tags(std::vector<Value> values, const Shape& shape = {-1}) {
  return Must(NonTensor::PerElement(std::move(values), shape));
}

// Components {0}, {10, 11} and {20, 21, 22}.
NestedTensor Steps() {
  return Must(NestedTensor::FromComponents(
      {Iota({1}), Iota({2}, DType::kInt64, 10), Iota({3}, DType::kInt64, 20)},
      0));
}

std::vector<int64_t> ValuesAt(const absl::StatusOr<TensorDict>& dict,
                              const Key& key) {
  return Ints(Must(Must(Must(dict).GetNested(key)).Packed()).values());
}

TEST(KeyTest, IsNeverSplitAtASeparator) {
  const absl::flat_hash_set<Key> keys = {Key("a/b"),    Key("a.b"),
                                         Key{"a", "b"}, Key("a").Child("b"),
                                         Key(""),       Key()};
  EXPECT_EQ(keys.size(), 5U);
  const TensorDict dict =
      Dict({}, {{"a/b", Iota({1})}, {{"a", "b"}, Iota({2})}, {"", Iota({3})}});
  EXPECT_THAT(IntsAt(dict, "a/b"), ElementsAre(0));
  EXPECT_THAT(IntsAt(dict, {"a", "b"}), ElementsAre(0, 1));
  EXPECT_THAT(IntsAt(dict, ""), ElementsAre(0, 1, 2));
}

TEST(KeyTest, PrintsWithoutControlCodes) {
  EXPECT_EQ(Key("a\x1b").ToString(), R"("a\x1b")");
  EXPECT_EQ((Key{"next", "obs"}).ToString(), R"(("next", "obs"))");
}

TEST(KeyTest, EmptyOneNamesTheDictAndCannotBeBound) {
  TensorDict dict = Dict({2});
  EXPECT_TRUE(Must(dict.GetDict(Key())).Is(dict));
  EXPECT_FALSE(dict.Set(Key(), Iota({2})).ok());
  EXPECT_FALSE(dict.Delete(Key()).ok());
}

TEST(ValueTest, EqualityCountsTypesAndNaN) {
  EXPECT_NE(Value(1), Value(1.0));
  EXPECT_NE(Value(1), Value(true));
  EXPECT_EQ(Value(List{std::nan(""), Value()}),
            Value(List{std::nan(""), Value()}));
  EXPECT_EQ(Value(std::numeric_limits<uint64_t>::max()),
            Value(Value::BigInteger{"18446744073709551615"}));
}

TEST(ValueTest, PrintsLikeJsonAndStaysShort) {
  const Value object = Value::Object{{"b", List{1, "x", Value()}}, {"a", true}};
  EXPECT_EQ(object.ToString(), R"({"b": [1, "x", null], "a": true})");
  EXPECT_EQ(*object.Find("a"), Value(true));
  EXPECT_EQ(object.Find("c"), nullptr);
  EXPECT_LT(Value(List(10000, Value("text"))).ToString().size(), 120U);
}

TEST(ValueTest, AWholeFloatDoesNotPrintLikeAnInteger) {
  EXPECT_EQ(Value(List{1, 1.0, -0.0, 0.25, 1e30, std::nan("")}).ToString(),
            "[1, 1.0, -0.0, 0.25, 1e+30, nan]");
}

TEST(TensorDictTest, SetCopiesNothingAndHandlesAlias) {
  const Tensor tensor = Iota({2});
  TensorDict dict = Dict({2});
  const TensorDict alias = dict;
  ASSERT_OK(dict.Set("x", tensor));
  EXPECT_EQ(Must(alias.GetTensor("x")).data(), tensor.data());
}

TEST(TensorDictTest, RefusesBadBatchSizes) {
  EXPECT_FALSE(TensorDict::Create({-1}).ok());
  EXPECT_FALSE(TensorDict::Create(Shape(kMaxRank + 1, 1)).ok());
  EXPECT_ERROR(kInvalidArgument, "x",
               TensorDict::Create({2}, {{"x", Iota({3})}}));
}

TEST(TensorDictTest, ManyKeysKeepTheirOrderThroughChanges) {
  TensorDict dict;
  for (int i = 0; i < 1000; ++i)
    ASSERT_OK(dict.Set(absl::StrCat(999 - i), Iota({}, DType::kInt64, i)));
  const TensorDict view = Must(dict.Unsqueeze(0));
  ASSERT_OK(dict.Delete("998"));
  ASSERT_OK(dict.Rename("997", "renamed"));
  const std::vector<Key> keys = Must(dict.Keys());
  ASSERT_EQ(keys.size(), 999U);
  EXPECT_EQ(keys[1], Key("renamed"));
  for (int i = 1; i < 999; ++i)
    ASSERT_THAT(IntsAt(dict, keys[i]), ElementsAre(i + 1));
  EXPECT_FALSE(dict.Contains("997"));
  EXPECT_THAT(IntsAt(view, "998"), ElementsAre(1));
  EXPECT_FALSE(view.Contains("renamed"));
}

TEST(TensorDictTest, NamesThatDifferInAnyOneLetterAreDifferent) {
  for (size_t length = 1; length <= 10; ++length) {
    const std::string name(length, 'a');
    const TensorDict dict = Dict({}, {{name, Iota({})}});
    for (size_t at = 0; at < length; ++at)
      EXPECT_FALSE(dict.Contains(std::string(name).replace(at, 1, "b")));
  }
}

TEST(TensorDictTest, KeysInAnotherOrderStillMatch) {
  const TensorDict first =
      Dict({}, {{"a", Iota({})}, {"b", Iota({}, DType::kInt64, 1)}});
  const TensorDict second = Dict({}, {{"b", Iota({}, DType::kInt64, 3)},
                                      {"a", Iota({}, DType::kInt64, 2)}});
  const TensorDict stacked = Must(Stack({first, second}));
  EXPECT_THAT(IntsAt(stacked, "b"), ElementsAre(1, 3));
  ASSERT_OK(stacked.WriteAt({0}, second));
  EXPECT_THAT(IntsAt(stacked, "a"), ElementsAre(2, 2));
}

TEST(TensorDictTest, ReadOnlyLeafStopsAWriteToAll) {
  const TensorDict dict =
      Dict({2}, {{"a", Iota({2})}, {"b", Iota({2}).AsReadOnly()}});
  const TensorDict row =
      Dict({}, {{"a", Iota({}, DType::kInt64, 7)}, {"b", Iota({})}});
  EXPECT_ERROR(kFailedPrecondition, "read-only", dict.WriteAt({0}, row));
  EXPECT_ERROR(kFailedPrecondition, "\"b\"", dict.Write(row));
  EXPECT_THAT(IntsAt(dict, "a"), ElementsAre(0, 1));
}

TEST(TensorDictTest, OneElementIsWrittenWhateverTheStridesAndOverlap) {
  const Tensor tensor = Iota({2, 2, 2});
  const TensorDict dict = Dict({2}, {{"x", tensor}});
  const Tensor square = Iota({2, 2}, DType::kInt64, 10);
  ASSERT_OK(dict.WriteAt({0}, Dict({}, {{"x", Must(square.Transpose(0, 1))}})));
  ASSERT_OK(Dict({2}, {{"x", Must(tensor.Transpose(1, 2))}})
                .WriteAt({1}, Dict({}, {{"x", square}})));
  EXPECT_THAT(Ints(tensor), ElementsAre(10, 12, 11, 13, 10, 12, 11, 13));
  const Tensor straddling =
      Must(Must(Must(tensor.View({8})).Index({Slice(1, 5)})).View({2, 2}));
  ASSERT_OK(dict.WriteAt({1}, Dict({}, {{"x", straddling}})));
  EXPECT_THAT(Ints(tensor), ElementsAre(10, 12, 11, 13, 12, 11, 13, 10));
}

// Leaves {0, 1}, {2, 3} and so on, and a dict that has each under the key of
// the next.
std::pair<TensorDict, TensorDict> AndRotated(int64_t leaves) {
  TensorDict dict = Dict({2});
  TensorDict rotated = Dict({2});
  for (int64_t i = 0; i < leaves; ++i)
    Must(dict.Set(absl::StrCat(i), Iota({2}, DType::kInt64, 2 * i)));
  for (int64_t i = 0; i < leaves; ++i) {
    Must(rotated.Set(absl::StrCat(i),
                     Must(dict.Get(absl::StrCat((i + leaves - 1) % leaves)))));
  }
  return {dict, rotated};
}

TEST(TensorDictTest, SourceMayHoldTheLeavesOfItsTargetUnderOtherKeys) {
  using Writer = absl::Status (*)(TensorDict&, const TensorDict&);
  const std::vector<Writer> writers = {
      [](TensorDict& to, const TensorDict& from) { return to.Write(from); },
      [](TensorDict& to, const TensorDict& from) {
        return to.WriteAt({Slice()}, from);
      },
      [](TensorDict& to, const TensorDict& from) {
        return to.Scatter({0, 1}, from);
      },
      [](TensorDict& to, const TensorDict& from) {
        return from.GatherInto({0, 1}, to);
      },
      [](TensorDict& to, const TensorDict& from) {
        Must(to.WriteAt({0}, Must(from.Index({0}))));
        return to.WriteAt({1}, Must(from.Index({1})));
      }};
  for (const int64_t leaves : {2, 3, 200}) {
    for (size_t w = 0; w < writers.size(); ++w) {
      auto [dict, rotated] = AndRotated(leaves);
      ASSERT_OK(writers[w](dict, rotated));
      for (int64_t i = 0; i < leaves; ++i) {
        ASSERT_THAT(IntsAt(dict, absl::StrCat((i + 1) % leaves)),
                    ElementsAre(2 * i, 2 * i + 1))
            << leaves << " leaves, writer " << w;
      }
    }
  }
}

TEST(TensorDictTest, NestedAndNonTensorLeavesCanBeSwappedByAWrite) {
  const NestedTensor steps = Steps();
  const NestedTensor zeros =
      Must(steps.WithValues(Must(Tensor::Zeros(DType::kInt64, {6}))));
  const NonTensor letters = Tags({"a", "b", "c"});
  const NonTensor numbers = Tags({1, 2, 3});
  const TensorDict dict = Dict({3}, {{"s", steps},
                                     {{"in", "s"}, zeros},
                                     {"t", letters},
                                     {{"in", "t"}, numbers}});
  ASSERT_OK(dict.Write(Dict({3}, {{"s", zeros}, {{"in", "s"}, steps}})));
  EXPECT_THAT(ValuesAt(dict, "s"), ElementsAre(0, 0, 0, 0, 0, 0));
  EXPECT_THAT(ValuesAt(dict, {"in", "s"}), ElementsAre(0, 10, 11, 20, 21, 22));
  ASSERT_OK(dict.Write(Dict({3}, {{"t", numbers}, {{"in", "t"}, letters}})));
  EXPECT_EQ(Must(dict.GetValue("t")), Value(List{1, 2, 3}));
  EXPECT_EQ(Must(dict.GetValue({"in", "t"})), Value(List{"a", "b", "c"}));
}

TEST(TensorDictTest, LeavesOfTwoMappingsOfOneFileCanBeSwappedByAWrite) {
  const Tensor first = Must(MemmapFrom(Iota({2, 1})));
  const Tensor second =
      Must(MapTensor(Must(HandlerOf(first.storage())), DType::kInt64, {2, 1}));
  const TensorDict dict =
      Dict({1}, {{"a", Must(first.Index({0}))}, {"b", Must(first.Index({1}))}});
  const TensorDict swapped = Dict(
      {1}, {{"a", Must(second.Index({1}))}, {"b", Must(second.Index({0}))}});
  ASSERT_OK(dict.Write(swapped));
  EXPECT_THAT(Ints(first), ElementsAre(1, 0));
  ASSERT_OK(dict.WriteAt({0}, Must(swapped.Index({0}))));
  EXPECT_THAT(Ints(first), ElementsAre(0, 1));
}

TEST(TensorDictTest, BorrowedViewsOfTwoLeavesCanBeSwappedByAWrite) {
  const auto borrow = [](const Tensor& tensor) {
    return Must(Tensor::FromStorage(
        Storage::WrapReadOnly(tensor.storage().bytes()), DType::kInt64, {}));
  };
  const Tensor a = Iota({1}, DType::kInt64, 1);
  const Tensor b = Iota({1}, DType::kInt64, 2);
  ASSERT_OK(Dict({1}, {{"a", a}, {"b", b}})
                .WriteAt({0}, Dict({}, {{"a", borrow(b)}, {"b", borrow(a)}})));
  EXPECT_THAT(Ints(a), ElementsAre(2));
  EXPECT_THAT(Ints(b), ElementsAre(1));
}

TEST(TensorDictTest, WritingADictToItselfCopiesNothing) {
  for (const int leaves : {2, 64}) {
    const Tensor all =
        Must(MemmapEmpty(DType::kUInt8, {leaves, 100}, {.sparse = true}));
    TensorDict dict = Dict({100});
    for (int i = 0; i < leaves; ++i)
      Must(dict.Set(absl::StrCat(i), Must(all.Index({i}))));
    EXPECT_OK(dict.Write(dict));
    // A sparse region gains a block for each page that is touched.
    struct stat info{};
    ASSERT_EQ(fstat(Must(HandlerOf(all.storage())).fd(), &info), 0);
    EXPECT_EQ(info.st_blocks, 0);
  }
}

TEST(TensorDictTest, ViewSharesMemoryWhereStridesAllow) {
  const Tensor tensor = Iota({2, 3, 2});
  const Tensor viewed =
      Must(Must(Dict({2, 3}, {{"x", tensor}}).View({-1})).GetTensor("x"));
  EXPECT_EQ(viewed.shape(), Shape({6, 2}));
  EXPECT_EQ(viewed.data(), tensor.data());
}

TEST(TensorDictTest, LongerBatchSizeReachesChildren) {
  TensorDict dict =
      Dict({2}, {{{"next", "x"}, Iota({2, 3})}, {"task", Value("reach")}});
  ASSERT_OK(dict.SetBatchSize({2, 3}));
  EXPECT_EQ(Must(dict.GetDict("next")).batch_size(), Shape({2, 3}));
  EXPECT_EQ(Must(Must(dict.Index({1, 2})).GetValue("task")), Value("reach"));
  ASSERT_OK(dict.SetBatchSize({}));
  EXPECT_EQ(Must(dict.GetDict("next")).batch_size(), Shape({2, 3}));
}

TEST(TensorDictTest, ChildCannotDropTheDimensionsThatItsParentIndexes) {
  TensorDict dict = Dict({4}, {{"moved", Dict({4})}});
  ASSERT_OK(dict.Rename("moved", {"a", "child"}));
  for (const TensorDict& parent :
       {dict, Must(dict.Clone()), Must(dict.Index({Slice()})),
        Must(dict.ShallowCopy())}) {
    TensorDict child = Must(parent.GetDict({"a", "child"}));
    EXPECT_ERROR(kFailedPrecondition, "lengthened", child.SetBatchSize({1}));
    EXPECT_OK(child.SetBatchSize({4, 2}));
  }
}

TEST(TensorDictTest, RowsMayLieInALeafThatIsOverwritten) {
  const TensorDict dict = Dict({3}, {{"index", Iota({3}, DType::kInt64, 1000)},
                                     {"x", Iota({3}, DType::kInt64, 10)}});
  const Tensor index = Iota({2});
  const absl::Span<const int64_t> rows = Must(index.AsSpan<const int64_t>());
  TensorDict batch = Dict({2}, {{"index", index}, {"x", Iota({2})}});
  ASSERT_OK(dict.GatherInto(rows, batch));
  EXPECT_THAT(IntsAt(batch, "x"), ElementsAre(10, 11));
  ASSERT_OK(index.Write(Iota({2})));
  ASSERT_OK(batch.Scatter(rows, Must(dict.Index({Slice(1, 3)}))));
  EXPECT_THAT(IntsAt(batch, "x"), ElementsAre(11, 12));
}

TEST(TensorDictTest, CyclesAreRefused) {
  TensorDict dict = Dict({}, {{{"a", "b", "x"}, Iota({})}});
  EXPECT_ERROR(kInvalidArgument, "itself", dict.Set("self", dict));
  EXPECT_ERROR(kInvalidArgument, "itself",
               dict.Set({"a", "new", "self"}, dict));
  EXPECT_ERROR(kInvalidArgument, "itself",
               Must(dict.GetDict({"a", "b"})).Set("root", dict));
  EXPECT_OK(dict.Set("twice", Must(dict.GetDict("a"))));
  EXPECT_EQ(KeysOf(dict), "a a/b a/b/x twice twice/b twice/b/x");
}

TEST(TensorDictTest, DepthIsLimitedHoweverTheTreeGrows) {
  TensorDict dict;
  EXPECT_OK(
      dict.Set(Key(std::vector<std::string>(kMaxDepth - 1, "a")), Iota({})));
  EXPECT_FALSE(
      dict.Set(Key(std::vector<std::string>(kMaxDepth + 2, "b")), Iota({}))
          .ok());
  EXPECT_FALSE(dict.Contains("b"));

  int levels = 0;
  for (TensorDict top, next; levels < 2 * kMaxDepth && next.Set("a", top).ok();
       ++levels)
    top = std::exchange(next, TensorDict());
  EXPECT_NEAR(levels, kMaxDepth, 1);

  const TensorDict root;
  levels = 0;
  for (TensorDict bottom = root, next;
       levels < 2 * kMaxDepth && bottom.Set("a", next).ok(); ++levels)
    bottom = std::exchange(next, TensorDict());
  EXPECT_NEAR(levels, kMaxDepth, 1);
}

TEST(TensorDictTest, CopiesAndViewsAreAsDeepAsTheirOriginal) {
  const Key half(std::vector<std::string>(kMaxDepth / 2 + 1, "a"));
  const TensorDict dict = Dict({1}, {{half, Dict({1})}});
  for (const TensorDict& derived :
       {Must(dict.Clone()), Must(dict.ShallowCopy()), Must(dict.Gather({0})),
        Must(dict.Index({Slice()})), Must(Cat({dict}))}) {
    TensorDict bottom = Must(derived.GetDict(half));
    EXPECT_ERROR(kInvalidArgument, "deeper", bottom.Set(half, Dict({1})));
    EXPECT_OK(bottom.Set("b", Dict({1})));
    // On its own, a copy of the lowest dict has all the room again.
    EXPECT_OK(Must(bottom.Clone()).Set(half, Dict({1})));
  }
}

TEST(TensorDictTest, KeysThatWouldCollideAreRefused) {
  EXPECT_ERROR(
      kAlreadyExists, "a.b",
      Dict({}, {{"a.b", Iota({})}, {{"a", "b"}, Iota({})}}).FlattenKeys());
  EXPECT_FALSE(
      Dict({}, {{"a.b", Iota({})}, {"a", Iota({})}}).UnflattenKeys().ok());
  EXPECT_FALSE(
      Dict({}, {{"a", Iota({})}, {"a.b", Iota({})}}).UnflattenKeys().ok());
}

TEST(TensorDictTest, ShallowCopyHasChildrenOfItsOwn) {
  const TensorDict dict = Dict({}, {{{"a", "x"}, Iota({})}});
  ASSERT_OK(Must(dict.ShallowCopy()).Delete({"a", "x"}));
  EXPECT_EQ(KeysOf(dict), "a a/x");
}

TEST(TensorDictTest, ThreadsMayReadAndWriteTheirOwnRowsAtOnce) {
  const TensorDict dict = Dict({4, 50}, {{{"a", "x"}, Iota({4, 50})}});
  const TensorDict source =
      Dict({4, 50}, {{{"a", "x"}, Iota({4, 50}, DType::kInt64, 1000)}});
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int row = 0; row < 4; ++row) {
      threads.emplace_back([&, row] {
        for (int i = 0; i < 50; ++i)
          Must(dict.WriteAt({row, i}, Must(source.Index({row, i}))));
      });
    }
  }
  EXPECT_EQ(IntsAt(dict, {"a", "x"}), Range(1000, 1200));
}

TEST(TensorDictTest, PrintsATreeWithoutTheData) {
  const std::string text =
      Dict({3}, {{"obs", Iota({3, 2}, DType::kFloat32, 777)},
                 {{"info\n", "task"}, Value("reach")},
                 {"steps", Steps()},
                 {"model", Opaque{"pickle"}}})
          .ToString();
  for (const char* part :
       {"obs", "float32[3, 2]", "info\\x0a", "reach", "int64[3, *]", "pickle"})
    EXPECT_THAT(text, HasSubstr(part));
  EXPECT_THAT(text, Not(HasSubstr("777")));
}

TEST(NonTensorTest, ValuesMustFillTheirShape) {
  EXPECT_FALSE(NonTensor::PerElement({"a", "b", "c"}, {2, 2}).ok());
  EXPECT_FALSE(NonTensor::FromLists(List{List{1, 2}, List{3}}, 2).ok());
  EXPECT_EQ(Must(NonTensor::FromLists(List{List{1, 2}, List{3}}, 1)).at(0),
            Value(List{1, 2}));
  EXPECT_ERROR(kInvalidArgument, "tag", Dict({3}).Set("tag", Tags({"a", "b"})));
}

TEST(NonTensorTest, WriteThroughAViewReachesOneElement) {
  const TensorDict dict =
      Dict({3}, {{"tag", Tags({"a", "b", "c"})}, {"task", Value("reach")}});
  const TensorDict before = Must(dict.Clone());
  ASSERT_OK(
      Must(dict.Index({1}))
          .Write(Dict({}, {{"tag", Value("x")}, {"task", Value("push")}})));
  ASSERT_OK(dict.Scatter({2, 0}, Dict({2}, {{"tag", Tags({"y", "z"})}})));
  EXPECT_EQ(Must(dict.GetValue("tag")), Value(List{"z", "x", "y"}));
  EXPECT_EQ(Must(dict.GetValue("task")), Value(List{"reach", "push", "reach"}));
  EXPECT_EQ(Must(before.GetValue("tag")), Value(List{"a", "b", "c"}));
  EXPECT_EQ(Must(before.GetValue("task")), Value("reach"));
}

TEST(NonTensorTest, ReadOnlyValuesRefuseAChange) {
  const TensorDict dict =
      Dict({2}, {{"x", Iota({2})}, {"tag", Tags({"a", "b"}).AsReadOnly()}});
  EXPECT_ERROR(kFailedPrecondition, "\"tag\": cannot change",
               dict.WriteAt({1}, Must(dict.Index({0}))));
  EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(0, 1));
  EXPECT_OK(dict.WriteAt({1}, Dict({}, {{"tag", Value("b")}})));
}

TEST(NonTensorTest, FollowsShapeOperations) {
  const TensorDict dict = Dict({2, 2}, {{"tag", Tags({1, 2, 3, 4}, {2, 2})}});
  EXPECT_EQ(Must(Must(Must(dict.Transpose(0, 1)).Reshape({4})).GetValue("tag")),
            Value(List{1, 3, 2, 4}));
  EXPECT_EQ(
      Must(Must(dict.MaskedSelect(Mask({0, 1, 1, 0}, {2, 2}))).GetValue("tag")),
      Value(List{2, 3}));
  EXPECT_EQ(Must(Must(Cat({dict, dict}, 1)).GetValue("tag")),
            Value(List{List{1, 2, 1, 2}, List{3, 4, 3, 4}}));
}

TEST(NonTensorTest, StackKeepsOneValueOnlyIfAllAgree) {
  const TensorDict stacked =
      Must(Stack({Dict({}, {{"same", Value(1)}, {"own", Value(1)}}),
                  Dict({}, {{"same", Value(1)}, {"own", Value(2)}})}));
  EXPECT_EQ(Must(stacked.GetValue("same")), Value(1));
  EXPECT_EQ(Must(stacked.GetValue("own")), Value(List{1, 2}));
}

TEST(NestedLeafTest, FollowsIndexingOfItsComponents) {
  const TensorDict dict = Dict({3}, {{"steps", Steps()}});
  EXPECT_EQ(Must(dict.Describe("steps")).shape, Shape({3, -1}));
  EXPECT_THAT(IntsAt(dict.Index({1}), "steps"), ElementsAre(10, 11));
  EXPECT_THAT(ValuesAt(dict.Index({Slice(1, 3)}), "steps"),
              ElementsAre(10, 11, 20, 21, 22));
  EXPECT_THAT(ValuesAt(dict.Index({Slice(kEnd, kBegin, -2)}), "steps"),
              ElementsAre(20, 21, 22, 0));
  EXPECT_THAT(ValuesAt(dict.Gather({1, 0, 1}), "steps"),
              ElementsAre(10, 11, 0, 10, 11));
  EXPECT_THAT(ValuesAt(Cat({Must(dict.Gather({1})), dict}), "steps"),
              ElementsAre(10, 11, 0, 10, 11, 20, 21, 22));
  EXPECT_FALSE(Dict({2}).Set("steps", Steps()).ok());
}

TEST(NestedLeafTest, WriteNeedsComponentsOfTheSameShapes) {
  const TensorDict dict = Dict({3}, {{"x", Iota({3})}, {"steps", Steps()}});
  ASSERT_OK(
      dict.WriteAt({1}, Dict({}, {{"steps", Iota({2}, DType::kInt64, 7)}})));
  EXPECT_ERROR(kInvalidArgument, "steps",
               dict.Write(Must(dict.Gather({0, 2, 1}))));
  EXPECT_THAT(ValuesAt(dict, "steps"), ElementsAre(0, 7, 8, 20, 21, 22));
  EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(0, 1, 2));
}

TEST(OpaqueLeafTest, IsCarriedAlongButNeverWritten) {
  const TensorDict dict =
      Dict({2}, {{"x", Iota({2})},
                 {"model", Opaque{"pickle", Iota({5}, DType::kUInt8)}}});
  EXPECT_EQ(KeysOf(dict, {.tensors_only = true}), "x");
  for (const TensorDict& derived :
       {Must(dict.Index({1})), Must(dict.Gather({0})), Must(dict.Clone())}) {
    const Opaque opaque = *Must(derived.Get("model")).As<Opaque>();
    EXPECT_EQ(opaque.description, "pickle");
    EXPECT_EQ(Ints(opaque.bytes.value_or(Tensor())), Range(0, 5));
  }
  EXPECT_ERROR(kInvalidArgument, "model", dict.Write("model", Iota({2})));
}

}  // namespace

}  // namespace tdict
