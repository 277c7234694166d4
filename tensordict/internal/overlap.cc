#include "tdict/tensordict/internal/overlap.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace tdict::internal {
namespace {

// A number for a file or a block of memory, scattered and never zero. If two
// collide, the cost is a needless check or copy.
uint64_t IdentityOf(const Backing& backing) {
  const auto [device, inode] = backing.file;
  const uint64_t name =
      inode != 0 ? inode ^ device << 32 : reinterpret_cast<uintptr_t>(&backing);
  return name * 0x9e3779b97f4a7c15 >> 1 | 1;
}

// False only if no storage on the first side shares bytes with one on the
// second. That is nearly always so, and takes one look at each.
bool MayShareStorage(const Copies& copies) {
  const int bits = std::bit_width(2 * copies.size() | 1);
  absl::InlinedVector<uint64_t, 64> slots(size_t{1} << bits);
  for (const int side : {0, 1}) {
    for (const Copy& copy : copies) {
      const Backing* backing = copy[side].backing;
      if (backing == nullptr) continue;
      // It could lie within any other.
      if (backing->kind == Backing::Kind::kBorrowed) return true;
      const uint64_t identity = IdentityOf(*backing);
      size_t at = identity >> (63 - bits);
      while (slots[at] != 0 && slots[at] != identity)
        at = (at + 1) & (slots.size() - 1);
      if (side == 0) slots[at] = identity;
      if (side == 1 && slots[at] != 0) return true;
    }
  }
  return false;
}

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  static Range InMemory(const Bytes& bytes) {
    const auto begin = reinterpret_cast<uintptr_t>(bytes.data);
    return {begin, begin + bytes.size};
  }

  // Two mappings of one file overlap, though their addresses do not.
  static Range InFile(const Bytes& bytes) {
    if (bytes.backing == nullptr || bytes.backing->file.inode == 0) return {};
    const uint64_t begin =
        IdentityOf(*bytes.backing) + (bytes.data - bytes.backing->data);
    return {begin, begin + bytes.size};
  }

  bool Meets(const Range& other) const {
    return begin < other.end && other.begin < end;
  }
};

// Whether the range of one copy's first side meets that of another's second.
template <auto kRangeOf>
bool RangesCross(const Copies& copies) {
  struct Item {
    Range range;
    const Copy* copy = nullptr;
    int side = 0;
  };
  absl::InlinedVector<Item, 32> items;
  Range hull{.begin = std::numeric_limits<uint64_t>::max()};
  for (const Copy& copy : copies) {
    const Range range = kRangeOf(copy[0]);
    if (range.end == 0) continue;
    hull = {std::min(hull.begin, range.begin), std::max(hull.end, range.end)};
  }
  for (const Copy& copy : copies) {
    if (const Range range = kRangeOf(copy[1]); range.Meets(hull))
      items.push_back({range, &copy, 1});
  }
  if (items.empty()) return false;
  for (const Copy& copy : copies)
    items.push_back({kRangeOf(copy[0]), &copy, 0});
  std::ranges::sort(items, {},
                    [](const Item& item) { return item.range.begin; });
  // Of each side, the two ranges so far that reach furthest. One of them is not
  // of the copy in hand.
  std::array<std::array<Item, 2>, 2> furthest{};
  for (const Item& item : items) {
    for (const Item& other : furthest[1 - item.side]) {
      if (other.copy != item.copy && other.range.Meets(item.range)) return true;
    }
    auto& [best, second] = furthest[item.side];
    if (item.range.end > second.range.end) second = item;
    if (second.range.end > best.range.end) std::swap(best, second);
  }
  return false;
}

bool Cross(const Copies& copies) {
  return RangesCross<Range::InMemory>(copies) ||
         RangesCross<Range::InFile>(copies);
}

bool OverlapsItself(const Copy& copy) {
  return Range::InMemory(copy[0]).Meets(Range::InMemory(copy[1])) ||
         Range::InFile(copy[0]).Meets(Range::InFile(copy[1]));
}

}  // namespace

bool DisturbOneAnother(const Copies& copies) {
  return MayShareStorage(copies) && Cross(copies);
}

bool AnyOverlap(const Copies& copies) {
  return MayShareStorage(copies) &&
         (std::ranges::any_of(copies, OverlapsItself) || Cross(copies));
}

}  // namespace tdict::internal
