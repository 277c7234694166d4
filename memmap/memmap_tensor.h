// Tensors and storages over a file or a handler. They are ordinary tensors
// whose storage knows where it lives, so any view of one can go to another
// process.
//
// A file holds the elements in row-major order, with no header, and outlives
// its tensors. A mapping lasts as long as any view of it, and that of a file
// holds no descriptor. If another program truncates a mapped file, touching the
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

struct MemmapOptions {
  // The file to create. Without one, the memory is a new Handler's.
  std::filesystem::path path;
  IfExists if_exists = IfExists::kFail;
  // Takes space only as it is written. A write that finds none raises SIGBUS.
  bool sparse = false;
  // Lets MemmapFrom copy a tensor that is already in another file.
  bool copy_existing = false;
};

// These create read-write tensors. A file appears whole or not at all. New
// bytes are zero, and Empty and Zeros write none of them.
absl::StatusOr<Tensor> MemmapEmpty(DType dtype, const Shape& shape,
                                   const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapZeros(DType dtype, const Shape& shape,
                                   const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapOnes(DType dtype, const Shape& shape,
                                  const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapFull(DType dtype, const Shape& shape, Scalar value,
                                  const MemmapOptions& options = {});

// The same, with the dtype and shape of `model`.
absl::StatusOr<Tensor> MemmapEmptyLike(const Tensor& model,
                                       const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapZerosLike(const Tensor& model,
                                       const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapOnesLike(const Tensor& model,
                                      const MemmapOptions& options = {});
absl::StatusOr<Tensor> MemmapFullLike(const Tensor& model, Scalar value,
                                      const MemmapOptions& options = {});

// A strided nested tensor with a component for each row of the table `shapes`.
// Only the values are mapped. To reopen it, pass them to NestedTensor::Strided.
absl::StatusOr<NestedTensor> MemmapNested(DType dtype, const Tensor& shapes,
                                          Scalar value = 0,
                                          const MemmapOptions& options = {});

// A mapped copy of `source`, which may have any strides. The source itself is
// returned if it is already there: in a handler when no path is given, or all
// of the file at that path.
absl::StatusOr<Tensor> MemmapFrom(const Tensor& source,
                                  const MemmapOptions& options = {});
absl::StatusOr<NestedTensor> MemmapFrom(const NestedTensor& source,
                                        const MemmapOptions& options = {});

// Maps `path` as a row-major tensor. Never creates or resizes the file, which
// may be longer than the tensor. Returns DataLoss if it is shorter.
absl::StatusOr<Tensor> MapTensor(const std::filesystem::path& path, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options = {});
absl::StatusOr<Tensor> MapTensor(const Handler& handler, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options = {});

// All the bytes of a file or handler. Tensor::FromStorage makes tensors of
// them.
absl::StatusOr<Storage> MapStorage(const std::filesystem::path& path,
                                   const MapOptions& options = {});
absl::StatusOr<Storage> MapStorage(const Handler& handler,
                                   const MapOptions& options = {});

// `size` zero bytes in a new file or handler.
absl::StatusOr<Storage> MemmapStorage(int64_t size,
                                      const MemmapOptions& options = {});

// A copy in a new handler, unless the storage is shared already. Existing views
// keep the old bytes.
absl::StatusOr<Storage> Share(const Storage& storage);

// Copy raw bytes to or from an open file or pipe, at its position.
absl::Status WriteStorage(const Storage& storage, int fd);
absl::Status ReadStorage(int fd, const Storage& storage);

// The absolute path or the handler that a storage was mapped from. An error if
// it has none.
absl::StatusOr<std::filesystem::path> PathOf(const Storage& storage);
absl::StatusOr<Handler> HandlerOf(const Storage& storage);

// Waits until writes to the tensor are on disk. Does nothing unless it is in a
// file. FailedPrecondition if that file has been replaced or deleted.
absl::Status Flush(const Tensor& tensor);

enum class AccessPattern : uint8_t {
  kNormal,
  kRandom,      // No reading ahead: best for sampling data larger than memory.
  kSequential,  // More reading ahead.
  kWillNeed,    // Start reading now.
};

// Tells the kernel how a mapped tensor will be read. Does nothing for others.
absl::Status Advise(const Tensor& tensor, AccessPattern pattern);

}  // namespace tdict

#endif  // TDICT_MEMMAP_MEMMAP_TENSOR_H_
