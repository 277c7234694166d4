#include "tdict/tensor/internal/overlap.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tdict/base/internal/random.h"

namespace tdict::internal {
namespace {

// A number for a file or a block of memory, scattered and never zero. If two
// collide, the cost is a needless check or copy.
uint64_t IdentityOf(const Backing& backing) {
  const auto [device, inode] = backing.file;
  const uint64_t name =
      inode != 0 ? inode ^ device << 32 : reinterpret_cast<uintptr_t>(&backing);
  return name * kGoldenStep >> 1 | 1;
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

bool Meet(const Bytes& a, const Bytes& b) {
  return Range::InMemory(a).Meets(Range::InMemory(b)) ||
         Range::InFile(a).Meets(Range::InFile(b));
}

bool SidesMeet(const Copy& copy) { return Meet(copy[0], copy[1]); }

// Calls `visit` with ranges of addresses that together are those of the
// elements. A view that overlaps itself gives one range, which is less work.
void ForEachRange(const Tensor& tensor, absl::FunctionRef<void(Extent)> visit) {
  if (OverlapsItself(tensor)) {
    visit(AddressesOf(tensor));
    return;
  }
  const int64_t element = ElementSize(tensor.dtype());
  absl::InlinedVector<std::pair<int64_t, int64_t>, 6> steps;
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.shape()[d] > 1)
      steps.emplace_back(std::abs(tensor.strides()[d]) * element,
                         tensor.shape()[d]);
  }
  std::sort(steps.begin(), steps.end());
  int64_t length = element;
  Shape shape;
  Shape strides;
  for (const auto& [stride, size] : steps) {
    if (stride <= length) {
      length += stride * (size - 1);
    } else {
      shape.insert(shape.begin(), size);
      strides.insert(strides.begin(), stride);
    }
  }
  const int64_t lowest = AddressesOf(tensor).begin;
  ForEachOffset(shape, strides, [&](int64_t offset) {
    visit({.begin = lowest + offset, .end = lowest + offset + length});
  });
}

}  // namespace

bool MayOverlap(const Tensor& a, const Tensor& b) {
  const Backing* first = a.storage().backing();
  const Backing* second = b.storage().backing();
  // Most pairs are in different storages, which spares finding their extents.
  return first != nullptr && second != nullptr &&
         Meet({first, first->data, first->size},
              {second, second->data, second->size}) &&
         Meet(Bytes::Of(a), Bytes::Of(b));
}

bool DisturbOneAnother(const Copies& copies) {
  return MayShareStorage(copies) && Cross(copies);
}

bool AnyOverlap(const Copies& copies) {
  return MayShareStorage(copies) &&
         (std::ranges::any_of(copies, SidesMeet) || Cross(copies));
}

Extent AddressesOf(const Tensor& tensor) {
  const auto first = reinterpret_cast<intptr_t>(tensor.data());
  const Extent extent =
      ExtentOf(tensor.dtype(), tensor.shape(), tensor.strides());
  return {.begin = first + extent.begin, .end = first + extent.end};
}

Shape StoredShape(const Tensor& tensor) {
  Shape shape = tensor.shape();
  for (size_t d = 0; d < shape.size(); ++d) {
    if (tensor.strides()[d] == 0) shape[d] = std::min<int64_t>(shape[d], 1);
  }
  return shape;
}

bool OverlapsItself(const Tensor& tensor) {
  const Extent addresses = AddressesOf(tensor);
  return Product(StoredShape(tensor)) * ElementSize(tensor.dtype()) >
         addresses.end - addresses.begin;
}

std::vector<size_t> LabelAliases(absl::Span<const Tensor> tensors,
                                 absl::Span<const size_t> group) {
  struct OwnedRun {
    Extent addresses;
    size_t owner;
  };
  std::vector<OwnedRun> runs;
  for (size_t i = 0; i < group.size(); ++i) {
    ForEachRange(tensors[group[i]],
                 [&](Extent run) { runs.push_back({run, i}); });
  }
  std::sort(runs.begin(), runs.end(), [](const OwnedRun& a, const OwnedRun& b) {
    return a.addresses.begin < b.addresses.begin;
  });

  std::vector<size_t> labels(group.size());
  std::iota(labels.begin(), labels.end(), 0);
  const auto root = [&](size_t i) {
    while (labels[i] != i) i = labels[i] = labels[labels[i]];
    return i;
  };
  const OwnedRun* furthest = runs.data();
  for (const OwnedRun& run : runs) {
    if (run.addresses.begin < furthest->addresses.end) {
      const size_t a = root(run.owner);
      const size_t b = root(furthest->owner);
      labels[std::max(a, b)] = std::min(a, b);
    }
    if (run.addresses.end > furthest->addresses.end) furthest = &run;
  }
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = root(i);
  return labels;
}

}  // namespace tdict::internal
