// Dicts and files, as a user of version 0.2.0 wrote them, and the files that it
// stored. This file is frozen: if it stops compiling or passing, mend the
// library.

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/io/episodes.h"
#include "tdict/io/io.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/persistent/chunk_cache.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/zarr.h"
#include "tdict/serialization/torch_file.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/lazy_cast.h"
#include "tdict/tensordict/stats.h"
#include "tdict/tensordict/struct_rows.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

namespace fs = std::filesystem;

const fs::path kFixtures = "tests/fixtures";

TEST(Memory, VectorsSpansAndSmallFloats) {
  const Tensor halves = Must(Tensor::FromVector<Float16>({0.5F, 2.0F}, {2, 1}));
  EXPECT_EQ(halves.size(0), 2);
  EXPECT_EQ(DTypeOf<BFloat16>(), DType::kBFloat16);
  EXPECT_EQ(static_cast<float>(BFloat16(3.0F)), 3);
  TensorDict dict = Must(TensorDict::Create({2}, {{"x", halves}}));
  const OwningSpan<Float16> span = Must(dict.GetSpan<Float16>("x"));
  span[1] = 4.0F;
  EXPECT_EQ(span.size(), 2U);
  EXPECT_EQ(Must(dict.GetSpan<const Float16>("x"))[1], 4.0F);
  Must(dict.Write("x", 1));
  Must(dict.WriteAt("x", {0}, 7));
  Must(halves.WriteAt({1}, 8));
  EXPECT_EQ(Ints(dict.Gather(Counting({2})), "x"), Numbers({7, 8}));
  EXPECT_EQ(Ints(halves.Gather(Counting({1}, 1))), Numbers({8}));
  Must(dict.Set("task", "push"));
  EXPECT_EQ(Must(dict.GetValue("task")), Value("push"));
  EXPECT_EQ(Value(nullptr), Value());
}

TEST(Memory, IterationAndPrinting) {
  const TensorDict steps = Steps();
  std::vector<Key> keys;
  for (const auto& [key, entry] : steps) {
    keys.push_back(key);
    std::ostringstream text;
    text << Must(entry);
    EXPECT_EQ(text.str(), Must(entry).ToString());
  }
  EXPECT_EQ(keys, std::vector<Key>({"t", "next"}));
  EXPECT_EQ(steps.size(0), 4);
  std::ostringstream text;
  text << DType::kInt8 << keys[0] << steps << Counting({1}) << Value(1);
  EXPECT_TRUE(text.str().starts_with("int8"));
}

TEST(Memory, AttributesAndBoundaries) {
  TensorDict steps = Steps();
  Must(steps.SetAttribute({}, "hz", 30));
  Must(steps.SetAttribute("t", "unit", "s"));
  Must(steps.SetEpisodeStarts({0, 3}));
  const TensorDict view = Must(steps.Index({Slice(1, 4)}));
  EXPECT_EQ(Must(view.GetAttributes()), Value::Object({{"hz", 30}}));
  EXPECT_EQ(Must(view.GetEpisodeStarts()), Numbers({2}));
  Must(steps.DeleteAttribute("t", "unit"));
  EXPECT_TRUE(Must(steps.GetAttributes("t")).empty());
}

TEST(Memory, StructRows) {
  struct Pose {
    std::array<float, 2> xy;
  };
  struct Step {
    int64_t t;
    Pose pose;
  };
  const StructRows<Pose> poses = {{"xy", &Pose::xy}};
  const StructRows<Step> layout = {{"t", &Step::t},
                                   {"pose", &Step::pose, poses}};
  std::vector<Step> steps = {{1, {{2, 3}}}, {4, {{5, 6}}}};
  EXPECT_EQ(layout.schema()[1].key, Key({"pose", "xy"}));
  EXPECT_EQ(Ints(layout.Row(steps[1]), "t"), Numbers({4}));
  EXPECT_EQ(Ints(layout.Rows(steps), {"pose", "xy"}), Numbers({2, 3, 5, 6}));
  EXPECT_EQ(Must(layout.ToVector(Must(layout.Rows(std::move(steps)))))[1].t, 4);
}

TEST(Memory, LazyCastAndStats) {
  EXPECT_EQ(Must(Must(LazyCast(Steps(), DType::kInt8)).Describe("t")).dtype,
            DType::kInt8);
  const auto keep = [](const Key&, DType dtype) { return dtype; };
  EXPECT_TRUE(IsSteps(LazyCast(Steps(), keep)));
  const TensorDict stats = Must(Stats(Steps()));
  EXPECT_EQ(Ints(stats, {"count", "t"}), Numbers({4}));
  EXPECT_EQ(Ints(stats, {"mean", "next", "obs"}), Numbers({13, 14}));
  EXPECT_EQ(Ints(stats, {"std", "next", "obs"}), Numbers({2, 2}));
  EXPECT_EQ(Ints(stats, {"min", "t"}), Numbers({0}));
  EXPECT_EQ(Ints(stats, {"max", "t"}), Numbers({3}));
}

