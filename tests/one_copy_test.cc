// Gathers from HDF5 and from concatenations, which copy each row straight to
// its place.
#include <sys/resource.h>

#include <cstdint>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensordict/lazy_cast.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

Slice Every(int64_t step) {
  return step > 0 ? Slice(kBegin, kEnd, step) : Slice(kEnd, kBegin, step);
}

// The rows of `data` in every kind of source that places its rows.
std::vector<TensorDict> SourcesOf(const TensorDict& data, const TempDir& temp) {
  const std::vector<H5DatasetOptions> layouts = {
      {},
      {.chunk_rows = 3},
      {.shuffle = true, .chunk_rows = 3, .zstd_level = 1}};
  const auto in_file = [&](const TensorDict& dict, size_t layout) {
    const auto path = temp / absl::StrCat(temp.List().size(), ".h5");
    Must(SaveH5(dict, path, {}, layouts[layout]));
    return Must(OpenH5(path));
  };
  std::vector<TensorDict> parts = Must(data.Split(data.size(0) / 4));
  std::vector<TensorDict> sources;
  for (size_t i = 0; i < layouts.size(); ++i) {
    sources.push_back(in_file(data, i));
    parts[i] = in_file(parts[i], i);
  }
  const auto part = [parts](int64_t i) { return parts[i]; };
  sources.push_back(Must(LazyConcat(parts)));
  sources.push_back(Must(LazyConcat(4, part)));
  sources.push_back(Must(LazyConcat(4, part, {.max_open = 3})));
  sources.push_back(Must(LazyConcat(
      {parts[0], Must(LazyConcat({parts[1], parts[2]})), parts[3]})));
  return sources;
}

TEST(OneCopy, AnyViewOfAnySourceGivesWhatTheSameViewInMemoryGives) {
  const TempDir temp;
  const TensorDict data =
      Dict({20, 4}, {{"obs", Iota({20, 4, 3})},
                     {{"next", "flag"}, Iota({20, 4}, DType::kUInt8)},
                     {{"next", "task"}, NonTensor("reach")}});
  std::mt19937_64 random(TestSeed());
  const auto below = [&](int64_t limit) {
    return static_cast<int64_t>(random() % limit);
  };
  for (const TensorDict& source : SourcesOf(data, temp)) {
    for (int trial = 0; trial < 60; ++trial) {
      const int64_t step = trial % 3 == 0 ? 1 : 2 * below(4) - 3;
      const Slice columns = Every(trial % 2 == 0 ? 1 : -2);
      const auto view = [&](const TensorDict& dict) {
        TensorDict cut = Must(dict.Index({Every(step), columns}));
        if (trial % 5 == 1) return Must(cut.Transpose(0, 1));
        return trial % 5 == 2 ? Must(cut.Unsqueeze(1)) : cut;
      };
      const int dim = static_cast<int>(below(2));
      Numbers rows(1 + below(9));
      for (int64_t& row : rows) row = below(view(data).size(dim));
      const TensorDict expected = Must(view(data).Gather(rows, dim));
      ASSERT_TRUE(
          Must(Identical(Must(view(source).Gather(rows, dim)), expected)))
          << trial;
      // Its leaves have negative strides.
      TensorDict out =
          Must(Must(view(data).Gather(Numbers(rows.size(), 0), dim))
                   .Index({Every(-1)}));
      ASSERT_OK(view(source).GatherInto(rows, out, dim));
      ASSERT_TRUE(Must(Identical(out, expected))) << trial;
    }
  }
}

TEST(OneCopy, JaggedLeavesAndCastMembersKeepTheOrderOfTheRows) {
  const auto floats = [](int64_t size) {
    return Iota({size}, DType::kFloat32);
  };
  const TensorDict data =
      Dict({4}, {{"n", floats(4)},
                 {"x", Must(NestedTensor::FromComponents(
                           {floats(1), floats(2), floats(3), floats(4)}, 0))}});
  const std::vector<TensorDict> parts = Must(data.Split(2));
  const TensorDict wide = Must(LazyCast(parts[1], DType::kFloat64));
  const TensorDict joined =
      Must(LazyConcat({parts[0], Must(LazyCast(wide, DType::kFloat32))}));
  EXPECT_TRUE(Must(Identical(Must(joined.Gather({3, 0, 2, 3})),
                             Must(data.Gather({3, 0, 2, 3})))));
}

TEST(OneCopy, AnOutputThatIsAlsoAMemberGetsTheOldRows) {
  for (const bool on_demand : {false, true}) {
    std::vector<TensorDict> parts =
        Must(Dict({4}, {{"x", Iota({4})}}).Split(2));
    const TensorDict joined =
        on_demand ? Must(LazyConcat(2, [&](int64_t i) { return parts[i]; }))
                  : Must(LazyConcat(parts));
    ASSERT_OK(joined.GatherInto({0, 2}, parts[1]));
    EXPECT_EQ(IntsAt(parts[1], "x"), Numbers({0, 2}));
  }
}

TEST(OneCopy, AMemberThatHasChangedLeavesTheOutputAlone) {
  std::vector<TensorDict> parts = Must(Dict({4}, {{"x", Iota({4})}}).Split(2));
  const TensorDict joined = Must(LazyConcat(parts));
  ASSERT_OK(parts[1].Set("x", Iota({2}, DType::kInt8)));
  TensorDict out = Dict({2}, {{"x", Iota({2}, DType::kInt64, 7)}});
  EXPECT_FALSE(joined.GatherInto({0, 3}, out).ok());
  EXPECT_EQ(IntsAt(out, "x"), Numbers({7, 8}));
}

TEST(OneCopy, FillingABatchTakesNoMemoryOfItsSize) {
  const TempDir temp;
  const TensorDict data = Dict({8}, {{"x", Iota({8, 1 << 13})}});
  // 64 MiB.
  Numbers rows(1024);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = i * 5 % 8;
  TensorDict out = Must(data.Gather(rows));
  std::vector<TensorDict> sources = SourcesOf(data, temp);
  // With too few members open, it has to gather first.
  sources.erase(sources.end() - 2);
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const int64_t before = peak_kib();
  for (const TensorDict& source : sources)
    ASSERT_OK(source.GatherInto(rows, out));
  EXPECT_LT(peak_kib() - before, 32 << 10);
}

}  // namespace
}  // namespace tdict
