// Reading entries, and changing keys, names and locks.
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using ::testing::HasSubstr;

constexpr const char* kSampleKeys = "obs reward next next/obs agents agents/id";

TEST_P(Conformance, HoldsTheValuesThatItWasMadeFrom) {
  const TensorDict dict = Sample();
  EXPECT_EQ(dict.batch_size(), Shape({4, 3}));
  EXPECT_EQ(IntsAt(dict, "obs"), Range(0, 24));
  EXPECT_EQ(IntsAt(dict, "reward"), Range(100, 112));
  EXPECT_EQ(IntsAt(dict, {"next", "obs"}), Range(200, 224));
  EXPECT_EQ(IntsAt(dict.GetDict("agents"), "id"), Range(300, 324));
  EXPECT_OK(dict.Flush());
}

TEST_P(Conformance, ListsKeysInTheOrderThatTheyWereAdded) {
  const TensorDict dict = Sample();
  EXPECT_EQ(KeysOf(dict), kSampleKeys);
  EXPECT_EQ(KeysOf(dict, {}), "obs reward next agents");
  EXPECT_EQ(KeysOf(dict, {.leaves_only = true}), "obs reward");
  EXPECT_EQ(KeysOf(dict, {.nested = true, .leaves_only = true}),
            "obs reward next/obs agents/id");
}

TEST_P(Conformance, DescribesLeavesAndChildren) {
  const TensorDict dict = Sample();
  const EntryInfo leaf = Must(dict.Describe({"next", "obs"}));
  EXPECT_EQ(leaf.kind, EntryKind::kTensor);
  EXPECT_EQ(leaf.dtype, DType::kInt32);
  EXPECT_EQ(leaf.shape, Shape({4, 3, 2}));
  EXPECT_EQ(Must(dict.Describe("agents")).kind, EntryKind::kDict);
  EXPECT_EQ(Must(dict.GetDict("agents")).batch_size(), Shape({4, 3, 2}));
  EXPECT_THAT(dict.ToString(), HasSubstr("reward"));
  EXPECT_THAT(dict.ToString(), HasSubstr("int32["));
}

TEST_P(Conformance, NamesAKeyThatIsMissingOrOfAnotherKind) {
  const TensorDict dict = Sample();
  EXPECT_TRUE(dict.Contains({"next", "obs"}));
  EXPECT_FALSE(dict.Contains({"next", "reward"}));
  EXPECT_FALSE(dict.Contains({"obs", "below"}));
  EXPECT_FALSE(dict.Contains("next.obs"));
  EXPECT_ERROR(kNotFound, "absent", dict.Get({"next", "absent"}));
  EXPECT_ERROR(kNotFound, "absent", dict.Describe("absent"));
  EXPECT_ERROR(kInvalidArgument, "next", dict.GetTensor("next"));
  EXPECT_ERROR(kInvalidArgument, "obs", dict.GetDict("obs"));
  EXPECT_ERROR(kInvalidArgument, "obs", dict.GetNested("obs"));
  EXPECT_ERROR(kInvalidArgument, "obs", dict.GetValue("obs"));
}

TEST_P(Conformance, WriteToALeafArrivesOrFailsButIsNeverLost) {
  const TensorDict dict = Sample();
  const absl::Status status = Must(dict.GetTensor("reward")).Fill(7);
  if (GetParam().leaves_are_views) {
    EXPECT_OK(status);
    EXPECT_EQ(IntsAt(dict, "reward"), std::vector<int64_t>(12, 7));
  } else {
    EXPECT_ERROR(kFailedPrecondition, "read-only", status);
    EXPECT_TRUE(IsUnchanged(dict));
  }
}

TEST_P(Conformance, ReadsAPartOfOneEntry) {
  const TensorDict dict = Sample();
  const auto ints = [](const absl::StatusOr<Entry>& entry) {
    return Ints(*Must(entry).As<Tensor>());
  };
  EXPECT_EQ(ints(dict.GetAt("obs", {2, kEllipsis, 1})),
            std::vector<int64_t>({13, 15, 17}));
  EXPECT_EQ(ints(dict.GatherAt("reward", {3, 0})),
            std::vector<int64_t>({109, 110, 111, 100, 101, 102}));
  EXPECT_EQ(ints(dict.GatherAt({"next", "obs"}, {1}, 2)),
            std::vector<int64_t>(
                {201, 203, 205, 207, 209, 211, 213, 215, 217, 219, 221, 223}));
  EXPECT_EQ(
      IntsAt(*Must(dict.GetAt("agents", {1, 1, 1})).As<TensorDict>(), "id"),
      std::vector<int64_t>({309}));
  EXPECT_ERROR(kOutOfRange, "4", dict.GetAt("obs", {4}));
}

