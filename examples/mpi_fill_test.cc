#include <cstdint>
#include <filesystem>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/serialization/directory.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/mpi_job.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

TEST(MpiFillExample, EachRankFillsItsRowsAndTheResultIsSealed) {
  const TempDir directory;
  const std::filesystem::path path = directory / "data";
  ASSERT_EQ(RunInChild([&] { ExecMpiJob(3, {"examples/mpi_fill", path}); }), 0);
  std::vector<int64_t> ranks;
  for (const int64_t rank : {0, 1, 2}) ranks.insert(ranks.end(), 1000, rank);
  EXPECT_EQ(IntsAt(OpenDirectory(path), "reward"), ranks);
  EXPECT_EQ(Must(VerifyDirectory(path)).integrity(), Integrity::kOk);
}

}  // namespace

}  // namespace tdict
