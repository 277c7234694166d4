#include "tdict/io/episodes.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;
using Entries = std::vector<std::pair<Key, Entry>>;

Tensor Bytes(std::string_view text, const Shape& shape) {
  return Must(Tensor::FromVector(std::vector<uint8_t>(text.begin(), text.end()),
                                 shape));
}

std::string ComponentText(const TensorDict& steps, const Key& key,
                          int64_t row) {
  const Numbers bytes = Ints(Must(Must(steps.GetNested(key)).Component(row)));
  return {bytes.begin(), bytes.end()};
}

// The episodes are groups of an HDF5 file that is contiguous or compressed, or
// of a memmap directory, or they are files.
class EpisodesTest : public ::testing::TestWithParam<std::string> {
 protected:
  void Write(const std::vector<std::pair<std::string, TensorDict>>& episodes,
             TensorDict root = TensorDict()) {
    for (const auto& [name, episode] : episodes) {
      Must(root.Set({"data", name}, episode));
      if (GetParam() == "folder")
        Must(Save(episode, temp_ / name.c_str(), Format::kHdf5,
                  {.sync = false}));
    }
    if (GetParam() == "folder") return;
    Must(Save(root, temp_ / "all",
              GetParam() == "memmap" ? Format::kDirectory : Format::kHdf5,
              {.sync = false,
               .compression = GetParam() == "gzip" ? Compression::kDeflate
                                                   : Compression::kNone}));
  }

  absl::StatusOr<TensorDict> OpenAll(const EpisodesOptions& options = {}) {
    return GetParam() == "folder"
               ? OpenEpisodes(temp_.path(), "demo_*", options)
               : OpenEpisodes(temp_ / "all", "data/demo_*", options);
  }

  TensorDict OpenSteps(const EpisodesOptions& options = {}) {
    return Must(Must(OpenAll(options)).GetDict("steps"));
  }

  TempDir temp_;
};

INSTANTIATE_TEST_SUITE_P(Sources, EpisodesTest,
                         ::testing::Values("hdf5", "gzip", "memmap", "folder"),
                         [](const auto& source) { return source.param; });

// `rows` steps whose actions count from `first`, and one more observation.
TensorDict Episode(int64_t rows, int64_t first, const Entries& more = {}) {
  // The flags come first, so that in HDF5 the other leaves are not aligned.
  TensorDict episode =
      Dict({}, {{"done", Must(Tensor::Zeros(DType::kBool, {rows}))},
                {"action", Iota({rows}, DType::kInt64, first)},
                {{"obs", "t"}, Iota({rows + 1, 1}, DType::kInt64, first)}});
  for (const auto& [key, entry] : more) Must(episode.Set(key, entry));
  return episode;
}

TEST_P(EpisodesTest, StepsAreInNaturalOrderWithTheirNextRows) {
  Write({{"demo_10", Episode(3, 100)},
         {"demo_2", Episode(1, 20)},
         {"demo_3", Episode(0, 30)}});
  const TensorDict all = Must(OpenAll());
  EXPECT_EQ(KeysOf(all),
            "steps steps/done steps/action steps/obs steps/obs/t steps/next "
            "steps/next/obs steps/next/obs/t episodes episodes/name "
            "episodes/length");
  const TensorDict steps = Must(all.GetDict("steps"));
  EXPECT_EQ(IntsAt(steps, {"obs", "t"}), Numbers({20, 100, 101, 102}));
  EXPECT_EQ(IntsAt(steps.Gather({3, 0}), {"next", "obs", "t"}),
            Numbers({103, 21}));
  EXPECT_EQ(IntsAt(steps.Index({2}), "action"), Numbers({101}));
  EXPECT_EQ(Must(steps.GetEpisodeStarts()), Numbers({0, 1}));
  EXPECT_EQ(Must(all.GetValue({"episodes", "name"})),
            Value(Value::List{"demo_2", "demo_3", "demo_10"}));
  EXPECT_EQ(IntsAt(all, {"episodes", "length"}), Numbers({1, 0, 3}));
  EXPECT_FALSE(steps.Write("action", 0).ok());
}

TEST_P(EpisodesTest, TheStepsKeepTheirBoundariesThroughASave) {
  Write({{"demo_0", Episode(2, 0)}, {"demo_1", Episode(3, 10)}});
  Must(Save(Must(OpenAll()), temp_ / "saved.mmap", {.sync = false}));
  for (const TensorDict& steps :
       {OpenSteps(),
        Must(OpenDict(temp_ / "saved.mmap", {.subtree = "steps"}))}) {
    EXPECT_EQ(IntsAt(steps, "action"), Numbers({0, 1, 10, 11, 12}));
    EXPECT_EQ(Must(Must(steps.GetDict("obs")).GetEpisodeStarts()),
              Numbers({0, 2}));
  }
}

