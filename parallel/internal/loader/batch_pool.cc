#include "tdict/parallel/internal/loader/batch_pool.h"

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

// `model` with `rows` rows, and its dense leaves in `block` from `offset` on.
absl::StatusOr<TensorDict> LayOut(const TensorDict& model, int64_t rows,
                                  const Storage& block, int64_t& offset) {
  const MemoryBackend& memory = *MemoryBackend::Of(model);
  return memory.Derive(
      WithSize(model.batch_size(), 0, rows), memory.names(),
      [&](size_t i) -> absl::StatusOr<Entry> {
        if (const auto* child = memory.entry(i).As<TensorDict>())
          return LayOut(*child, rows, block, offset);
        const auto* leaf = memory.entry(i).As<Tensor>();
        // GatherInto() rebinds the others.
        if (leaf == nullptr) return memory.entry(i);
        TDICT_ASSIGN_OR_RETURN(
            Tensor placed,
            Tensor::FromStorage(block, leaf->dtype(),
                                WithSize(leaf->shape(), 0, rows), offset));
        offset += RoundUp(placed.nbytes(), kLeafAlignment);
        return placed;
      });
}

}  // namespace

struct BatchPool::Spares {
  explicit Spares(int most) : limit(most) {}

  const int limit;
  const pid_t owner = getpid();
  std::mutex mutex;
  std::vector<Storage> blocks;
};

absl::StatusOr<BatchPool> BatchPool::Create(const TensorDict& data,
                                            int64_t max_rows, int spares,
                                            Allocate allocate) {
  BatchPool pool;
  pool.allocate_ = std::move(allocate);
  pool.data_ = data;
  pool.spares_ = std::make_shared<Spares>(spares);
  TDICT_RETURN_IF_ERROR(pool.Survey(data, max_rows));
  if (!pool.has_lazy_stack_) {
    TDICT_ASSIGN_OR_RETURN(pool.model_, data.Gather({}));
  }
  return pool;
}

absl::Status BatchPool::Survey(const TensorDict& dict, int64_t max_rows) {
  has_lazy_stack_ |= StackDim(dict).has_value();
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict.Keys());
  for (const Key& key : keys) {
    const absl::StatusOr<EntryInfo> info = dict.Describe(key);
    // The members of a lazy stack may have no description in common.
    if (!info.ok() && has_lazy_stack_) continue;
    TDICT_RETURN_IF_ERROR(info.status());
    if (info->kind == EntryKind::kTensor) {
      TDICT_ASSIGN_OR_RETURN(
          const int64_t bytes,
          CountBytes(info->dtype, WithSize(info->shape, 0, max_rows)));
      if (__builtin_add_overflow(block_bytes_, RoundUp(bytes, kLeafAlignment),
                                 &block_bytes_))
        return Exhausted("a batch of ", max_rows, " rows is too large");
    } else if (info->kind == EntryKind::kDict) {
      const absl::StatusOr<TensorDict> child = dict.GetDict(key);
      if (child.ok() || !has_lazy_stack_)
        TDICT_RETURN_IF_ERROR(child.ok() ? Survey(*child, max_rows)
                                         : child.status());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Storage> BatchPool::Borrow() const {
  if (allocate_) return allocate_(block_bytes_);
  Storage block;
  if (const std::scoped_lock lock(spares_->mutex); !spares_->blocks.empty()) {
    block = std::move(spares_->blocks.back());
    spares_->blocks.pop_back();
  }
  if (block.size() < block_bytes_) {
    TDICT_ASSIGN_OR_RETURN(block, Storage::Empty(block_bytes_));
  }
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         block.MutableBytes());
  return Storage::Wrap(bytes, [block, pool = std::weak_ptr(spares_)] {
    const std::shared_ptr<Spares> spares = pool.lock();
    // In a forked child, the mutex may belong to a thread that is not there.
    if (spares == nullptr || spares->owner != getpid()) return;
    const std::scoped_lock lock(spares->mutex);
    if (std::ssize(spares->blocks) < spares->limit)
      spares->blocks.push_back(block);
  });
}

absl::StatusOr<TensorDict> BatchPool::Gather(
    absl::Span<const int64_t> rows) const {
  if (!model_) return data_.Gather(rows);
  TDICT_ASSIGN_OR_RETURN(const Storage block, Borrow());
  int64_t offset = 0;
  TDICT_ASSIGN_OR_RETURN(TensorDict batch,
                         LayOut(*model_, std::ssize(rows), block, offset));
  TDICT_RETURN_IF_ERROR(data_.GatherInto(rows, batch));
  return batch;
}

}  // namespace tdict::internal
