#include "tdict/persistent/internal/hdf5/file/driver.h"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "hdf5.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/internal/hdf5/file/superblock.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

// HDF5 fills in the base, and hands it back to each callback.
struct Handle : H5FD_t {
  std::shared_ptr<JournaledFile> bytes;
  // Opened by HDF5 itself, for an external link or a virtual dataset.
  bool external = false;
  // HDF5 opens the sources of a writable file's virtual datasets as writable
  // too.
  bool meant_for_writing = false;
  haddr_t allocated_end = 0;
};

Handle& HandleOf(H5FD_t* file) { return *static_cast<Handle*>(file); }
const Handle& HandleOf(const H5FD_t* file) {
  return *static_cast<const Handle*>(file);
}

// Both are guarded by the library lock.
hid_t driver_id = H5I_INVALID_HID;
const std::shared_ptr<JournaledFile>* being_opened = nullptr;

absl::StatusOr<std::shared_ptr<JournaledFile>> OpenExternal(const char* path) {
  TDICT_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  return JournaledFile::Open(std::move(file), {.locking = false});
}

H5FD_t* Open(const char* path, unsigned flags, hid_t /*access*/,
             haddr_t /*limit*/) {
  const bool external = being_opened == nullptr;
  auto bytes = external ? OpenExternal(path).value_or(nullptr) : *being_opened;
  if (bytes == nullptr) return nullptr;
  return new Handle{
      {}, std::move(bytes), external, (flags & H5F_ACC_RDWR) != 0};
}

herr_t Close(H5FD_t* file) {
  delete &HandleOf(file);
  return 0;
}

// HDF5 shares files that compare equal. External ones must, for a cycle of
// links to be seen. Ours must not, since each has its own transaction.
int Compare(const H5FD_t* a, const H5FD_t* b) {
  const auto key = [](const Handle& handle) {
    return std::tuple(
        handle.bytes->id(), handle.meant_for_writing,
        handle.external ? 0 : reinterpret_cast<uintptr_t>(handle.bytes.get()));
  };
  const auto order = key(HandleOf(a)) <=> key(HandleOf(b));
  return int{order > 0} - int{order < 0};
}

herr_t Query(
    const H5FD_t* /*file*/,
    unsigned long* features) {  // NOLINT(google-runtime-int): HDF5's type.
  *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA |
              H5FD_FEAT_DATA_SIEVE | H5FD_FEAT_SUPPORTS_SWMR_IO;
  return 0;
}

herr_t Read(H5FD_t* file, H5FD_mem_t /*type*/, hid_t /*transfer*/,
            haddr_t address, size_t size, void* buffer) {
  absl::Status status = HandleOf(file).bytes->Read(
      static_cast<int64_t>(address), {static_cast<std::byte*>(buffer), size});
  if (status.ok()) return 0;
  SetCause(std::move(status));
  return -1;
}

herr_t Write(H5FD_t* file, H5FD_mem_t /*type*/, hid_t /*transfer*/,
             haddr_t address, size_t size, const void* buffer) {
  HandleOf(file).bytes->Write(static_cast<int64_t>(address),
                              {static_cast<const std::byte*>(buffer), size});
  return 0;
}

// With no `lock` callback, HDF5 never marks the superblock as open for writing,
// a mark that would outlive a killed writer and bar every later reader. Nor
// does it look for another writer's mark, so OpenFlags() does.
H5FD_class_t DescribeDriver() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 468;  // 256 to 511 need no registration.
#endif
  driver.name = "tdict";
  driver.maxaddr = haddr_t{1} << 62;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.terminate = []() -> herr_t {
    driver_id = H5I_INVALID_HID;
    return 0;
  };
  driver.open = Open;
  driver.close = Close;
  driver.cmp = Compare;
  driver.query = Query;
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) {
    return HandleOf(file).allocated_end;
  };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) -> herr_t {
    HandleOf(file).allocated_end = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) {
    return static_cast<haddr_t>(HandleOf(file).bytes->size());
  };
  driver.read = Read;
  driver.write = Write;
  driver.truncate = [](H5FD_t* file, hid_t, hbool_t) -> herr_t {
    HandleOf(file).bytes->Resize(
        static_cast<int64_t>(HandleOf(file).allocated_end));
    return 0;
  };
  const H5FD_mem_t free_lists[] =
      H5FD_FLMAP_DICHOTOMY;  // NOLINT(modernize-avoid-c-arrays)
  std::ranges::copy(free_lists, driver.fl_map);
  return driver;
}

