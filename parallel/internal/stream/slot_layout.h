// Where the leaves of a message lie in its slot.

#ifndef TDICT_PARALLEL_INTERNAL_STREAM_SLOT_LAYOUT_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_SLOT_LAYOUT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/internal/stream/slot_view.h"
#include "tdict/tensor/storage.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// use_count(), after which this thread sees all that the former owners did.
template <typename T>
int64_t CountOwners(const std::shared_ptr<T>& pointer) {
  const int64_t count = pointer.use_count();
  std::atomic_thread_fence(std::memory_order_acquire);
  return count;
}

// A locked dict over one slot. It is made once and used for many messages.
class SlotDict {
 public:
  const SlotView& view() const { return view_; }

  // Whether any level has been unlocked, and so may have other entries now.
  bool WasUnlocked() const;
  // Whether anyone else has a handle to the dict or to one of its children.
  bool HasOtherOwners() const;

 private:
  friend class SlotLayout;

  SlotView view_;
  std::vector<std::shared_ptr<Backend>> levels_;  // Parents first.
};

class SlotLayout {
 public:
  // Places the leaves of `example` in order, each at the next multiple of its
  // element size, as a compiler does with the members of a struct.
  static absl::StatusOr<SlotLayout> Packed(const TensorDict& example);

  // Keeps the byte offsets that the leaves of `dict` have in their storage. A
  // slot has at least `size` bytes, and is the struct of `tag` if that is not
  // null.
  static absl::StatusOr<SlotLayout> AsPlaced(const TensorDict& dict,
                                             int64_t size, const char* tag);

  // The bytes that a slot needs.
  int64_t size() const { return size_; }

  // Refuses a `slot` that is too small for some leaf.
  absl::StatusOr<SlotDict> Over(const Storage& slot) const;

  // Refuses unless `expected` has the same leaves, in any order. If it is a
  // struct, they must be in the same places, and this becomes that struct too.
  absl::Status Expect(const SlotLayout& expected);

 private:
  // A leaf or a dict. The first is the root, and each follows its parent.
  struct Item {
    Key key;
    EntryInfo info;
    DimNames names;
    int64_t offset = 0;
  };

  static absl::StatusOr<SlotLayout> Describe(const TensorDict& dict);

  std::vector<Item> items_;
  int64_t size_ = 0;
  const char* tag_ = nullptr;
};

// Copies `data`, which must have exactly the keys, dtypes and shapes of `slot`.
// Allocates nothing if `data` is in memory.
absl::Status FillSlot(const TensorDict& slot, const TensorDict& data,
                      Phase phase);

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_SLOT_LAYOUT_H_
