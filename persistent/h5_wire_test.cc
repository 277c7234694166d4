#include "tdict/persistent/h5_wire.h"

#include <cstdint>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/wire.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

TEST(H5Wire, SendsAViewAsAReferenceThatOnlyTheCodecCanRead) {
  const TempDir directory;
  const auto path = directory / "data.h5";
  ASSERT_OK(SaveH5(Dict({4096}, {{"x", Iota({4096})}}), path, {.sync = false}));
  const TensorDict view =
      Must(Must(OpenH5(path)).Index({Slice(kEnd, kBegin, -1)}));
  const std::string bytes =
      Must(Serialize(view, {.files_by_path = true, .codecs = {H5WireCodec()}}));
  EXPECT_LT(bytes.size(), 4096U);
  const Entry entry = Must(
      Deserialize(bytes, {.allow_paths = true, .codecs = {H5WireCodec()}}));
  ASSERT_NE(entry.As<TensorDict>(), nullptr);
  EXPECT_EQ(IntsAt(entry.As<TensorDict>()->Gather({0, -1}), "x"),
            Numbers({4095, 0}));
  EXPECT_FALSE(Deserialize(bytes, {.allow_paths = true}).ok());
}

TEST(H5Wire, DeclinesADictThatIsInMemory) {
  EXPECT_FALSE(
      Must(H5WireCodec().encode(Dict({2}, {{"x", Iota({2})}}))).has_value());
}

}  // namespace
}  // namespace tdict