TEST_P(Conformance, SetAddsAKeyAndItsMissingParents) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Set({"a", "b", "c"}, Iota({4, 3, 5})));
  EXPECT_EQ(KeysOf(dict), std::string(kSampleKeys) + " a a/b a/b/c");
  EXPECT_EQ(IntsAt(dict, {"a", "b", "c"}), Range(0, 60));
  EXPECT_EQ(Must(dict.GetDict({"a", "b"})).batch_size(), Shape({4, 3}));
}

TEST_P(Conformance, SetReplacesALeafOrAWholeChild) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Set("obs", Iota({4, 3}, DType::kUInt8, 50)));
  EXPECT_EQ(Must(dict.Describe("obs")).dtype, DType::kUInt8);
  EXPECT_EQ(IntsAt(dict, "obs"), Range(50, 62));
  ASSERT_OK(dict.Set("next", Dict({4, 3}, {{"done", Iota({4, 3})}})));
  EXPECT_EQ(KeysOf(dict.GetDict("next")), "done");
}

TEST_P(Conformance, SetMayPutADictWhereALeafWas) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Set("obs", Dict({4, 3}, {{"x", Iota({4, 3})}})));
  EXPECT_EQ(IntsAt(dict, {"obs", "x"}), Range(0, 12));
}

TEST_P(Conformance, MissingParentDoesNotTakeTheBatchSizeOfItsChild) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Set({"x", "y"}, Dict({4, 3, 5}, {{"z", Iota({4, 3, 5})}})));
  const TensorDict parent = Must(dict.GetDict("x"));
  EXPECT_EQ(parent.batch_size(), Shape({4, 3}));
  EXPECT_EQ(Must(parent.GetDict("y")).batch_size(), Shape({4, 3, 5}));
  EXPECT_EQ(Must(dict.GetDict({"x", "y"})).batch_size(), Shape({4, 3, 5}));
}

TEST_P(Conformance, RenamedChildDoesNotComeBackWithItsOldName) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.GetDict("next"));
  ASSERT_OK(dict.Rename("next", "later"));
  ASSERT_OK(dict.Set({"next", "done"}, Iota({4, 3})));
  EXPECT_EQ(KeysOf(dict.GetDict("next")), "done");
  EXPECT_EQ(KeysOf(dict.GetDict("later")), "obs");
}

TEST_P(Conformance, RefusedSetLeavesNoParentBehind) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  EXPECT_ERROR(kInvalidArgument, "[4, 3]",
               dict.Set({"new", "leaf"}, Iota({4, 2})));
  EXPECT_ERROR(kInvalidArgument, "[4, 3, 2]",
               dict.Set({"agents", "leaf"}, Iota({4, 3})));
  EXPECT_ERROR(kInvalidArgument, "obs",
               dict.Set({"obs", "leaf"}, Iota({4, 3, 2})));
  EXPECT_EQ(KeysOf(dict), kSampleKeys);
}

TEST_P(Conformance, SetThroughAChildReachesItsParent) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  const TensorDict dict = Sample();
  ASSERT_OK(Must(dict.GetDict("next")).Set("done", Iota({4, 3})));
  EXPECT_EQ(IntsAt(dict, {"next", "done"}), Range(0, 12));
}

TEST_P(Conformance, UpdateMergesChildren) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Update(
      Dict({4, 3}, {{"reward", Iota({4, 3})},
                    {{"next", "done"}, Iota({4, 3}, DType::kInt8, 5)}})));
  EXPECT_EQ(IntsAt(dict, "reward"), Range(0, 12));
  EXPECT_EQ(IntsAt(dict, {"next", "done"}), Range(5, 17));
  EXPECT_EQ(IntsAt(dict, {"next", "obs"}), Range(200, 224));
}

