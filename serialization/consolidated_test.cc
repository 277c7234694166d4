#include "tdict/serialization/consolidated.h"

#include "gtest/gtest.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/samples.h"

namespace tdict {
namespace {

TEST(ConsolidatedTest, PutsEveryLeafInOneAlignedBuffer) {
  const TensorDict dict = Must(Consolidate(SampleDict()));
  EXPECT_TRUE(Must(Identical(dict, SampleDict())));
  const Storage buffer = Must(dict.GetTensor("reward")).storage();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 4096, 0U);
  for (const Tensor& leaf :
       {Must(dict.GetTensor({"next", "obs"})), Must(dict.GetTensor("a b")),
        Must(dict.GetNested("jagged")).values()}) {
    EXPECT_TRUE(leaf.storage().Is(buffer));
    EXPECT_EQ(leaf.byte_offset() % 64, 0);
  }
}

TEST(ConsolidatedTest, UsesTheCallersBufferIfItIsFit) {
  const TensorDict dict = Dict({}, {{"x", Iota({9})}, {"y", Iota({1})}});
  EXPECT_EQ(Must(ConsolidatedSize(dict)), 192);
  const Storage buffer = Must(MemmapStorage(192));
  const TensorDict packed = Must(ConsolidateInto(dict, buffer));
  EXPECT_TRUE(IsShared(packed));
  EXPECT_EQ(Must(packed.GetTensor("y")).data(), buffer.data() + 128);
  EXPECT_ERROR(kInvalidArgument, "lies in the buffer",
               ConsolidateInto(packed, buffer));
  EXPECT_ERROR(kInvalidArgument, "needs 192",
               ConsolidateInto(dict, Must(Storage::Empty(191))));
  EXPECT_ERROR(
      kInvalidArgument, "aligned",
      ConsolidateInto(dict,
                      Storage::Wrap(Must(buffer.MutableBytes()).subspan(8))));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               ConsolidateInto(dict, Storage::WrapReadOnly(buffer.bytes())));
}

}  // namespace

}  // namespace tdict
