#include "tdict/serialization/consolidated.h"

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/packing.h"
#include "tdict/tensordict/internal/tree/rebuild.h"

namespace tdict {
namespace {

// Starts on a page, so that a GPU runtime can register it.
absl::StatusOr<Storage> AllocatePages(int64_t size) {
  const int64_t page = getpagesize();
  TDICT_ASSIGN_OR_RETURN(const Storage padded, Storage::Empty(size + page));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         padded.MutableBytes());
  return Storage::Wrap(
      bytes.subspan(-reinterpret_cast<uintptr_t>(bytes.data()) % page, size),
      [padded] {});
}

}  // namespace

absl::StatusOr<TensorDict> Consolidate(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(internal::Node root, internal::Outline(dict));
  TDICT_RETURN_IF_ERROR(internal::PackInto(root, AllocatePages));
  return internal::Rebuild(std::move(root));
}

absl::StatusOr<TensorDict> ConsolidateInto(const TensorDict& dict,
                                           const Storage& buffer) {
  TDICT_RETURN_IF_ERROR(buffer.MutableBytes().status());
  if (reinterpret_cast<uintptr_t>(buffer.data()) % internal::kLeafAlignment !=
      0)
    return internal::Invalid("the buffer is not aligned to ",
                             internal::kLeafAlignment, " bytes");
  TDICT_ASSIGN_OR_RETURN(internal::Node root, internal::Outline(dict));
  TDICT_RETURN_IF_ERROR(
      internal::PackInto(root, [&](int64_t size) -> absl::StatusOr<Storage> {
        if (buffer.size() < size)
          return internal::Invalid("the buffer has ", buffer.size(),
                                   " bytes, but the dict needs ", size);
        TDICT_ASSIGN_OR_RETURN(
            const Tensor used,
            Tensor::FromStorage(buffer, DType::kUInt8, {size}));
        TDICT_RETURN_IF_ERROR(internal::ForEachNode(
            root,
            [&](const internal::Node& node, absl::Span<const std::string> key) {
              const bool overlaps =
                  node.array.tensor() != nullptr &&
                  internal::MayOverlap(*node.array.tensor(), used);
              return overlaps
                         ? internal::Invalid(
                               Key(key),
                               " lies in the buffer that it would be copied to")
                         : absl::OkStatus();
            }));
        return buffer;
      }));
  return internal::Rebuild(std::move(root));
}

absl::StatusOr<int64_t> ConsolidatedSize(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(internal::Node root, internal::Outline(dict));
  return internal::PackedSize(root);
}

}  // namespace tdict
