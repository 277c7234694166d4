#ifndef TDICT_TENSOR_STORAGE_H_
#define TDICT_TENSOR_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/backing.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

// Whether bytes can be written, and who sees the writes. Views keep the access
// of their source, and read-only data stays read-only when it is sent to
// another process.
enum class Access : uint8_t {
  // Writes return FailedPrecondition.
  kReadOnly,
  // Writes reach the file or shared memory, and every process that maps it.
  kReadWrite,
  // Writes succeed, but stay in this process and never reach the file.
  kCopyOnWrite,
};

// The buffer of bytes behind a tensor. It is on the heap, borrowed from the
// caller, or mapped by //memmap. Copies of a Storage share the bytes, which
// live as long as any Storage or tensor refers to them.
//
// Const methods may be called concurrently, but the caller must synchronize a
// write with any other access to the same bytes.
class Storage {
 public:
  // A storage of zero bytes.
  Storage() = default;
  Storage(const Storage&) = default;
  Storage(Storage&&) = default;
  Storage& operator=(const Storage&) & = default;
  Storage& operator=(Storage&&) & = default;

  // `size` uninitialized bytes on the heap, aligned to 64 bytes.
  static absl::StatusOr<Storage> Empty(int64_t size);

  // `size` zero bytes on the heap, aligned to 64 bytes.
  static absl::StatusOr<Storage> Zeros(int64_t size);

  // A copy of `bytes` on the heap, aligned to 64 bytes.
  static absl::StatusOr<Storage> CopyOf(absl::Span<const std::byte> bytes);

  // A writable storage over the caller's memory, without a copy. The memory
  // must stay valid until the last Storage or tensor that uses it is destroyed.
  // `deleter`, if given, runs once at that point.
  static Storage Wrap(absl::Span<std::byte> bytes,
                      std::function<void()> deleter = nullptr);

  // A read-only storage over the caller's memory, without a copy. The memory
  // must stay valid until the last Storage or tensor that uses it is destroyed.
  // `deleter`, if given, runs once at that point.
  static Storage WrapReadOnly(absl::Span<const std::byte> bytes,
                              std::function<void()> deleter = nullptr);

  int64_t size() const { return backing_ ? backing_->size : 0; }
  const std::byte* data() const { return backing_ ? backing_->data : nullptr; }
  absl::Span<const std::byte> bytes() const {
    return {data(), static_cast<size_t>(size())};
  }

  // The bytes, for writing. The span does not keep them alive. Returns
  // FailedPrecondition if the storage is read-only.
  absl::StatusOr<absl::Span<std::byte>> MutableBytes() const;

  Access access() const;

  // Whether another process can map these bytes and see writes to them.
  bool is_shared() const {
    return backing_ &&
           backing_->kind == internal::Backing::Kind::kSharedMapping;
  }

  // Whether both handles refer to one buffer.
  bool Is(const Storage& other) const { return backing_ == other.backing_; }

  // Sets every byte to `value`. Returns FailedPrecondition if the storage is
  // read-only.
  absl::Status Fill(std::byte value) const;

  // Overwrites the bytes with those of `source`, which must have the same size
  // and may overlap.
  absl::Status CopyFrom(const Storage& source) const;

  // A writable copy on the heap.
  absl::StatusOr<Storage> Clone() const { return CopyOf(bytes()); }

  // Changes the size, keeping the leading bytes and zeroing new ones.
  // Invalidates pointers to the bytes. Returns FailedPrecondition unless the
  // storage is on the heap, and no other Storage or tensor uses it.
  absl::Status Resize(int64_t size);

  // The size and the first few bytes, for display.
  std::string ToString() const;

  // Wraps an implementation of a buffer. Only for tdict's own packages.
  explicit Storage(std::shared_ptr<internal::Backing> backing)
      : backing_(std::move(backing)) {}

  // The implementation of this buffer, or null. Only for tdict's own packages.
  const internal::Backing* backing() const { return backing_.get(); }

 private:
  friend class WeakStorage;

  std::shared_ptr<internal::Backing> backing_;
};

// Refers to a Storage without keeping it alive, like a std::weak_ptr.
class WeakStorage {
 public:
  WeakStorage() = default;
  explicit WeakStorage(const Storage& storage) : backing_(storage.backing_) {}

  // Whether the storage has been destroyed.
  bool expired() const { return backing_.expired(); }

  // A handle to the storage, or nullopt if it has been destroyed.
  std::optional<Storage> Lock() const;

 private:
  std::weak_ptr<internal::Backing> backing_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_STORAGE_H_