TEST_P(EpisodesTest, WhatBelongsToAWholeEpisodeGoesToTheTable) {
  std::vector<std::pair<std::string, TensorDict>> episodes;
  for (int64_t i = 0; i < 2; ++i) {
    TensorDict episode =
        Episode(3 + i, 0,
                {{{"initial", "pose"}, Iota({1, 2}, DType::kInt64, i)},
                 {"lengths", Iota({2, 3 + i})},
                 {"task", Value(i == 0 ? "push" : "pull")}});
    Must(episode.SetAttribute({}, "seed", 7));
    if (i == 1) Must(episode.SetAttribute({}, "note", "late"));
    Must(episode.SetAttribute("action", "unit", "m"));
    Must(episode.SetAttribute("action", "scale", 0.5 * static_cast<double>(i)));
    episodes.emplace_back(absl::StrCat("demo_", i), episode);
  }
  Write(episodes);
  const TensorDict table = Must(Must(OpenAll()).GetDict("episodes"));
  EXPECT_EQ(IntsAt(table, {"data", "initial", "pose"}), Numbers({0, 1, 1, 2}));
  EXPECT_EQ(Ints(Must(Must(table.GetNested({"data", "lengths"})).Shapes())),
            Numbers({2, 3, 2, 4}));
  EXPECT_EQ(Must(table.GetValue({"data", "task"})),
            Value(Value::List{"push", "pull"}));
  EXPECT_EQ(IntsAt(table, {"attributes", "seed"}), Numbers({7, 7}));
  EXPECT_EQ(Must(table.GetValue({"attributes", "note"})),
            Value(Value::List{Value(), "late"}));
  EXPECT_EQ(Doubles(Must(table.GetTensor({"attributes", "action", "scale"}))),
            std::vector<double>({0, 0.5}));
  EXPECT_EQ(Must(OpenSteps().GetAttributes("action")),
            Value::Object({{"unit", "m"}}));
  EXPECT_FALSE(OpenSteps().Contains("initial"));
}

TEST_P(EpisodesTest, PaddedImagesLoseTheirPaddingAndOtherRowsNothing) {
  const std::string jpeg("\xFF\xD8\xFF\0a\xFF\xD9", 7);
  const std::string other("a\0\0\0\0\0\0\0", 8);
  Write({{"demo_0", Episode(2, 0,
                            {{"top", Bytes(jpeg + '\0' + other, {2, 8})},
                             {"state", Iota({2, 3})}})},
         {"demo_1", Episode(1, 0,
                            {{"top", Bytes(jpeg + '\0', {1, 8})},
                             {"state", Iota({1, 4})}})}});
  const TensorDict steps = OpenSteps();
  EXPECT_EQ(ComponentText(steps, "top", 0), jpeg);
  EXPECT_EQ(ComponentText(Must(steps.Gather({2, 1})), "top", 1), other);
  EXPECT_EQ(Must(Must(steps.Index({2})).GetTensor("top")).shape(), Shape({7}));
  EXPECT_EQ(Ints(Must(Must(steps.GetNested("state")).Shapes())),
            Numbers({3, 3, 4}));
}

TEST_P(EpisodesTest, StepsInDoubtAreRefusedUntilAKeySettlesThem) {
  const TensorDict episode = Episode(3, 0, {{"video", Iota({9, 2})}});
  Write({{"demo_0", episode}, {"demo_1", episode}});
  for (const char* words :
       {"\"done\" has 3 rows", "\"video\" has 9 rows", "`steps`"})
    EXPECT_ERROR(kInvalidArgument, words, OpenAll());
  EXPECT_EQ(OpenSteps({.steps = "action"}).size(0), 6);
  EXPECT_EQ(OpenSteps({.exclude = {"video"}}).size(0), 6);
  EXPECT_EQ(KeysOf(OpenSteps({.keys = {{"obs", "t"}}})), "obs obs/t");
  EXPECT_ERROR(kNotFound, "absent", OpenAll({.keys = {"absent"}}));
  EXPECT_ERROR(kInvalidArgument, "with rows", OpenAll({.steps = "obs"}));
}

TEST_P(EpisodesTest, EpisodesThatDifferAreNamed) {
  Write({{"demo_0", Episode(2, 0, {{"a", Iota({2})}, {"b", Iota({2})}})},
         {"demo_1",
          Episode(2, 0, {{"b", Iota({2}, DType::kInt8)}, {"c", Iota({2})}})}});
  EXPECT_ERROR(kInvalidArgument, R"("demo_1": it lacks "a")",
               OpenAll({.exclude = {"b", "c"}}));
  EXPECT_ERROR(kInvalidArgument, "int8[2]", OpenAll({.exclude = {"a", "c"}}));
  EXPECT_ERROR(kInvalidArgument, R"(it has "c")",
               OpenAll({.exclude = {"a", "b"}}));
}

TEST_P(EpisodesTest, ANextKeyIsNeverOverwritten) {
  Write({{"demo_0", Episode(3, 0, {{{"next", "obs", "t"}, Iota({3})}})}});
  EXPECT_ERROR(kInvalidArgument, "already", OpenAll());
}

TEST_P(EpisodesTest, AListSelectsEpisodesAndTheRestOfTheFileIsKept) {
  TensorDict root =
      Dict({}, {{{"mask", "train"}, Value(Value::List{"demo_2", "demo_0"})},
                {{"mask", "stale"}, Value(Value::List{"demo_9"})},
                {{"data", "total"}, Iota({})}});
  Must(root.SetAttribute("data", "env", "lift"));
  Write({{"demo_0", Episode(2, 0)},
         {"demo_1", Episode(2, 10)},
         {"demo_2", Episode(3, 20)}},
        root);
  const EpisodesOptions options = {.only = {"mask", "train"}};
  if (GetParam() == "folder") {
    EXPECT_ERROR(kInvalidArgument, "folder", OpenAll(options));
    EXPECT_ERROR(kNotFound, "\"demo_0\"", OpenEpisodes(temp_.path(), "*.h5"));
    return;
  }
  EXPECT_EQ(IntsAt(OpenSteps(options), "action"), Numbers({0, 1, 20, 21, 22}));
  EXPECT_EQ(Must(OpenSteps().GetAttributes()),
            Value::Object({{"env", "lift"}}));
  EXPECT_EQ(KeysOf(Must(OpenAll(options)).GetDict("other")),
            "mask mask/train mask/stale data data/total");
  EXPECT_ERROR(kNotFound, "demo_9", OpenAll({.only = {"mask", "stale"}}));
  EXPECT_ERROR(kNotFound, "\"demo_0\"",
               OpenEpisodes(temp_ / "all", "data/traj_*"));
}

}  // namespace
}  // namespace tdict
