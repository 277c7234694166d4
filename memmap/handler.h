#ifndef TDICT_MEMMAP_HANDLER_H_
#define TDICT_MEMMAP_HANDLER_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/base/internal/files/file_id.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

// A file descriptor for a region of anonymous shared memory, which any process
// that has the descriptor can map. (The name is Python tensordict's; it is not
// a callback.) The region has no path. The kernel frees it when its last
// descriptor and mapping are gone, even if their processes were killed.
//
// Copies of a Handler share one descriptor, which is closed with the last copy
// and on exec. Thread-safe.
class Handler {
 public:
  // A new region of `size` zero bytes. Unless `sparse`, the memory is reserved
  // now. The region is a memfd that is sealed against resizing, or where memfd
  // is unavailable, an unlinked file in /dev/shm or $TMPDIR.
  static absl::StatusOr<Handler> Create(int64_t size, bool sparse = false);

  // Takes ownership of `fd`, a descriptor of shared memory or a regular file.
  // Closes it on an error too.
  static absl::StatusOr<Handler> Adopt(int fd);

  // The descriptor. The Handler keeps owning it.
  int fd() const;

  // The size of the region in bytes, when it was created or adopted.
  int64_t size() const;

  // Whether the kernel prevents the region from shrinking. If an unsealed
  // region is shrunk, touching the lost part raises SIGBUS. This is unrelated
  // to Seal(), which records checksums.
  bool is_sealed() const;

  // The identity of the region. Only for tdict's own packages.
  internal::FileId file_id() const;

 private:
  struct State;

  explicit Handler(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tdict

#endif  // TDICT_MEMMAP_HANDLER_H_
