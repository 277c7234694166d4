#include "tdict/tensordict/internal/tree/packing.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

// Where each tensor of a tree goes in one buffer.
struct Packing {
  struct Place {
    Node* node;
    int64_t offset;
    bool is_alias;  // An earlier place has the same tensor.
  };
  std::vector<Place> places;
  int64_t size = 0;

  // Leaves the packed values of each nested tensor in its node's array.
  static absl::StatusOr<Packing> Of(Node& root) {
    Packing packing;
    absl::flat_hash_map<std::tuple<const std::byte*, DType, Shape, Shape>,
                        int64_t>
        offsets;
    TDICT_RETURN_IF_ERROR(
        ForEachNode(root, [&](Node& node, absl::Span<const std::string>) {
          if (node.kind == Node::Kind::kNested) {
            TDICT_ASSIGN_OR_RETURN(const NestedTensor packed,
                                   node.leaf->As<NestedTensor>()->Packed());
            node.leaf = packed;
            node.array = Array(packed.values());
          } else if (node.kind != Node::Kind::kTensor) {
            return absl::OkStatus();
          }
          Place place{&node, packing.size, false};
          if (const Tensor* tensor = node.array.tensor()) {
            const auto [known, added] =
                offsets.try_emplace({tensor->data(), tensor->dtype(),
                                     tensor->shape(), tensor->strides()},
                                    packing.size);
            place = {&node, known->second, !added};
          }
          packing.places.push_back(place);
          if (!place.is_alias &&
              __builtin_add_overflow(
                  packing.size, RoundUp(node.array.nbytes(), kLeafAlignment),
                  &packing.size)) {
            return Exhausted("the dict is too large for one buffer");
          }
          return absl::OkStatus();
        }));
    return packing;
  }
};

absl::Status CopyTo(const Storage& buffer, int64_t offset,
                    const Tensor& source) {
  TDICT_ASSIGN_OR_RETURN(
      const Tensor to,
      Tensor::FromStorage(buffer, source.dtype(), source.shape(), offset));
  return to.Write(source);
}

// Copies the arrays that are not in memory.
absl::Status CopyPieces(const Packing& packing, const Storage& buffer) {
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  std::vector<const Array*> arrays;
  std::vector<int64_t> offsets;
  for (const Packing::Place& place : packing.places) {
    if (place.node->array.tensor() != nullptr) continue;
    arrays.push_back(&place.node->array);
    offsets.push_back(place.offset);
  }
  return ForEachPiece(arrays, kPieceBytes, [&](size_t i, Piece piece) {
    TDICT_ASSIGN_OR_RETURN(const Tensor source, arrays[i]->Read(piece));
    return CopyTo(
        buffer, offsets[i] + piece.first * ElementSize(source.dtype()), source);
  });
}

}  // namespace

absl::StatusOr<int64_t> PackedSize(Node& root) {
  TDICT_ASSIGN_OR_RETURN(const Packing packing, Packing::Of(root));
  return packing.size;
}

absl::Status PackInto(
    Node& root, absl::FunctionRef<absl::StatusOr<Storage>(int64_t)> allocate) {
  TDICT_ASSIGN_OR_RETURN(const Packing packing, Packing::Of(root));
  TDICT_ASSIGN_OR_RETURN(const Storage buffer, allocate(packing.size));
  const auto copy = [&](int64_t i) {
    const Packing::Place& place = packing.places[i];
    if (place.is_alias) return absl::OkStatus();
    const Array& array = place.node->array;
    const int64_t end = place.offset + array.nbytes();
    std::fill_n(const_cast<std::byte*>(buffer.data()) + end,
                RoundUp(end, kLeafAlignment) - end, std::byte{0});
    return array.tensor() != nullptr
               ? CopyTo(buffer, place.offset, *array.tensor())
               : absl::OkStatus();
  };
  // A large leaf is spread over the threads by its own copy, and small ones by
  // this loop.
  const int64_t count = std::ssize(packing.places);
  const bool many_small =
      packing.size >= kParallelBytes && packing.size / count < kParallelBytes;
  if (many_small) TDICT_RETURN_IF_ERROR(ParallelTry(count, copy));
  for (int64_t i = 0; !many_small && i < count; ++i)
    TDICT_RETURN_IF_ERROR(copy(i));
  TDICT_RETURN_IF_ERROR(CopyPieces(packing, buffer));
  for (const auto& [node, offset, is_alias] : packing.places) {
    TDICT_ASSIGN_OR_RETURN(Tensor packed,
                           Tensor::FromStorage(buffer, node->array.dtype(),
                                               node->array.shape(), offset));
    if (node->kind == Node::Kind::kNested) {
      TDICT_ASSIGN_OR_RETURN(
          node->leaf, node->leaf->As<NestedTensor>()->WithValues(packed));
    }
    node->array = Array(std::move(packed));
  }
  return ForEachNode(root, [](Node& node, absl::Span<const std::string>) {
    if (node.kind == Node::Kind::kNonTensor)
      node.leaf = NonTensorAccess::Clone(*node.leaf->As<NonTensor>());
    return absl::OkStatus();
  });
}

}  // namespace tdict::internal