TEST_P(Conformance, UpdateChecksEveryLeafBeforeItSetsAny) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  EXPECT_ERROR(kInvalidArgument, "late",
               dict.Update(Dict({4, 3}, {{"reward", Iota({4, 3})},
                                         {{"agents", "late"}, Iota({4, 3})}})));
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, DeletedChildDoesNotComeBackWithItsName) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Delete("next"));
  ASSERT_OK(dict.Delete({"agents", "id"}));
  EXPECT_EQ(KeysOf(dict), "obs reward agents");
  EXPECT_ERROR(kNotFound, "next", dict.Delete("next"));
  ASSERT_OK(dict.Set({"next", "done"}, Iota({4, 3})));
  EXPECT_EQ(KeysOf(dict.GetDict("next")), "done");
}

TEST_P(Conformance, RenameMovesAnEntryToAFreeKey) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  ASSERT_OK(dict.Rename("obs", "state"));
  ASSERT_OK(dict.Rename("reward", {"next", "reward"}));
  EXPECT_FALSE(dict.Contains("obs") || dict.Contains("reward"));
  EXPECT_EQ(IntsAt(dict, "state"), Range(0, 24));
  EXPECT_EQ(IntsAt(dict, {"next", "reward"}), Range(100, 112));
}

TEST_P(Conformance, RefusedRenameChangesNothing) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  TensorDict dict = Sample();
  EXPECT_ERROR(kAlreadyExists, "reward", dict.Rename("obs", "reward"));
  EXPECT_ERROR(kNotFound, "absent", dict.Rename("absent", "free"));
  EXPECT_ERROR(kInvalidArgument, "[4, 3, 2]",
               dict.Rename("reward", {"agents", "reward"}));
  EXPECT_ERROR(kInvalidArgument, "next",
               dict.Rename("next", {"next", "inner"}));
  EXPECT_EQ(KeysOf(dict), kSampleKeys);
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, LockRefusesChangesOfStructureAndAllowsWrites) {
  TensorDict dict = Sample();
  dict.Lock();
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.Set("new", Iota({4, 3})));
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.Set("reward", Iota({4, 3})));
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.Delete({"next", "obs"}));
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.Rename("obs", "state"));
  EXPECT_ERROR(kFailedPrecondition, "locked", dict.Update(PlainSample()));
  EXPECT_ERROR(kFailedPrecondition, "locked",
               Must(dict.GetDict("next")).Set("new", Iota({4, 3})));
  EXPECT_TRUE(Must(dict.Index({Slice(0, 2)})).is_locked());
  EXPECT_FALSE(Must(dict.Clone()).is_locked());
  EXPECT_FALSE(Must(dict.Gather({0})).is_locked());
  EXPECT_FALSE(Must(dict.ShallowCopy()).is_locked());
  EXPECT_NE(dict.Write(Elements({4, 3}, Range(20, 32))).ok(),
            GetParam().read_only);
  EXPECT_NE(static_cast<bool>(Holds(dict, {4, 3}, Range(20, 32))),
            GetParam().read_only);
  dict.Unlock();
  EXPECT_EQ(dict.Delete({"next", "obs"}).ok(), !GetParam().structure_is_fixed);
}

TEST_P(Conformance, ChangeOfStructureHappensOrIsRefusedWhole) {
  TensorDict dict = Sample();
  const bool fixed = GetParam().structure_is_fixed;
  EXPECT_NE(dict.Set({"a", "b"}, Iota({4, 3})).ok(), fixed);
  EXPECT_NE(Must(dict.GetDict("next")).Rename("obs", "state").ok(), fixed);
  EXPECT_NE(dict.Delete("reward").ok(), fixed);
  EXPECT_EQ(KeysOf(dict),
            fixed ? kSampleKeys : "obs next next/state agents agents/id a a/b");
}

TEST_P(Conformance, NamesReachChildrenAndFollowViews) {
  if (GetParam().structure_is_fixed) GTEST_SKIP();
  constexpr std::nullopt_t kNone = std::nullopt;
  TensorDict dict = Sample();
  EXPECT_EQ(dict.names(), DimNames({kNone, kNone}));
  ASSERT_OK(dict.SetNames({"env", "time"}));
  EXPECT_EQ(Must(dict.GetDict("agents")).names(),
            DimNames({"env", "time", kNone}));
  EXPECT_EQ(Must(dict.Index({0})).names(), DimNames({"time"}));
  EXPECT_EQ(Must(dict.Index({Slice(), 0})).names(), DimNames({"env"}));
  EXPECT_EQ(Must(dict.Transpose(0, 1)).names(), DimNames({"time", "env"}));
  EXPECT_EQ(Must(dict.Unsqueeze(1)).names(), DimNames({"env", kNone, "time"}));
  EXPECT_EQ(Must(dict.Gather({1, 1})).names(), DimNames({"env", "time"}));
  EXPECT_EQ(Must(dict.Materialize()).names(), DimNames({"env", "time"}));
  EXPECT_ERROR(kInvalidArgument, "same", dict.SetNames({"same", "same"}));
  EXPECT_ERROR(kInvalidArgument, "", dict.SetNames({"few"}));
  EXPECT_EQ(dict.names(), DimNames({"env", "time"}));
}

