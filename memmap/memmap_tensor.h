// Tensors and storages mapped from a file, or from anonymous shared memory (a
// Handler). They are ordinary tensors whose storage remembers its source, so
// any view of one can be sent to another process without a copy. The Memmap
// functions create new bytes, and the Map functions open existing ones.
//
// A file holds the elements in row-major order, with no header. It appears at
// its path complete or not at all, and is not deleted with its tensors. A
// mapping lasts as long as any view of it, and a mapping of a file keeps no
// descriptor open. If another program truncates a mapped file, touching the
// lost part raises SIGBUS; Loading::kRead avoids that.

#ifndef TDICT_MEMMAP_MEMMAP_TENSOR_H_
#define TDICT_MEMMAP_MEMMAP_TENSOR_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/map_options.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensor/tensor.h"

namespace tdict {

// Where and how the Memmap functions create their bytes.
struct MemmapOptions {
  // The file to create. If empty, the bytes go in a new Handler instead.
  std::filesystem::path path;
  IfExists if_exists = IfExists::kFail;
  // Whether to take space only as it is written, instead of reserving it now. A
  // write then raises SIGBUS if no space is left.
  bool sparse = false;
  // Whether MemmapFrom() may copy a tensor that is mapped from one file to
  // another file. If false, that returns FailedPrecondition.
  bool copy_existing = false;
};

// Creates a read-write tensor in the file `options.path`, or by default in
// shared memory. No element is written, and all read as zero.
absl::StatusOr<Tensor> MemmapEmpty(DType dtype, const Shape& shape,
                                   const MemmapOptions& options = {});

// Creates a read-write tensor of zeros in the file `options.path`, or by
// default in shared memory. New bytes are already zero, so none is written.
absl::StatusOr<Tensor> MemmapZeros(DType dtype, const Shape& shape,
                                   const MemmapOptions& options = {});

// Creates a read-write tensor of ones in the file `options.path`, or by default
// in shared memory.
absl::StatusOr<Tensor> MemmapOnes(DType dtype, const Shape& shape,
                                  const MemmapOptions& options = {});

// Creates a read-write tensor filled with `value` in the file `options.path`,
// or by default in shared memory. Returns OutOfRange if `dtype` cannot hold the
// value.
absl::StatusOr<Tensor> MemmapFull(DType dtype, const Shape& shape, Scalar value,
                                  const MemmapOptions& options = {});

// Calls MemmapEmpty() with the dtype and shape of `model`.
absl::StatusOr<Tensor> MemmapEmptyLike(const Tensor& model,
                                       const MemmapOptions& options = {});

// Calls MemmapZeros() with the dtype and shape of `model`.
absl::StatusOr<Tensor> MemmapZerosLike(const Tensor& model,
                                       const MemmapOptions& options = {});

// Calls MemmapOnes() with the dtype and shape of `model`.
absl::StatusOr<Tensor> MemmapOnesLike(const Tensor& model,
                                      const MemmapOptions& options = {});

// Calls MemmapFull() with the dtype and shape of `model`.
absl::StatusOr<Tensor> MemmapFullLike(const Tensor& model, Scalar value,
                                      const MemmapOptions& options = {});

// Creates a strided nested tensor filled with `value`, with one component for
// each row of the integer table `shapes`. Only the values go in the file or
// shared memory. To reopen it, map them with MapTensor(), and pass them and the
// same `shapes` to NestedTensor::Strided().
absl::StatusOr<NestedTensor> MemmapNested(DType dtype, const Tensor& shapes,
                                          Scalar value = 0,
                                          const MemmapOptions& options = {});

// Copies `source`, which may have any strides, to the file `options.path`, or
// by default to shared memory. Returns `source` itself if it is already there:
// that is, if it is in a Handler and no path is given, or if it is the whole of
// the file at that path.
absl::StatusOr<Tensor> MemmapFrom(const Tensor& source,
                                  const MemmapOptions& options = {});

// Copies the values of a nested tensor, packed, to the file `options.path`, or
// by default to shared memory. Makes no copy if they are already there. The
// shapes and offsets stay on the heap.
absl::StatusOr<NestedTensor> MemmapFrom(const NestedTensor& source,
                                        const MemmapOptions& options = {});

// Maps `path` as a row-major tensor. Never creates or resizes the file, which
// may be longer than the tensor. Returns DataLoss if it is shorter.
absl::StatusOr<Tensor> MapTensor(const std::filesystem::path& path, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options = {});

// Maps the start of a shared-memory region as a row-major tensor. Returns
// DataLoss if the region is shorter than the tensor.
absl::StatusOr<Tensor> MapTensor(const Handler& handler, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options = {});

// Maps all the bytes of a file. Use Tensor::FromStorage() to view them as
// tensors.
absl::StatusOr<Storage> MapStorage(const std::filesystem::path& path,
                                   const MapOptions& options = {});

// Maps all the bytes of a shared-memory region. Use Tensor::FromStorage() to
// view them as tensors.
absl::StatusOr<Storage> MapStorage(const Handler& handler,
                                   const MapOptions& options = {});

// Creates `size` zero bytes, read-write, in the file `options.path`, or by
// default in shared memory.
absl::StatusOr<Storage> MemmapStorage(int64_t size,
                                      const MemmapOptions& options = {});

// Returns `storage` itself if it is_shared(), and otherwise a copy in new
// shared memory. Existing tensors keep using the old bytes.
absl::StatusOr<Storage> Share(const Storage& storage);

// Writes all the bytes of `storage`, with no header, to the file or pipe `fd`
// at its current position. Waits until done, even if `fd` is non-blocking.
absl::Status WriteStorage(const Storage& storage, int fd);

// Fills `storage` from the file or pipe `fd`, at its current position. Waits
// until done, even if `fd` is non-blocking. Returns DataLoss if the input ends
// first.
absl::Status ReadStorage(int fd, const Storage& storage);

// The absolute path of the file that `storage` was mapped from. Returns
// FailedPrecondition if it was not mapped from a file.
absl::StatusOr<std::filesystem::path> PathOf(const Storage& storage);

// The shared-memory region that `storage` was mapped from. Returns
// FailedPrecondition if it was not mapped from one.
absl::StatusOr<Handler> HandlerOf(const Storage& storage);

// Waits until writes to `tensor` are on disk. Does nothing unless it is mapped
// read-write from a file. Returns FailedPrecondition if that file has been
// replaced or deleted.
absl::Status Flush(const Tensor& tensor);

// A hint for Advise() about how a mapped tensor will be read.
enum class AccessPattern : uint8_t {
  // The kernel's default read-ahead.
  kNormal,
  // No read-ahead. Best for sampling data that is larger than memory.
  kRandom,
  // More read-ahead.
  kSequential,
  // Start reading now.
  kWillNeed,
};

// Tells the kernel how `tensor` will be read. Does nothing unless it is mapped.
absl::Status Advise(const Tensor& tensor, AccessPattern pattern);

}  // namespace tdict

#endif  // TDICT_MEMMAP_MEMMAP_TENSOR_H_
