// The priorities of a replay buffer, in shared memory. docs/replay.md gives the
// layout.

#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_PRIORITY_TREE_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_PRIORITY_TREE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/random.h"

namespace tdict::internal {

// A tree of sums with a leaf for each slot, which any number of processes
// change and draw from at once, without a lock.
//
// A leaf's weight is its priority in units, rounded up. The invariant is that a
// node is never less than the sum of its children. So an increase goes from the
// top down and reaches the leaf last, and a decrease starts at the leaf. A draw
// is rejected if it lands in the slack of a node, or in the part of a weight
// that rounding added. What is accepted is thus exactly proportional to the
// priorities, and a process that dies in mid-change leaves only slack.
class PriorityTree {
 public:
  static constexpr float kMostPriority = 1e9F;
  // The result of a rejected draw.
  static constexpr int64_t kNoSlot = -1;

  // The size of the tree. All zeros are a tree without priorities.
  static int64_t BytesFor(int64_t capacity);

  // `data` is aligned to a cache line.
  PriorityTree(std::byte* data, int64_t capacity);

  // Refuses priorities that are negative, NaN or above kMostPriority.
  static absl::Status Check(absl::Span<const float> priorities);

  // The highest priority that a row has had, or 1 while none was positive.
  float highest() const;
  void RaiseHighest(float priority);

  // The priority of the slot's row of this lap, or 0 if it has another.
  float Get(int64_t slot, uint32_t lap) const;

  // Sets the priority of the slot's row of this lap. Unless `is_new`, does
  // nothing if the slot has another row.
  void Set(int64_t slot, uint32_t lap, float priority, bool is_new);
  // Fetches what Set() will change.
  void Prefetch(int64_t slot) const;

  // Draws slots by priority. It reads the top of the tree only when it is made.
  class Drawer {
   public:
    explicit Drawer(const PriorityTree& tree);

    // Fills `slots` with independent draws, of which some may be kNoSlot.
    void Draw(Random& random, absl::Span<int64_t> slots) const;

   private:
    // A draw on its way down: a node, and a position within its sum.
    struct Descent {
      int64_t node;
      uint64_t offset;
    };

    void DrawGroup(Random& random, absl::Span<int64_t> slots) const;
    Descent Start(Random& random) const;
    int64_t Finish(Descent descent, Random& random) const;

    const PriorityTree& tree_;
    // The nodes of the top level, and the sum of those before each.
    std::array<uint64_t, 256> top_{};
    std::array<double, 256> before_{};
    double total_ = 0;
  };

 private:
  // A leaf's priority in units, before it is rounded up.
  double UnitsOf(uint64_t leaf) const;
  int64_t WeightOf(uint64_t leaf) const;
  void Add(size_t level, int64_t slot, int64_t weight);

  // A level of the tree. Level 0 has the leaves.
  struct Level {
    uint64_t* nodes;
    // Without the zeros that fill its last cache line.
    int64_t size;
  };

  uint32_t* highest_;
  std::vector<Level> levels_;
  double units_per_priority_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_PRIORITY_TREE_H_
