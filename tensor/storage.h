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

// How bytes may be used. Views and handoff keep it.
enum class Access : uint8_t {
  kReadOnly,
  // Writes reach the file or region, and all who map it.
  kReadWrite,
  // Writes succeed, and stay in this process.
  kCopyOnWrite,
};

// A buffer of bytes, on the heap, the caller's, or mapped by //memmap. Copies
// of the handle share the bytes, which last as long as any handle or tensor.
//
// Const methods may be called concurrently, but the caller must order writes to
// the same bytes.
class Storage {
 public:
  // No bytes.
  Storage() = default;
  Storage(const Storage&) = default;
  Storage(Storage&&) = default;
  Storage& operator=(const Storage&) & = default;
  Storage& operator=(Storage&&) & = default;

  // New bytes, aligned to 64. Those of Empty() are unspecified.
  static absl::StatusOr<Storage> Empty(int64_t size);
  static absl::StatusOr<Storage> Zeros(int64_t size);
  static absl::StatusOr<Storage> CopyOf(absl::Span<const std::byte> bytes);

  // Uses the caller's memory without a copy. `deleter`, if any, runs once, when
  // the last user is gone.
  static Storage Wrap(absl::Span<std::byte> bytes,
                      std::function<void()> deleter = nullptr);
  static Storage WrapReadOnly(absl::Span<const std::byte> bytes,
                              std::function<void()> deleter = nullptr);

  int64_t size() const { return backing_ ? backing_->size : 0; }
  const std::byte* data() const { return backing_ ? backing_->data : nullptr; }
  absl::Span<const std::byte> bytes() const {
    return {data(), static_cast<size_t>(size())};
  }

  // An error if the storage is read-only.
  absl::StatusOr<absl::Span<std::byte>> MutableBytes() const;

  Access access() const;

  // Whether another process can map these bytes and see writes to them.
  bool is_shared() const {
    return backing_ &&
           backing_->kind == internal::Backing::Kind::kSharedMapping;
  }

  // Whether both handles refer to one buffer.
  bool Is(const Storage& other) const { return backing_ == other.backing_; }

  absl::Status Fill(std::byte value) const;

  // The sizes must be equal.
  absl::Status CopyFrom(const Storage& source) const;

  absl::StatusOr<Storage> Clone() const { return CopyOf(bytes()); }

  // Keeps the leading bytes, and zeroes new ones. Refused unless the storage is
  // on the heap and this handle is its only user.
  absl::Status Resize(int64_t size);

  // The size and the first few bytes.
  std::string ToString() const;

  // For tdict's own packages.
  explicit Storage(std::shared_ptr<internal::Backing> backing)
      : backing_(std::move(backing)) {}
  const internal::Backing* backing() const { return backing_.get(); }

 private:
  friend class WeakStorage;

  std::shared_ptr<internal::Backing> backing_;
};

// Refers to a storage without keeping it alive.
class WeakStorage {
 public:
  WeakStorage() = default;
  explicit WeakStorage(const Storage& storage) : backing_(storage.backing_) {}

  bool expired() const { return backing_.expired(); }

  // The storage, unless it has expired.
  std::optional<Storage> Lock() const;

 private:
  std::weak_ptr<internal::Backing> backing_;
};

}  // namespace tdict

#endif  // TDICT_TENSOR_STORAGE_H_
