#include "tdict/parallel/internal/replay/priority_tree.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/random.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {
namespace {

// The children of a node fill one cache line.
constexpr int kFanoutBits = 3;
constexpr int64_t kFanout = 1 << kFanoutBits;
// There is no root, which all writers would contend for.
constexpr int64_t kMostTopNodes = 256;
// The highest priority has the first cache line to itself.
constexpr int64_t kHeaderWords = kFanout;
// So many draws descend together, so that their cache misses overlap.
constexpr size_t kGroup = 64;

// The sizes of the levels, from the leaves up. There are at least two.
std::vector<int64_t> LevelSizes(int64_t capacity) {
  std::vector<int64_t> sizes = {capacity};
  do {
    sizes.push_back(CeilDiv(sizes.back(), kFanout));
  } while (sizes.back() > kMostTopNodes);
  return sizes;
}

int64_t WordsOf(int64_t level_size) {
  return CeilDiv(level_size, kFanout) * kFanout;
}

uint64_t Load(uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_relaxed);
}

// A leaf has the lap of its row, and then the bits of the priority.
uint32_t LapOf(uint64_t leaf) { return leaf >> 32; }

float PriorityOf(uint64_t leaf) {
  // Positive floats are in the order of their bits. Damaged data can have
  // others.
  return std::bit_cast<float>(
      std::min(static_cast<uint32_t>(leaf),
               std::bit_cast<uint32_t>(PriorityTree::kMostPriority)));
}

// The child whose weight `offset` falls in, or kFanout for the slack. `offset`
// becomes the position within that child. A branch here could not be predicted.
template <typename Weight>
int64_t FindChild(uint64_t& offset, const Weight& weight) {
  uint64_t sum = 0;
  uint64_t rest = offset;
  int64_t child = 0;
#pragma GCC unroll 8
  for (int64_t i = 0; i < kFanout; ++i) {
    sum += weight(i);
    child += int64_t{sum <= offset};
    // Past the right child, the difference wraps around.
    rest = std::min(rest, offset - sum);
  }
  offset = rest;
  return child;
}

}  // namespace

int64_t PriorityTree::BytesFor(int64_t capacity) {
  int64_t words = kHeaderWords;
  for (const int64_t size : LevelSizes(capacity)) words += WordsOf(size);
  return words * int64_t{sizeof(uint64_t)};
}

PriorityTree::PriorityTree(std::byte* data, int64_t capacity)
    : highest_(reinterpret_cast<uint32_t*>(data)) {
  uint64_t* nodes = reinterpret_cast<uint64_t*>(data) + kHeaderWords;
  for (const int64_t size : LevelSizes(capacity)) {
    levels_.push_back({nodes, size});
    nodes += WordsOf(size);
  }
  // With every priority just below 2^30, a top node is below 2^62.
  units_per_priority_ =
      std::ldexp(1, 32 - kFanoutBits * static_cast<int>(levels_.size() - 1));
}

absl::Status PriorityTree::Check(absl::Span<const float> priorities) {
  for (const float& priority : priorities) {
    if (std::isnan(priority) || priority < 0 || priority > kMostPriority)
      return Invalid("the priority at position ", &priority - priorities.data(),
                     " is ", priority, ", but must be from 0 to ",
                     kMostPriority);
  }
  return absl::OkStatus();
}

float PriorityTree::highest() const {
  const uint32_t bits = std::atomic_ref(*highest_).load();
  return bits == 0 ? 1 : PriorityOf(bits);
}

void PriorityTree::RaiseHighest(float priority) {
  const auto bits = std::bit_cast<uint32_t>(std::abs(priority));
  const std::atomic_ref highest(*highest_);
  for (uint32_t old = highest.load();
       old < bits && !highest.compare_exchange_weak(old, bits);) {
  }
}

float PriorityTree::Get(int64_t slot, uint32_t lap) const {
  const uint64_t leaf = Load(levels_[0].nodes[slot]);
  return LapOf(leaf) == lap ? PriorityOf(leaf) : 0;
}

