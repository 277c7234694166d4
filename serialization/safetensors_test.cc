#include "tdict/serialization/safetensors.h"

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

TEST(Safetensors, SampleAndRandomDictsComeBackIdentical) {
  constexpr FormatCase kFormat = kFormatCases[3];
  static_assert(kFormat.name == "safetensors");
  const uint64_t seed = TestSeed();
  for (int i = 0; i < 8; ++i) {
    SCOPED_TRACE(i);
    const TempDir directory;
    const auto path = directory / kFormat.file;
    const TensorDict dict = i == 0 ? SampleDict(kFormat.abilities)
                                   : RandomDict(seed + i, kFormat.abilities);
    ASSERT_OK(SaveSafetensors(dict, path, {.sync = false}));
    EXPECT_TRUE(Must(Identical(Must(OpenSafetensors(path)), dict)));
    EXPECT_EQ(Must(VerifySafetensors(path)).integrity(), Integrity::kOk);
  }
}

TEST(Safetensors, VerifyNamesOnlyTheDamagedLeaf) {
  const TempDir directory;
  const auto path = directory / "data.safetensors";
  ASSERT_OK(SaveSafetensors(
      Dict({4}, {{"good", Iota({4})}, {"bad", Iota({4}, DType::kUInt8, 'W')}}),
      path, {.sync = false}));
  std::string bytes = ReadBytes(path);
  bytes.at(bytes.find("WXYZ")) ^= 1;
  WriteBytes(path, bytes);
  EXPECT_EQ(Must(VerifySafetensors(path)).differing,
            std::vector<Key>{Key("bad")});
}

TEST(Safetensors, RefusesANestedTensorByKeyAndWritesNothing) {
  const TempDir directory;
  const NestedTensor ragged =
      Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0));
  const absl::Status status =
      SaveSafetensors(Dict({2}, {{"ragged", ragged}}), directory / "data");
  EXPECT_NE(status.message().find("ragged"), std::string::npos) << status;
  EXPECT_TRUE(directory.List().empty());
}

TEST(Safetensors, ReadsAFileWrittenFromTheSpecification) {
  // The length of the header, the header padded with spaces, and the data.
  std::string bytes("\x78\0\0\0\0\0\0\0"sv);
  bytes += R"({"__metadata__":{"format":"pt"},)"
           R"("a.b":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}})";
  bytes.resize(128, ' ');
  bytes += "\1\0\xfe\xff"sv;
  const TempDir directory;
  const auto path = directory / "x.safetensors";
  WriteBytes(path, bytes);
  EXPECT_EQ(IntsAt(OpenSafetensors(path), "a.b"), Numbers({1, -2}));
  EXPECT_EQ(Must(ReadSafetensorsMetadata(path)),
            Value(Value::Object{{"format", "pt"}}));
  EXPECT_EQ(Must(VerifySafetensors(path)).integrity(), Integrity::kUnchecked);
}

}  // namespace
}  // namespace tdict
