#include "tdict/persistent/internal/chunks/grid.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"

namespace tdict::internal {

Box ChunkPart::InArray() const {
  Box whole = box;
  for (int d = 0; d < std::ssize(corner); ++d) {
    if (d != box.list_dim) whole.start[d] += corner[d];
  }
  for (int64_t& position : whole.list) position += corner[box.list_dim];
  return whole;
}

ChunkGrid::ChunkGrid(Dims shape, Dims chunk_shape, const Box& box,
                     const Target& target)
    : shape_(shape.begin(), shape.end()),
      chunk_shape_(chunk_shape.begin(), chunk_shape.end()),
      step_(box.step),
      list_dim_(box.list_dim),
      target_(target),
      cuts_(shape.size()) {
  for (int d = 0; d < std::ssize(shape); ++d) {
    const int64_t size = chunk_shape[d];
    if (d == list_dim_) CutList(box);
    for (int64_t i = 0; d != list_dim_ && i < box.count[d];
         i += cuts_[d].back().count) {
      const int64_t position = box.start[d] + i * box.step[d];
      const int64_t from = position % size;
      cuts_[d].push_back(
          {position / size, from, i,
           std::min(CeilDiv(size - from, box.step[d]), box.count[d] - i)});
    }
    // A longer step is never taken within a chunk, and could overflow.
    step_[d] = std::min(step_[d], size);
    size_ *= std::ssize(cuts_[d]);
  }
}

void ChunkGrid::CutList(const Box& box) {
  std::vector<std::pair<int64_t, int64_t>> sorted(box.list.size());
  for (int64_t i = 0; i < std::ssize(sorted); ++i)
    sorted[i] = {box.list[i], target_.places.empty() ? i : target_.places[i]};
  std::ranges::sort(sorted);
  listed_.reserve(sorted.size());
  places_.reserve(sorted.size());
  const int64_t size = chunk_shape_[list_dim_];
  std::vector<Cut>& cuts = cuts_[list_dim_];
  for (const auto& [position, place] : sorted) {
    if (cuts.empty() || cuts.back().chunk != position / size)
      cuts.push_back({position / size, 0, std::ssize(listed_), 0});
    ++cuts.back().count;
    listed_.push_back(position % size);
    places_.push_back(place);
  }
}

void ChunkGrid::Find(int64_t index, ChunkPart& part) const {
  auto& [number, corner, box, target] = part;
  number = 0;
  corner = box.start = box.count = box.step = step_;
  box.list_dim = list_dim_;
  target = target_;
  int64_t chunks_after = 1;
  for (int d = static_cast<int>(shape_.size()) - 1; d >= 0; --d) {
    const Cut& cut = cuts_[d][index % std::ssize(cuts_[d])];
    index /= std::ssize(cuts_[d]);
    number += cut.chunk * chunks_after;
    chunks_after *= CeilDiv(shape_[d], chunk_shape_[d]);
    corner[d] = cut.chunk * chunk_shape_[d];
    box.start[d] = cut.from;
    box.count[d] = cut.count;
    if (d == list_dim_) {
      box.list.assign(listed_.begin() + cut.to,
                      listed_.begin() + cut.to + cut.count);
      target.places = absl::MakeSpan(places_).subspan(cut.to, cut.count);
    } else {
      target.offset += cut.to * target.strides[d];
    }
  }
}

absl::Status ChunkGrid::Blame(const ChunkPart& part,
                              const absl::Status& status) const {
  if (status.ok()) return status;
  return Annotate(status, "the chunk of rows ", part.corner[0], " to ",
                  std::min(part.corner[0] + chunk_shape_[0], shape_[0]) - 1,
                  absl::IsDataLoss(status) ? " is damaged" : "");
}

}  // namespace tdict::internal