void PriorityTree::Set(int64_t slot, uint32_t lap, float priority,
                       bool is_new) {
  // -0 has a sign bit.
  const uint64_t wanted =
      uint64_t{lap} << 32 | std::bit_cast<uint32_t>(std::abs(priority));
  const std::atomic_ref leaf(levels_[0].nodes[slot]);
  // What this call has added to each node above the leaf, and not to the leaf.
  int64_t slack = 0;
  for (uint64_t old = leaf.load(); is_new || LapOf(old) == lap;) {
    const int64_t growth = WeightOf(wanted) - WeightOf(old);
    if (growth > slack) {
      for (size_t level = levels_.size() - 1; level > 0; --level)
        Add(level, slot, growth - slack);
      slack = growth;
    }
    if (leaf.compare_exchange_strong(old, wanted)) {
      slack -= growth;
      RaiseHighest(priority);
      break;
    }
  }
  for (size_t level = 1; slack > 0 && level < levels_.size(); ++level)
    Add(level, slot, -slack);
}

void PriorityTree::Prefetch(int64_t slot) const {
  __builtin_prefetch(&levels_[0].nodes[slot], 1);
  __builtin_prefetch(&levels_[1].nodes[slot >> kFanoutBits], 1);
}

inline double PriorityTree::UnitsOf(uint64_t leaf) const {
  return PriorityOf(leaf) * units_per_priority_;
}

inline int64_t PriorityTree::WeightOf(uint64_t leaf) const {
  const double units = UnitsOf(leaf);
  return static_cast<int64_t>(units) +
         int64_t{static_cast<uint32_t>(leaf) != 0};
}

inline void PriorityTree::Add(size_t level, int64_t slot, int64_t weight) {
  std::atomic_ref(levels_[level].nodes[slot >> (kFanoutBits * level)])
      .fetch_add(weight);
}

PriorityTree::Drawer::Drawer(const PriorityTree& tree) : tree_(tree) {
  static_assert(std::tuple_size_v<decltype(top_)> == kMostTopNodes);
  const Level& top = tree.levels_.back();
  before_.fill(std::numeric_limits<double>::infinity());
  for (int64_t i = 0; i < top.size; ++i) {
    top_[i] = Load(top.nodes[i]) & std::numeric_limits<int64_t>::max();
    before_[i] = total_;
    total_ += static_cast<double>(top_[i]);
  }
}

void PriorityTree::Drawer::Draw(Random& random,
                                absl::Span<int64_t> slots) const {
  for (size_t first = 0; first < slots.size(); first += kGroup)
    DrawGroup(random, slots.subspan(first, kGroup));
}

void PriorityTree::Drawer::DrawGroup(Random& random,
                                     absl::Span<int64_t> slots) const {
  std::array<Descent, kGroup> all;
  const absl::Span<Descent> descents(all.data(), slots.size());
  for (Descent& descent : descents) descent = Start(random);
  for (size_t level = tree_.levels_.size() - 2; level > 0; --level) {
    const auto [nodes, size] = tree_.levels_[level];
    for (auto& [node, offset] : descents) {
      if (node == kNoSlot) continue;
      uint64_t* children = nodes + node * kFanout;
      const int64_t child =
          FindChild(offset, [&](int64_t i) { return Load(children[i]); });
      node = node * kFanout + child;
      if (child == kFanout || node >= size) {
        node = kNoSlot;
        continue;
      }
      __builtin_prefetch(tree_.levels_[level - 1].nodes + node * kFanout);
    }
  }
  for (size_t i = 0; i < slots.size(); ++i)
    slots[i] = Finish(descents[i], random);
}

inline PriorityTree::Drawer::Descent PriorityTree::Drawer::Start(
    Random& random) const {
  const double position = random.Fraction() * total_;
  int64_t node = 0;
#pragma GCC unroll 8
  for (int64_t step = kMostTopNodes / 2; step > 0; step /= 2)
    node += step * int64_t{before_[node + step] <= position};
  if (top_[node] == 0) return {kNoSlot, 0};
  return {node, static_cast<uint64_t>(
                    random.Below(static_cast<int64_t>(top_[node])))};
}

inline int64_t PriorityTree::Drawer::Finish(Descent descent,
                                            Random& random) const {
  if (descent.node == kNoSlot) return kNoSlot;
  std::array<uint64_t, kFanout> leaves;
  const int64_t child = FindChild(descent.offset, [&](int64_t i) {
    leaves[i] = Load(tree_.levels_[0].nodes[descent.node * kFanout + i]);
    return tree_.WeightOf(leaves[i]);
  });
  const int64_t slot = descent.node * kFanout + child;
  if (child == kFanout || slot >= tree_.levels_[0].size) return kNoSlot;
  const double position =
      static_cast<double>(descent.offset) + random.Fraction();
  return position < tree_.UnitsOf(leaves[child]) ? slot : kNoSlot;
}

}  // namespace tdict::internal
