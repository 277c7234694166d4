// Lays out the tensors that a message carries by value.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_PAYLOAD_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_PAYLOAD_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

// Each view takes about the room of its own elements, whatever its storage.
// Views that share elements lie in one block, where they still share them.
// Gaps between their elements are sent as zeros.
class Payload {
 public:
  struct Block {
    int64_t offset = 0;
    int64_t size = 0;
  };

  // Where a tensor lies.
  struct Place {
    size_t block = 0;
    int64_t byte_offset = 0;  // Within the block.
    Shape strides;
  };

  Payload() = default;
  explicit Payload(std::vector<Tensor> tensors);

  int64_t size() const { return size_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  const Place& place(size_t tensor) const { return places_[tensor]; }

  // `zeros` has size() zero bytes, aligned to 16.
  absl::Status CopyTo(absl::Span<std::byte> zeros) const;

 private:
  // Positions in `tensors_`, in the order of their lowest addresses.
  using Group = absl::Span<const size_t>;

  // The address ranges of `group` overlap, but its elements may only
  // interleave.
  void PlaceNeighbours(Group group);
  void PlaceAlone(size_t tensor);
  void PlaceTogether(Group group);
  size_t AddBlock(int64_t size);

  std::vector<Tensor> tensors_;
  std::vector<Place> places_;
  // The tensors to copy, which leaves out those that repeat another.
  std::vector<size_t> distinct_;
  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_PAYLOAD_H_
