#include "tdict/tensordict/share.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/packing.h"
#include "tdict/tensordict/internal/tree/rebuild.h"

namespace tdict {

absl::StatusOr<TensorDict> Share(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(internal::Node root, internal::Outline(dict));
  TDICT_RETURN_IF_ERROR(internal::PackInto(
      root, [](int64_t size) { return MemmapStorage(size); }));
  return internal::Rebuild(std::move(root));
}

bool IsShared(const TensorDict& dict) {
  // The data of such a dict cannot be seen from here.
  if (dict.backend().capabilities().may_alias) return false;
  bool shared = true;
  dict.backend().ForEachHeld(
      [&](const TensorDict& held) { shared = shared && IsShared(held); });
  const auto* memory = internal::MemoryBackend::Of(dict);
  for (size_t i = 0; shared && memory != nullptr && i < memory->size(); ++i) {
    const auto* nested = memory->entry(i).As<NestedTensor>();
    const Tensor* tensor =
        nested != nullptr ? &nested->values() : memory->entry(i).As<Tensor>();
    shared = tensor == nullptr || tensor->numel() == 0 ||
             tensor->storage().is_shared();
  }
  return shared;
}

}  // namespace tdict
