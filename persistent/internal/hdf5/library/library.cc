#include "tdict/persistent/internal/hdf5/library/library.h"

#include <pthread.h>

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

// A recursive mutex would not do: a forked child could not release it.
constinit std::mutex library_mutex;
constinit thread_local int lock_depth = 0;

void Acquire() {
  if (lock_depth++ == 0) library_mutex.lock();
}

void Release() {
  if (--lock_depth == 0) library_mutex.unlock();
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(Acquire, Release, Release);

// The host's error printer, while ours is in its place.
struct {
  bool saved = false;
  H5E_auto2_t function = nullptr;
  void* data = nullptr;
} host_printer;

absl::Status& Cause() {
  static absl::NoDestructor<absl::Status> cause;
  return *cause;
}

// The innermost two errors, which are the ones that say why.
std::string TakeErrorStack() {
  std::vector<std::string> reasons;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned position, const H5E_error2_t* error, void* list) -> herr_t {
        if (position < 2 && error->desc != nullptr)
          static_cast<std::vector<std::string>*>(list)->push_back(
              Printable(error->desc));
        return 0;
      },
      &reasons);
  H5Eclear2(H5E_DEFAULT);
  if (reasons.empty()) return "HDF5 gives no reason";
  return absl::StrJoin(reasons.rbegin(), reasons.rend(), ": ");
}

#if H5_VERSION_GE(1, 12, 0)
using ObjectInfo = H5O_info2_t;
constexpr auto kGetInfo = H5Oget_info3;
constexpr auto kPlace = &ObjectInfo::token;
#else
using ObjectInfo = H5O_info_t;
constexpr auto kGetInfo = H5Oget_info2;
constexpr auto kPlace = &ObjectInfo::addr;
#endif

absl::StatusOr<ObjectInfo> InfoOf(hid_t object) {
  ObjectInfo info{};
  TDICT_RETURN_IF_ERROR(
      Check(kGetInfo(object, &info, H5O_INFO_BASIC), "identify an object"));
  return info;
}

}  // namespace

LibraryLock::LibraryLock() {
  Acquire();
  if (lock_depth > 1) return;
  Cause() = absl::OkStatus();
  host_printer.saved = H5Eget_auto2(H5E_DEFAULT, &host_printer.function,
                                    &host_printer.data) >= 0;
  if (host_printer.saved) H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

LibraryLock::~LibraryLock() {
  if (lock_depth == 1 && host_printer.saved)
    H5Eset_auto2(H5E_DEFAULT, host_printer.function, host_printer.data);
  Release();
}

bool LibraryLock::IsHeld() { return lock_depth > 0; }

Id::~Id() {
  if (!valid()) return;
  const LibraryLock lock;
  // Closing a file closes its objects, so this may fail.
  H5Idec_ref(id_);
}

absl::Status Check(int64_t result, std::string_view action) {
  if (result >= 0) return absl::OkStatus();
  const std::string reasons = TakeErrorStack();
  if (!Cause().ok()) return std::exchange(Cause(), absl::OkStatus());
  return DataLoss("cannot ", action, ": ", reasons);
}

absl::StatusOr<Id> Own(hid_t id, std::string_view action) {
  TDICT_RETURN_IF_ERROR(Check(id, action));
  return Id(id);
}

void SetCause(absl::Status cause) { Cause() = std::move(cause); }

absl::StatusOr<Shape> ShapeOfSpace(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank = H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  TDICT_RETURN_IF_ERROR(Check(rank, "read a shape"));
  Shape shape(sizes.begin(), sizes.begin() + rank);
  TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(shape).status()));
  return shape;
}

absl::StatusOr<Id> MakeSpace(Dims shape, Dims limits) {
  static_assert(static_cast<hsize_t>(-1) == H5S_UNLIMITED);
  if (shape.empty()) return Own(H5Screate(H5S_SCALAR), "make a dataspace");
  return Own(
      H5Screate_simple(static_cast<int>(shape.size()), ToSizes(shape).data(),
                       ToSizes(limits.empty() ? shape : limits).data()),
      "make a dataspace");
}

absl::StatusOr<int64_t> CountLinks(hid_t object) {
  TDICT_ASSIGN_OR_RETURN(const ObjectInfo info, InfoOf(object));
  return info.rc;
}

absl::StatusOr<std::string> IdentityOf(hid_t object) {
  TDICT_ASSIGN_OR_RETURN(const ObjectInfo info, InfoOf(object));
  const auto& place = info.*kPlace;
  return absl::StrCat(
      info.fileno, ":",
      std::string_view(reinterpret_cast<const char*>(&place), sizeof(place)));
}

void Reclaim(hid_t type, hid_t space, void* elements) {
#if H5_VERSION_GE(1, 12, 0)
  H5Treclaim(type, space, H5P_DEFAULT, elements);
#else
  H5Dvlen_reclaim(type, space, H5P_DEFAULT, elements);
#endif
}

std::string TakeString(char* text) {
  if (text == nullptr) return "";
  std::string copy(text);
  H5free_memory(text);
  return copy;
}

}  // namespace tdict::internal::h5
