#include "tdict/serialization/internal/wire/wire_payload.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// Equal for tensors that show the same elements in the same order.
auto LayoutOf(const Tensor& tensor) {
  return std::tuple<intptr_t, int64_t, const Shape&, const Shape&>(
      reinterpret_cast<intptr_t>(tensor.data()), ElementSize(tensor.dtype()),
      tensor.shape(), tensor.strides());
}

// Sees the addresses from `base` on as rows of `period` bytes, of which only
// the first `width` are kept. That drops the gaps from, say, one environment's
// obs[:-1, 3] and obs[1:, 3].
struct Folding {
  int64_t base = 0;
  int64_t period = 1;
  int64_t width = 1;

  int64_t Offset(int64_t address) const {
    return (address - base) / period * width + (address - base) % period;
  }

  // The stride of a dimension that steps from row to row is narrowed too.
  Shape Strides(const Tensor& tensor, int64_t row_bytes) const {
    const int64_t element = ElementSize(tensor.dtype());
    Shape strides = tensor.strides();
    for (int64_t& stride : strides) {
      if (std::abs(stride) * element == period)
        stride = (stride < 0 ? -row_bytes : row_bytes) / element;
    }
    return strides;
  }
};

// One that keeps everything, unless the largest stride of `group` leaves gaps.
Folding ChooseFolding(absl::Span<const Tensor> tensors,
                      absl::Span<const size_t> group) {
  int64_t element = 1;
  int64_t period = 0;
  for (const size_t i : group) {
    const Tensor& tensor = tensors[i];
    element = std::max(element, ElementSize(tensor.dtype()));
    for (int d = 0; d < tensor.rank(); ++d) {
      if (tensor.shape()[d] > 1)
        period = std::max(period, std::abs(tensor.strides()[d]) *
                                      ElementSize(tensor.dtype()));
    }
  }
  const int64_t lowest = AddressesOf(tensors[group[0]]).begin;
  const Folding whole{.base = lowest - lowest % element};
  if (period == 0 || period % element != 0) return whole;
  if (std::any_of(group.begin(), group.end(),
                  [&](size_t i) { return OverlapsItself(tensors[i]); }))
    return whole;

  Folding folding{.base = whole.base, .period = period, .width = 0};
  for (const size_t i : group) {
    const Tensor& tensor = tensors[i];
    const Extent row =
        ExtentOf(tensor.dtype(), tensor.shape(), folding.Strides(tensor, 0));
    const int64_t column = (AddressesOf(tensor).begin - folding.base) % period;
    folding.width =
        std::max(folding.width, RoundUp(column + row.end - row.begin, element));
  }
  return folding.width < period ? folding : whole;
}

}  // namespace

Payload::Payload(std::vector<Tensor> tensors)
    : tensors_(std::move(tensors)), places_(tensors_.size()) {
  std::vector<Extent> addresses(tensors_.size());
  std::vector<size_t> order;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    addresses[i] = AddressesOf(tensors_[i]);
    if (addresses[i].begin < addresses[i].end) {
      order.push_back(i);
    } else {
      places_[i] = {.block = AddBlock(0),
                    .strides = RowMajorStrides(tensors_[i].shape())};
    }
  }
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return addresses[a].begin != addresses[b].begin
               ? addresses[a].begin < addresses[b].begin
               : LayoutOf(tensors_[a]) < LayoutOf(tensors_[b]);
  });
  const auto same = [&](size_t a, size_t b) {
    return LayoutOf(tensors_[a]) == LayoutOf(tensors_[b]);
  };
  std::unique_copy(order.begin(), order.end(), std::back_inserter(distinct_),
                   same);

  for (size_t first = 0, last = 0; first < distinct_.size(); first = last) {
    int64_t end = addresses[distinct_[first]].end;
    for (; last < distinct_.size() && addresses[distinct_[last]].begin < end;
         ++last) {
      end = std::max(end, addresses[distinct_[last]].end);
    }
    PlaceNeighbours(Group(distinct_).subspan(first, last - first));
  }
  for (size_t i = 1; i < order.size(); ++i) {
    if (same(order[i - 1], order[i])) places_[order[i]] = places_[order[i - 1]];
  }
}

void Payload::PlaceNeighbours(Group group) {
  if (group.size() == 1) {
    PlaceAlone(group[0]);
    return;
  }
  const std::vector<size_t> labels = LabelAliases(tensors_, group);
  std::vector<std::vector<size_t>> families(group.size());
  for (size_t i = 0; i < group.size(); ++i)
    families[labels[i]].push_back(group[i]);
  for (const std::vector<size_t>& family : families) {
    if (family.size() == 1) PlaceAlone(family[0]);
    if (family.size() > 1) PlaceTogether(family);
  }
}

void Payload::PlaceAlone(size_t tensor) {
  const Tensor& view = tensors_[tensor];
  if (OverlapsItself(view)) {
    PlaceTogether({tensor});
    return;
  }
  const Shape stored = StoredShape(view);
  Place& place = places_[tensor];
  place = {.block = AddBlock(Product(stored) * ElementSize(view.dtype())),
           .strides = RowMajorStrides(stored)};
  for (size_t d = 0; d < stored.size(); ++d) {
    if (stored[d] != view.shape()[d]) place.strides[d] = 0;
  }
}

void Payload::PlaceTogether(Group group) {
  const Folding folding = ChooseFolding(tensors_, group);
  int64_t size = 0;
  for (const size_t i : group)
    size = std::max(size, folding.Offset(AddressesOf(tensors_[i]).end - 1) + 1);
  const size_t block = AddBlock(size);
  for (const size_t i : group) {
    const Tensor& view = tensors_[i];
    places_[i] = {
        .block = block,
        .byte_offset = folding.Offset(reinterpret_cast<intptr_t>(view.data())),
        .strides = folding.Strides(view, folding.width)};
  }
}

size_t Payload::AddBlock(int64_t size) {
  blocks_.push_back({.offset = RoundUp(size_, kLeafAlignment), .size = size});
  size_ = blocks_.back().offset + size;
  return blocks_.size() - 1;
}

absl::Status Payload::CopyTo(absl::Span<std::byte> zeros) const {
  const Storage storage = Storage::Wrap(zeros);
  for (const size_t i : distinct_) {
    const Tensor& view = tensors_[i];
    const Place& place = places_[i];
    const int64_t first = blocks_[place.block].offset + place.byte_offset;
    if (OverlapsItself(view)) {
      const Extent extent =
          ExtentOf(view.dtype(), view.shape(), view.strides());
      std::memcpy(zeros.data() + first + extent.begin,
                  view.data() + extent.begin, extent.end - extent.begin);
      continue;
    }
    const Shape stored = StoredShape(view);
    TDICT_ASSIGN_OR_RETURN(const Tensor to,
                           Tensor::FromStorage(storage, view.dtype(), stored,
                                               first, place.strides));
    TDICT_RETURN_IF_ERROR(WriteChecked(
        to, TensorAccess::WithLayout(view, stored, view.strides())));
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
