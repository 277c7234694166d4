#include "tdict/tensor/internal/overlap.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

using Numbers = std::vector<int64_t>;

// Every `step`th of some bytes of `base`.
Tensor RandomView(const Tensor& base, int64_t step, std::mt19937_64& random) {
  const auto start = static_cast<int64_t>(random() % 24);
  const auto size = static_cast<int64_t>(1 + random() % 8);
  return Must(base.Index({Slice(start, start + size, step)}));
}

// Each element holds its own position, so equal values mean a shared byte.
bool Share(const Tensor& a, const Tensor& b) {
  const Numbers first = Ints(a);
  return std::ranges::find_first_of(first, Ints(b)) != first.end();
}

// Stands for a mapping of a file at the address of `memory`.
Tensor MappingOf(const Tensor& memory, int inode) {
  const auto backing = std::make_shared<Backing>(Backing::Kind::kSharedMapping);
  backing->data = Must(memory.MutableData());
  backing->size = memory.nbytes();
  backing->file.inode = inode;
  return Must(
      Tensor::FromStorage(Storage(backing), memory.dtype(), memory.shape()));
}

TEST(Overlap, CopiesBetweenTwoMappingsOfAFileAgreeWithBruteForce) {
  std::mt19937_64 random(TestSeed());
  const std::array memory = {
      Iota({32}, DType::kUInt8), Iota({32}, DType::kUInt8),
      Iota({32}, DType::kUInt8, 100), Iota({32}, DType::kUInt8, 200)};
  const std::array bases = {MappingOf(memory[0], 7), MappingOf(memory[1], 7),
                            MappingOf(memory[2], 8), memory[3]};
  for (int trial = 0; trial < 200; ++trial) {
    std::array<std::array<Tensor, 2>, 3> views;
    Copies copies;
    for (auto& sides : views) {
      for (Tensor& side : sides)
        side = RandomView(bases[random() % 4], 1, random);
      copies.push_back({Bytes::Of(sides[0]), Bytes::Of(sides[1])});
    }
    bool any = false;
    bool another = false;
    for (const auto& a : views) {
      for (const auto& b : views) {
        const bool share = Share(a[0], b[1]);
        ASSERT_EQ(MayOverlap(a[0], b[1]), share) << trial;
        any = any || share;
        another = another || (share && &a != &b);
      }
    }
    ASSERT_EQ(AnyOverlap(copies), any) << trial;
    ASSERT_EQ(DisturbOneAnother(copies), another) << trial;
  }
}

TEST(Overlap, AliasesAreLinkedBySharedElementsAndNotByInterleaving) {
  std::mt19937_64 random(TestSeed());
  const Tensor base = Iota({32});
  const std::vector<size_t> group = {0, 1, 2, 3, 4};
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Tensor> views(group.size());
    for (Tensor& view : views) view = RandomView(base, 1 + trial % 3, random);
    std::vector<size_t> expected = group;
    for (const size_t a : group) {
      for (const size_t b : group) {
        if (!Share(views[a], views[b])) continue;
        const size_t from = std::max(expected[a], expected[b]);
        const size_t to = std::min(expected[a], expected[b]);
        std::ranges::replace(expected, from, to);
      }
    }
    ASSERT_EQ(LabelAliases(views, group), expected) << trial;
  }
}

}  // namespace
}  // namespace tdict::internal
