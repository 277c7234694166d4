#include "tdict/serialization/internal/wire/wire_payload.h"

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

// The tensors as a receiver finds them in the payload.
std::vector<Tensor> Received(const std::vector<Tensor>& sent) {
  const Payload payload(sent);
  const Storage storage = Must(Storage::Zeros(payload.size()));
  Must(payload.CopyTo(Must(storage.MutableBytes())));
  std::vector<Tensor> received;
  for (size_t i = 0; i < sent.size(); ++i) {
    const Payload::Place& place = payload.place(i);
    received.push_back(Must(Tensor::FromStorage(
        storage, sent[i].dtype(), sent[i].shape(),
        payload.blocks()[place.block].offset + place.byte_offset,
        place.strides)));
  }
  return received;
}

TEST(WirePayload, RandomViewsKeepTheirElementsAndShareTheSameOnes) {
  std::mt19937_64 random(TestSeed());
  for (int trial = 0; trial < 100; ++trial) {
    const Tensor base = Iota({6, 6});
    std::vector<Tensor> sent(3);
    for (Tensor& view : sent) {
      const auto at = static_cast<int64_t>(random() % 6);
      view = Must(base.Index(
          {Slice(at, kEnd, 2),
           Slice(kEnd, kBegin, -1 - static_cast<int64_t>(random() % 3))}));
    }
    const std::vector<Tensor> received = Received(sent);
    for (size_t i = 0; i < sent.size(); ++i)
      ASSERT_EQ(Ints(received[i]), Ints(sent[i])) << trial;
    ASSERT_OK(sent[0].Fill(-1));
    ASSERT_OK(received[0].Fill(-1));
    for (size_t i = 1; i < sent.size(); ++i)
      ASSERT_EQ(Ints(received[i]), Ints(sent[i])) << trial;
  }
}

TEST(WirePayload, ColumnsThatOnlyInterleaveTakeTheRoomOfTheirOwnElements) {
  const Tensor base = Iota({16, 100});
  const Payload payload(
      {Must(base.Index({Slice(), 0})), Must(base.Index({Slice(), 1}))});
  EXPECT_EQ(payload.size(), 2 * 16 * 8);
}

}  // namespace
}  // namespace tdict::internal
