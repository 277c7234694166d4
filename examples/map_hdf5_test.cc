#include <unistd.h>

#include <cstdint>
#include <filesystem>

#include "gtest/gtest.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/directory.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class MapHdf5Example : public ::testing::Test {
 protected:
  int RunExample() const {
    return RunInChild([&] {
      execl("examples/map_hdf5", "map_hdf5", input_.c_str(), output_.c_str(),
            nullptr);
      FAIL() << "cannot start the example";
    });
  }

  const TempDir directory_;
  const std::filesystem::path input_ = directory_ / "in.h5";
  const std::filesystem::path output_ = directory_ / "out";
};

TEST_F(MapHdf5Example, MakesAnInputAndScalesEveryChunkOfIt) {
  ASSERT_EQ(RunExample(), 0);
  const Tensor image = Must(Must(OpenDirectory(output_)).GetTensor("image"));
  ASSERT_EQ(image.shape(), Shape({4096, 28, 28}));
  EXPECT_THAT(Doubles(Must(image.Index({kEllipsis, -1, -1}))), Each(0.2F));
  EXPECT_EQ(Must(VerifyDirectory(output_)).integrity(), Integrity::kOk);
}

TEST_F(MapHdf5Example, ScalesTheUsersFileAndNeverOverwritesItsOutput) {
  const Tensor image =
      Must(Tensor::FromValues<uint8_t>({0, 255, 255, 0}, {2, 2}));
  ASSERT_OK(SaveH5(Dict({2}, {{"image", image}}), input_));
  ASSERT_EQ(RunExample(), 0);
  EXPECT_EQ(RunExample(), 1);
  EXPECT_THAT(Doubles(Must(Must(OpenDirectory(output_)).GetTensor("image"))),
              ElementsAre(0, 1, 1, 0));
}

}  // namespace

}  // namespace tdict