absl::StatusOr<Id> MakeFileAccess(H5F_close_degree_t closing) {
  constexpr std::string_view kAction = "set up HDF5";
  if (driver_id < 0) {
    const H5FD_class_t driver = DescribeDriver();
    driver_id = H5FDregister(&driver);
    TDICT_RETURN_IF_ERROR(Check(driver_id, kAction));
  }
  TDICT_RETURN_IF_ERROR(RegisterFilters());
  TDICT_ASSIGN_OR_RETURN(Id access, Own(H5Pcreate(H5P_FILE_ACCESS), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_driver(access.get(), driver_id, nullptr), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_fclose_degree(access.get(), closing), kAction));
  // HDF5 2 would give each open dataset a hash table of 64 KiB for a chunk
  // cache that few reads use.
  constexpr size_t kCacheSlots = 521;
  constexpr size_t kCacheBytes = size_t{8} << 20;
  TDICT_RETURN_IF_ERROR(Check(
      H5Pset_cache(access.get(), 0, kCacheSlots, kCacheBytes, /*rdcc_w0=*/0.75),
      kAction));
  // The oldest format that has large attributes and checksummed metadata.
  TDICT_RETURN_IF_ERROR(Check(
      H5Pset_libver_bounds(access.get(), H5F_LIBVER_V18, H5F_LIBVER_LATEST),
      kAction));
  // By default, each scattered row would drag 64 KiB along.
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_sieve_buf_size(access.get(), 4096), kAction));
  return access;
}

absl::StatusOr<unsigned> OpenFlags(const JournaledFile& bytes) {
  TDICT_ASSIGN_OR_RETURN(const WriterMark mark, ReadWriterMark(bytes.file()));
  if (!bytes.writable())
    return mark == WriterMark::kSwmrWriter ? H5F_ACC_RDONLY | H5F_ACC_SWMR_READ
                                           : H5F_ACC_RDONLY;
  if (mark == WriterMark::kNone) return H5F_ACC_RDWR;
  return absl::UnavailableError(
      absl::StrCat("another program has it open for ",
                   mark == WriterMark::kSwmrWriter ? "SWMR " : "",
                   "writing, or was killed with it open; it can be read, and "
                   "if that program is gone, "
                   "`h5clear --status --increment` makes it writable"));
}

// Groups remember the order of their links, as with h5py's `track_order`.
absl::StatusOr<Id> Create(const char* path, hid_t access) {
  constexpr std::string_view kAction = "create an HDF5 file";
  TDICT_ASSIGN_OR_RETURN(const Id creation,
                         Own(H5Pcreate(H5P_FILE_CREATE), kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_link_creation_order(
                creation.get(), H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED),
            kAction));
  return Own(H5Fcreate(path, H5F_ACC_TRUNC, creation.get(), access), kAction);
}

}  // namespace

absl::StatusOr<Id> OpenThroughDriver(
    const std::shared_ptr<JournaledFile>& bytes, bool create) {
  TDICT_ASSIGN_OR_RETURN(const Id access, MakeFileAccess(H5F_CLOSE_STRONG));
  TDICT_ASSIGN_OR_RETURN(const unsigned flags, OpenFlags(*bytes));
  // A cached header takes many times its size in the file. Some builds lack
  // this.
  if (!bytes->writable()) H5Pset_evict_on_close(access.get(), true);
  const char* path = bytes->file().path().c_str();
  being_opened = &bytes;
  absl::StatusOr<Id> file =
      create ? Create(path, access.get())
             : Own(H5Fopen(path, flags, access.get()), "open as HDF5");
  being_opened = nullptr;
  return file;
}

absl::StatusOr<Id> MakeLinkAccess(bool follow_external,
                                  const std::string& directory) {
  constexpr std::string_view kAction = "set up HDF5";
  // This class of list is also one for links.
  TDICT_ASSIGN_OR_RETURN(Id links, Own(H5Pcreate(H5P_DATASET_ACCESS), kAction));
  if (follow_external) {
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_elink_prefix(links.get(), directory.c_str()), kAction));
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_virtual_prefix(links.get(), directory.c_str()), kAction));
    TDICT_ASSIGN_OR_RETURN(const Id access, MakeFileAccess(H5F_CLOSE_WEAK));
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_elink_fapl(links.get(), access.get()), kAction));
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_elink_acc_flags(links.get(), H5F_ACC_RDONLY), kAction));
  } else {
    const H5L_elink_traverse_t refuse =
        [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
           void*) -> herr_t { return -1; };
    TDICT_RETURN_IF_ERROR(
        Check(H5Pset_elink_cb(links.get(), refuse, nullptr), kAction));
  }
  return links;
}

}  // namespace tdict::internal::h5
