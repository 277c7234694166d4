#ifndef TDICT_MEMMAP_HANDLER_H_
#define TDICT_MEMMAP_HANDLER_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

// Anonymous memory that other processes can map, given its descriptor. It has
// no name, and the system frees it with its last descriptor or mapping, however
// their processes end.
//
// Copies share one descriptor, which is closed on exec. Thread-safe.
class Handler {
 public:
  // `size` zero bytes, all reserved now unless `sparse`. Uses a memfd sealed
  // against resizing, or without memfd an unlinked file in /dev/shm or $TMPDIR.
  static absl::StatusOr<Handler> Create(int64_t size, bool sparse = false);

  // Takes over `fd`, and closes it on an error too.
  static absl::StatusOr<Handler> Adopt(int fd);

  int fd() const;
  int64_t size() const;

  // Whether nobody can shrink it. If someone does, readers get SIGBUS.
  bool is_sealed() const;

 private:
  struct State;

  explicit Handler(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tdict

#endif  // TDICT_MEMMAP_HANDLER_H_
