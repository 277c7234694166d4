// Reads any part of a Zarr array.

#ifndef TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_H_
#define TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/chunks/cache.h"
#include "tdict/persistent/internal/chunks/grid.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/persistent/internal/zarr/array_format.h"
#include "tdict/persistent/internal/zarr/store.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::zarr {

// Its dimensions are in the order in which its chunks store them, and there is
// at least one. Thread-safe.
class StoredArray {
 public:
  StoredArray(std::shared_ptr<const Store> store, std::string folder,
              ArrayFormat format);

  const ArrayFormat& format() const { return format_; }

  // The view that shows the array as its metadata describes it.
  Window Whole() const;

  // A copy of what `window` shows, or of `rows` of that if they are not null.
  absl::StatusOr<Tensor> Read(const Window& window, const Rows* rows) const;

  // Reads `rows` of `window` straight into `out`, at `places` as in Target.
  // Returns false, and does nothing, if the window repeats elements.
  absl::StatusOr<bool> ReadInto(const Window& window, const Rows& rows,
                                absl::Span<const int64_t> places,
                                const Tensor& out) const;

  // Whether a read has ever taken the fill value for a missing chunk.
  bool has_filled() const { return has_filled_; }

 private:
  absl::Status ReadBox(const Box& box, const Target& target) const;
  // The stored bytes of the chunk that starts at `corner`, unless it is
  // missing.
  absl::StatusOr<std::optional<Tensor>> Load(Dims corner) const;
  absl::StatusOr<std::optional<Tensor>> LoadFromShard(const std::string& name,
                                                      int64_t position) const;
  Store::Bytes LoadDecoded(const ChunkPart& part) const;
  void Fill(const ChunkPart& part) const;

  std::shared_ptr<const Store> store_;
  std::string folder_;
  ArrayFormat format_;
  Shape shape_;
  Chunking chunking_;
  int64_t content_ = NewContentId();
  mutable std::atomic<bool> has_filled_ = false;
};

}  // namespace tdict::internal::zarr

#endif  // TDICT_PERSISTENT_INTERNAL_ZARR_ARRAY_H_
