// Gathers rows into memory that earlier batches have given back.
#ifndef TDICT_PARALLEL_INTERNAL_LOADER_BATCH_POOL_H_
#define TDICT_PARALLEL_INTERNAL_LOADER_BATCH_POOL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Thread-safe. Its batches may outlive it.
class BatchPool {
 public:
  using Allocate = std::function<absl::StatusOr<Storage>(int64_t)>;

  // Keeps at most `spares` blocks that are not in use. If `allocate` is set, it
  // gives every block instead.
  static absl::StatusOr<BatchPool> Create(const TensorDict& data,
                                          int64_t max_rows, int spares,
                                          Allocate allocate);

  // data.Gather(rows). Its dense leaves lie in one block, which comes back when
  // the last view of any of them is dropped.
  absl::StatusOr<TensorDict> Gather(absl::Span<const int64_t> rows) const;

  const TensorDict& data() const { return data_; }

 private:
  struct Spares;

  absl::Status Survey(const TensorDict& dict, int64_t max_rows);
  absl::StatusOr<Storage> Borrow() const;

  TensorDict data_;
  Allocate allocate_;
  // No rows of the data. Absent if the data has a lazy stack, whose batches
  // need not all be alike.
  std::optional<TensorDict> model_;
  bool has_lazy_stack_ = false;
  int64_t block_bytes_ = 0;
  std::shared_ptr<Spares> spares_;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_LOADER_BATCH_POOL_H_
