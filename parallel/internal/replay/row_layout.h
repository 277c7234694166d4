// Copies whole rows into and out of a dict of dense, row-major leaves, without
// the views and allocations of the general operations.
#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_ROW_LAYOUT_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_ROW_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

class MemoryBackend;

// Never changes, and does nothing to order the copies of different threads.
class RowLayout {
 public:
  // `rows` is in memory, and has a batch dimension.
  static absl::StatusOr<RowLayout> Of(const TensorDict& rows);

  // What it was made of.
  const TensorDict& rows() const { return rows_; }
  // The size of one row, in all the leaves.
  int64_t row_bytes() const { return row_bytes_; }

  // A dict that has been checked.
  struct Source {
    const MemoryBackend* dict;
    bool in_order = true;  // Whether all its keys stand where the layout's do.
  };

  // Refuses `dict` unless it is in memory with exactly these keys, and each
  // leaf has its dtype, and the shape `leading` followed by that of a row.
  absl::StatusOr<Source> Check(const TensorDict& dict, Dims leading) const;
  // Refuses what Check() does, and leaves that are read-only or not contiguous.
  absl::Status CheckOutput(const TensorDict& dict, Dims leading) const;

  // Copies one row of `source`: that at `position`, or else all of it.
  void Write(int64_t slot, Source source,
             std::optional<int64_t> position) const;
  // Copies `slots` to the rows of a checked `out`, from row `first` on.
  void Read(absl::Span<const int64_t> slots, const TensorDict& out,
            int64_t first) const;

  // Copies `count` slots, from `first` on, from the same slots of `from`. That
  // has the same keys, dtypes and shapes.
  void CopySlots(const RowLayout& from, int64_t first, int64_t count) const;

  // Asks for the pages of `slots` if they are cold.
  void RequestIfCold(absl::Span<const int64_t> slots) const;

  // Uninitialised rows, as CheckOutput() wants them.
  absl::StatusOr<TensorDict> Allocate(Dims leading) const;

 private:
  struct Member;

  template <typename Visit>
  absl::Status CheckEach(const TensorDict& dict, Dims leading, bool& in_order,
                         const Visit& visit) const;

  TensorDict rows_;
  std::vector<Member> members_;
  int64_t row_bytes_ = 0;
};

// A leaf, or if `child` is set a dict.
struct RowLayout::Member {
  std::string name;
  std::optional<RowLayout> child;
  std::byte* data = nullptr;
  int64_t row_bytes = 0;
  DType dtype = DType::kFloat32;
  Shape row_shape;
  Shape row_strides;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_ROW_LAYOUT_H_
