// More episodes than descriptors. Too slow for the sanitizers.
#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/loader.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST(EpisodesTest, FiveThousandFilesAreSampledWith256Descriptors) {
  const TempDir temp;
  std::vector<std::filesystem::path> paths;
  int64_t rows = 0;
  for (int64_t i = 0; i < 5000; ++i) {
    const int64_t length = 1 + i % 4;
    paths.push_back(temp / absl::StrCat(i, ".h5"));
    ASSERT_OK(Save(Dict({length}, {{"t", Iota({length}, DType::kInt64, rows)}}),
                   paths.back(), {.sync = false, .checksums = false}));
    rows += length;
  }
  EXPECT_EQ(RunInChild([&] {
              LimitDescriptors(256);
              const TensorDict all = Must(OpenConcat(paths));
              EXPECT_EQ(all.batch_size(), Shape({rows}));
              EXPECT_EQ(ConcatStarts(all)->at(5), 11);
              Loader loader = Must(
                  Loader::Create(all, {.batch_size = 512, .seed = TestSeed()}));
              for (int i = 0; i < 3; ++i) {
                const LoaderBatch batch = *Must(loader.Next());
                EXPECT_EQ(IntsAt(batch.rows, "t"), batch.positions);
              }
            }),
            0);
}

}  // namespace
}  // namespace tdict
