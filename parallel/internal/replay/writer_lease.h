// Tells the writers of a shared file from dead ones. A writer has a number, and
// holds a lock on the byte at that offset, which the system drops when it dies.
#ifndef TDICT_PARALLEL_INTERNAL_REPLAY_WRITER_LEASE_H_
#define TDICT_PARALLEL_INTERNAL_REPLAY_WRITER_LEASE_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// Thread-safe. A forked child holds none of its parent's locks, and takes a
// number of its own.
class WriterLease {
 public:
  // `file` is open, and nobody locks through it.
  explicit WriterLease(File file);
  WriterLease(const WriterLease&) = delete;
  WriterLease& operator=(const WriterLease&) = delete;
  ~WriterLease();

  const File& file() const { return file_; }

  // This process's number, or 0 until Acquire() has succeeded in it.
  uint32_t number() const { return number_.load(std::memory_order_acquire); }
  // Takes the first free number that `propose` gives.
  absl::Status Acquire(absl::FunctionRef<uint32_t()> propose);

  // Takes a read lock on a byte, which lasts as long as the number does.
  absl::Status LockShared(int64_t byte) const;

  // True also if the system cannot tell.
  bool IsAlive(uint32_t writer) const;

 private:
  struct Registry;

  File file_;
  Fd lock_;
  std::atomic<uint32_t> number_ = 0;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_REPLAY_WRITER_LEASE_H_
