#include "tdict/serialization/verification.h"

#include "gtest/gtest.h"

namespace tdict {
namespace {

TEST(Verification, IntegrityIsTheWorstOutcomeOfAnyKey) {
  Verification result;
  EXPECT_EQ(result.integrity(), Integrity::kOk);
  result.unchecked.emplace_back("obs");
  EXPECT_EQ(result.integrity(), Integrity::kUnchecked);
  result.differing.emplace_back();
  EXPECT_EQ(result.integrity(), Integrity::kDiffers);
}

}  // namespace
}  // namespace tdict