TEST_P(Conformance, BatchSizeThatALeafLacksIsRefused) {
  TensorDict dict = Sample();
  EXPECT_FALSE(dict.SetBatchSize({4, 3, 2}).ok());
  EXPECT_FALSE(dict.SetBatchSize({5}).ok());
  EXPECT_TRUE(IsUnchanged(dict));
}

TEST_P(Conformance, SelectAndExcludeShareTheLeavesThatTheyKeep) {
  const TensorDict dict = Sample();
  const TensorDict selected = Must(dict.Select({"reward", {"next", "obs"}}));
  EXPECT_EQ(KeysOf(selected), "reward next next/obs");
  EXPECT_EQ(KeysOf(dict.Exclude({"obs", {"agents", "id"}, "absent"})),
            "reward next next/obs agents");
  EXPECT_ERROR(kNotFound, "absent", dict.Select({"absent"}));
  EXPECT_EQ(KeysOf(dict), kSampleKeys);
  if (GetParam().read_only) return;
  ASSERT_OK(selected.Write("reward", Iota({4, 3})));
  EXPECT_EQ(IntsAt(dict, "reward"), Range(0, 12));
}

TEST_P(Conformance, ShallowCopySharesLeavesAndCloneDoesNot) {
  const TensorDict dict = Sample();
  const TensorDict shallow = Must(dict.ShallowCopy());
  const TensorDict deep = Must(dict.Clone());
  const TensorDict dense = Must(dict.Materialize());
  EXPECT_FALSE(shallow.Is(dict));
  if (!GetParam().read_only) {
    ASSERT_OK(shallow.Write(Elements({4, 3}, Range(20, 32))));
    EXPECT_TRUE(Holds(dict, {4, 3}, Range(20, 32)));
  }
  EXPECT_TRUE(IsUnchanged(deep));
  EXPECT_TRUE(IsUnchanged(dense));
  EXPECT_OK(deep.Write(dict));
  EXPECT_OK(Must(dense.GetTensor("obs")).Fill(1));
}

TEST_P(Conformance, FlattenedKeysUnflattenToTheSameTree) {
  const TensorDict flat = Must(Sample().FlattenKeys("::"));
  EXPECT_EQ(KeysOf(flat), "obs reward next::obs agents::id");
  EXPECT_EQ(IntsAt(flat, "agents::id"), Range(300, 324));
  const TensorDict nested = Must(Make(flat).UnflattenKeys("::"));
  EXPECT_EQ(KeysOf(nested), kSampleKeys);
  EXPECT_EQ(IntsAt(nested, {"next", "obs"}), Range(200, 224));
}

TEST_P(Conformance, NonTensorValuesFollowIndexing) {
  const TensorDict dict = Make(Dict(
      {2, 2},
      {{"x", Iota({2, 2})},
       {"task", Value("reach")},
       {"tag", Must(NonTensor::PerElement({"a", "b", "c", "d"}, {2, 2}))}}));
  EXPECT_EQ(Must(dict.Describe("tag")).kind, EntryKind::kNonTensor);
  EXPECT_EQ(KeysOf(dict, {.tensors_only = true}), "x");
  EXPECT_EQ(Must(dict.GetValue("task")), Value("reach"));
  EXPECT_EQ(Must(Must(dict.Index({1, 0})).GetValue("tag")), Value("c"));
  EXPECT_EQ(Must(Must(dict.Index({Slice(), 1})).GetValue("tag")),
            Value(Value::List{"b", "d"}));
  const TensorDict gathered = Must(Must(dict.Index({1})).Gather({1, 1, 0}));
  EXPECT_EQ(Must(gathered.GetValue("tag")), Value(Value::List{"d", "d", "c"}));
  EXPECT_EQ(Must(gathered.GetValue("task")), Value("reach"));
}

}  // namespace

}  // namespace tdict