TEST(Files, NewFormats) {
  const fs::path at = Scratch();
  EXPECT_EQ(Codes(Format::kTorch, Format::kZarr, Compression::kZstd),
            Numbers({7, 8, 2}));
  Must(SaveTorchFile(Steps(), at / "a.pt", {.sync = false}));
  EXPECT_TRUE(IsSteps(*Must(OpenTorchFile(at / "a.pt")).As<TensorDict>()));
  EXPECT_EQ(Must(VerifyTorchFile(at / "a.pt")).integrity(), Integrity::kOk);
  Must(SaveZarr(Steps(), at / "a.zarr", {.sync = false}));
  EXPECT_TRUE(IsSteps(OpenZarr(at / "a.zarr", {.access = Access::kReadOnly})));
  EXPECT_EQ(Must(VerifyZarr(at / "a.zarr")).integrity(), Integrity::kOk);
  EXPECT_EQ(FormatName(Must(DetectFormat(at / "a.pt"))), "torch");
  EXPECT_EQ(FormatName(Must(FormatOfName("b.zarr"))), "zarr");

  const int64_t cache = ChunkCacheBytes();
  SetChunkCacheBytes(0);
  Must(SaveH5(Steps(), at / "a.h5", {}, {.zstd_level = 1}));
  EXPECT_TRUE(IsSteps(OpenDict(at / "a.h5")));
  SetChunkCacheBytes(cache);

  Must(SaveTorchRlBuffer(Steps(), 8, at / "buffer", {}, /*ndim=*/1));
  EXPECT_TRUE(IsSteps(OpenDict(at / "buffer", {.oldest_first = true})));
}

TEST(Files, Episodes) {
  const fs::path path = Scratch() / "demos.h5";
  Must(
      Save(Must(TensorDict::Create(
               {}, {{{"data", "demo_10"}, Steps()},
                    {{"data", "demo_2"}, Must(Steps().Index({Slice(2, 4)}))}})),
           path));
  const TensorDict demos = Must(OpenEpisodes(
      path, "data/*",
      {.only = {}, .keys = {}, .exclude = {"next"}, .steps = "t"}));
  EXPECT_EQ(Ints(demos, {"steps", "t"}), Numbers({2, 3, 0, 1, 2, 3}));
  EXPECT_EQ(Ints(demos, {"episodes", "length"}), Numbers({2, 4}));
  EXPECT_EQ(Must(demos.GetValue({"episodes", "name"})),
            Value(Value::List{"demo_2", "demo_10"}));
  EXPECT_EQ(Must(Must(demos.GetDict("steps")).GetEpisodeStarts()),
            Numbers({0, 2}));
}

void ExpectAnnotated(const TensorDict& dict) {
  EXPECT_EQ(Ints(dict, "x"), Ints(Counting({12})));
  EXPECT_EQ(Ints(dict, {"next", "y"}), Ints(Counting({6})));
  EXPECT_EQ(Must(dict.GetValue("task")), Value("push"));
  EXPECT_EQ(Must(dict.GetEpisodeStarts()), Numbers({0, 2, 5}));
  EXPECT_EQ(Must(dict.GetAttributes()).size(), 11U);
  EXPECT_EQ(Must(dict.GetAttributes("x")), Value::Object({{"unit", "m"}}));
  EXPECT_EQ(Must(dict.GetAttributes({"next", "y"})),
            Value::Object({{"scale", 0.5}}));
}

TEST(Stored, AttributesAndBoundariesInEveryFormat) {
  for (const char* name :
       {"data", "data.h5", "data.mmap", "data.npz", "data.pt",
        "data.safetensors", "data.tdz", "data.zarr", "zstd.h5"}) {
    SCOPED_TRACE(name);
    ExpectAnnotated(Must(OpenDict(kFixtures / "annotated" / name)));
    EXPECT_EQ(Must(Verify(kFixtures / "annotated" / name)).integrity(),
              Integrity::kOk);
  }
  std::ostringstream message;
  message << std::ifstream(kFixtures / "annotated/data.wire").rdbuf();
  ExpectAnnotated(*Must(Deserialize(message.str())).As<TensorDict>());
}

TEST(Stored, VersionTwoOfHdf5AndOfTheReplayBuffer) {
  EXPECT_EQ(
      Must(Must(OpenDict(kFixtures / "v2/number_stack.h5")).GetValue("id")),
      Value(Value::List{10, 20, 30}));
  const ReplayBuffer buffer =
      Must(ReplayBuffer::Open(kFixtures / "v2/prioritized"));
  EXPECT_EQ(Ints(buffer.Gather({2, 3, 4, 5}), "t"), Numbers({2, 3, 4, 5}));
  // Row 4 has the priority 0.
  const Numbers drawn = Must(buffer.Sample(200, 1)).ids;
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()), std::set<int64_t>({2, 3, 5}));
}

}  // namespace
}  // namespace tdict::released
