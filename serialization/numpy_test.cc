#include "tdict/serialization/numpy.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensordict/ops.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

using std::string_view_literals::operator""sv;
using Numbers = std::vector<int64_t>;

TEST(Numpy, SampleAndRandomDictsComeBackIdentical) {
  constexpr FormatCase kFormat = kFormatCases[4];
  static_assert(kFormat.name == "npz");
  const uint64_t seed = TestSeed();
  for (int i = 0; i < 8; ++i) {
    SCOPED_TRACE(i);
    const TempDir directory;
    const auto path = directory / kFormat.file;
    const TensorDict dict = i == 0 ? SampleDict(kFormat.abilities)
                                   : RandomDict(seed + i, kFormat.abilities);
    ASSERT_OK(SaveNpz(dict, path, {.sync = false}));
    EXPECT_TRUE(Must(Identical(Must(OpenNpz(path)), dict)));
    EXPECT_EQ(Must(VerifyNpz(path)).integrity(), Integrity::kOk);
  }
}

TEST(Numpy, VerifyNamesOnlyTheDamagedLeaf) {
  const TempDir directory;
  const auto path = directory / "data.npz";
  ASSERT_OK(SaveNpz(
      Dict({4}, {{"good", Iota({4})}, {"bad", Iota({4}, DType::kUInt8, 'W')}}),
      path, {.sync = false}));
  std::string bytes = ReadBytes(path);
  bytes.at(bytes.find("WXYZ")) ^= 1;
  WriteBytes(path, bytes);
  EXPECT_EQ(Must(VerifyNpz(path)).differing, std::vector<Key>{Key("bad")});
}

TEST(Numpy, RefusesANestedTensorByKeyAndWritesNothing) {
  const TempDir directory;
  const NestedTensor ragged =
      Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0));
  const absl::Status status =
      SaveNpz(Dict({2}, {{"ragged", ragged}}), directory / "data");
  EXPECT_NE(status.message().find("ragged"), std::string::npos) << status;
  EXPECT_TRUE(directory.List().empty());
}

TEST(Numpy, ReadsABigEndianArrayInFortranOrder) {
  // Magic, version 1.0, and a header of 118 bytes that is padded with spaces.
  std::string bytes(
      "\x93NUMPY\1\0\x76\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }"sv);
  bytes.resize(127, ' ');
  bytes += "\n\0\1\0\2\0\3\1\0"sv;
  const TempDir directory;
  WriteBytes(directory / "x.npy", bytes);
  EXPECT_EQ(Ints(Must(OpenNpy(directory / "x.npy"))), Numbers({1, 3, 2, 256}));
  bytes.pop_back();
  WriteBytes(directory / "short.npy", bytes);
  EXPECT_ERROR(kDataLoss, "short.npy", OpenNpy(directory / "short.npy"));
}

}  // namespace
}  // namespace tdict
