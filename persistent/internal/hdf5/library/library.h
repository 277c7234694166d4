// The rules for calling HDF5: one thread at a time, silently, and with every
// identifier owned.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LIBRARY_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LIBRARY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal::h5 {

// Held around every call into HDF5, and around the state that this package
// shares between threads. While it is, HDF5 prints no errors on this thread.
// It nests, and a fork waits for it.
class LibraryLock {
 public:
  LibraryLock();
  LibraryLock(const LibraryLock&) = delete;
  LibraryLock& operator=(const LibraryLock&) = delete;
  ~LibraryLock();

  // By this thread, which then must not wait for others that need it.
  static bool IsHeld();
};

// Owns an HDF5 identifier of any kind, and takes the lock to release it.
class Id {
 public:
  Id() = default;
  explicit Id(hid_t id) : id_(id) {}
  Id(Id&& other) noexcept : id_(other.Release()) {}
  Id& operator=(Id other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id();

  // A further owner of `id`. Needs the lock.
  static Id Share(hid_t id) {
    H5Iinc_ref(id);
    return Id(id);
  }

  hid_t get() const { return id_; }
  bool valid() const { return id_ >= 0; }
  hid_t Release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// The rest need the lock.

// Turns a negative result into "cannot ACTION: " and what HDF5's error stack
// says.
absl::Status Check(int64_t result, std::string_view action);
absl::StatusOr<Id> Own(hid_t id, std::string_view action);

// From a callback: the cause to report if the HDF5 call under way fails.
void SetCause(absl::Status cause);

absl::StatusOr<Shape> ShapeOfSpace(hid_t space);
// Scalar for an empty shape. `limits`, if any, has -1 for unlimited.
absl::StatusOr<Id> MakeSpace(Dims shape, Dims limits = {});

using Sizes = absl::InlinedVector<hsize_t, 6>;
inline Sizes ToSizes(Dims dims) { return {dims.begin(), dims.end()}; }

// Equal for two identifiers of one object.
absl::StatusOr<std::string> IdentityOf(hid_t object);

// How many hard links lead to `object`.
absl::StatusOr<int64_t> CountLinks(hid_t object);

// Frees what a read of `type` allocated for the elements of `space`.
void Reclaim(hid_t type, hid_t space, void* elements);

// Copies and frees a string that HDF5 allocated. It may be null.
std::string TakeString(char* text);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LIBRARY_H_
