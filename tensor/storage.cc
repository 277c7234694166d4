#include "tdict/tensor/storage.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/allocator.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::Backing;

struct HeapBacking final : Backing {
  HeapBacking() : Backing(Kind::kHeap) {}
  ~HeapBacking() override {
    if (data != nullptr) internal::FreeBytes(data, size);
  }
};

struct BorrowedBacking final : Backing {
  BorrowedBacking(absl::Span<const std::byte> bytes, bool is_read_only,
                  std::function<void()> release)
      : Backing(Kind::kBorrowed), deleter(std::move(release)) {
    data = const_cast<std::byte*>(bytes.data());
    size = std::ssize(bytes);
    read_only = is_read_only;
  }
  ~BorrowedBacking() override {
    if (deleter) deleter();
  }

  std::function<void()> deleter;
};

absl::StatusOr<Storage> Allocate(int64_t size, bool zeroed) {
  if (size < 0)
    return internal::Invalid("a storage cannot have ", size, " bytes");
  auto backing = std::make_shared<HeapBacking>();
  backing->data = internal::AllocateBytes(size, zeroed);
  if (backing->data == nullptr)
    return internal::Exhausted("cannot allocate ", size, " bytes");
  backing->size = size;
  return Storage(std::move(backing));
}

}  // namespace

absl::StatusOr<Storage> Storage::Empty(int64_t size) {
  return Allocate(size, /*zeroed=*/false);
}

absl::StatusOr<Storage> Storage::Zeros(int64_t size) {
  return Allocate(size, /*zeroed=*/true);
}

absl::StatusOr<Storage> Storage::CopyOf(absl::Span<const std::byte> bytes) {
  TDICT_ASSIGN_OR_RETURN(Storage copy, Empty(std::ssize(bytes)));
  internal::CopyBytes(copy.backing_->data, bytes.data(), copy.size());
  return copy;
}

Storage Storage::Wrap(absl::Span<std::byte> bytes,
                      std::function<void()> deleter) {
  return Storage(
      std::make_shared<BorrowedBacking>(bytes, false, std::move(deleter)));
}

Storage Storage::WrapReadOnly(absl::Span<const std::byte> bytes,
                              std::function<void()> deleter) {
  return Storage(
      std::make_shared<BorrowedBacking>(bytes, true, std::move(deleter)));
}

absl::StatusOr<absl::Span<std::byte>> Storage::MutableBytes() const {
  if (access() == Access::kReadOnly)
    return internal::Precondition("cannot write to a read-only storage");
  return absl::MakeSpan(const_cast<std::byte*>(data()), size());
}

Access Storage::access() const {
  if (!backing_) return Access::kReadWrite;
  if (backing_->read_only) return Access::kReadOnly;
  return backing_->kind == Backing::Kind::kPrivateMapping ? Access::kCopyOnWrite
                                                          : Access::kReadWrite;
}

absl::Status Storage::Fill(std::byte value) const {
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> to, MutableBytes());
  std::fill(to.begin(), to.end(), value);
  return absl::OkStatus();
}

absl::Status Storage::CopyFrom(const Storage& source) const {
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> to, MutableBytes());
  if (source.size() != size())
    return internal::Invalid("cannot copy ", source.size(),
                             " bytes into a storage of ", size());
  if (!to.empty()) std::memmove(to.data(), source.data(), to.size());
  return absl::OkStatus();
}

absl::Status Storage::Resize(int64_t size) {
  if (backing_ && backing_->kind != Backing::Kind::kHeap) {
    return internal::Precondition(
        "cannot resize a shared, mapped or borrowed storage; Clone() it first");
  }
  if (backing_.use_count() > 1)
    return internal::Precondition(
        "cannot resize a storage that a tensor or another handle is using");
  // use_count() is a relaxed load, and another thread may have just written
  // through a handle that it then dropped.
  std::atomic_thread_fence(std::memory_order_acquire);
  TDICT_ASSIGN_OR_RETURN(Storage resized, Zeros(size));
  if (!backing_) {
    *this = std::move(resized);
    return absl::OkStatus();
  }
  internal::CopyBytes(resized.backing_->data, data(),
                      std::min(size, backing_->size));
  // The backing stays, so that weak references follow.
  std::swap(backing_->data, resized.backing_->data);
  std::swap(backing_->size, resized.backing_->size);
  return absl::OkStatus();
}

std::string Storage::ToString() const {
  constexpr int64_t kShown = 8;
  std::string text = absl::StrCat("Storage(", size(), " bytes");
  for (int64_t i = 0; i < std::min(size(), kShown); ++i) {
    absl::StrAppend(
        &text, i == 0 ? ": " : " ",
        absl::Hex(static_cast<uint8_t>(data()[i]), absl::kZeroPad2));
  }
  return absl::StrCat(text, size() > kShown ? " ...)" : ")");
}

std::optional<Storage> WeakStorage::Lock() const {
  if (auto backing = backing_.lock()) return Storage(std::move(backing));
  return std::nullopt;
}

}  // namespace tdict
