// Folders of episodes as one dataset.
#include <cstdint>
#include <filesystem>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/loader.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST(EpisodesTest, FormatsMixAndWritesReachFilesThatHaveSinceBeenClosed) {
  const TempDir temp;
  const std::vector<std::filesystem::path> paths = {
      temp / "a", temp / "b.h5", temp / "c.mmap", temp / "d.h5"};
  for (const std::filesystem::path& path : paths)
    ASSERT_OK(Save(Dict({2}, {{"t", Iota({2})}}), path));
  {
    const TensorDict all = Must(
        OpenConcat(paths, {.access = Access::kReadWrite}, {.max_open = 2}));
    ASSERT_OK(all.Write("t", Iota({8}, DType::kInt64, 10)));
    ASSERT_OK(all.Flush());
  }
  EXPECT_EQ(IntsAt(OpenConcat(paths), "t"), Range(10, 18));
  EXPECT_ERROR(kInvalidArgument, "copy-on-write",
               OpenConcat(paths, {.access = Access::kCopyOnWrite}));
  ASSERT_OK(Save(Dict({2}, {{"u", Iota({2})}}), temp / "other.h5"));
  EXPECT_ERROR(kInvalidArgument, "other.h5",
               OpenConcat({paths[0], temp / "other.h5"}));
}

TEST(EpisodesTest, LoaderTakesWindowsOfFramesFromCompressedHdf5) {
  const TempDir temp;
  ASSERT_OK(
      Save(Dict({3}, {{"t", Iota({3})},
                      {"frame", Must(NestedTensor::FromComponents(
                                    {Iota({1}), Iota({2}), Iota({3})}, 0))}}),
           temp / "a.h5", {.compression = Compression::kDeflate}));
  Loader loader = Must(Loader::Create(Must(OpenH5(temp / "a.h5")),
                                      {.batch_size = 3,
                                       .shuffle = Shuffle::kNone,
                                       .window = LoaderWindow{.after = 1}}));
  const LoaderBatch batch = *Must(loader.Next());
  EXPECT_EQ(IntsAt(batch.rows, "t"), std::vector<int64_t>({0, 1, 1, 2, 2, 2}));
  EXPECT_EQ(IntsAt(batch.rows.Index({1, 1}), "frame"), Range(0, 3));
}

}  // namespace
}  // namespace tdict
