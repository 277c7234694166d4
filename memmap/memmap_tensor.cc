#include "tdict/memmap/memmap_tensor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::File;
using internal::FileInfo;
using internal::Mapping;
using internal::Printable;
using internal::TypeString;

// `fill` runs before a file gets its name.
absl::StatusOr<Storage> CreateStorage(
    int64_t size, const MemmapOptions& options,
    absl::FunctionRef<absl::Status(const Storage&)> fill) {
  if (size < 0)
    return internal::Invalid("a storage cannot have ", size, " bytes");
  if (options.path.empty()) {
    TDICT_ASSIGN_OR_RETURN(const Handler handler,
                           Handler::Create(size, options.sparse));
    TDICT_ASSIGN_OR_RETURN(Storage storage,
                           internal::LoadHandler(handler, Access::kReadWrite));
    TDICT_RETURN_IF_ERROR(fill(storage));
    return storage;
  }
  TDICT_ASSIGN_OR_RETURN(
      auto replacement,
      internal::Replacement::Begin(
          options.path, {.replace = options.if_exists == IfExists::kReplace}));
  TDICT_ASSIGN_OR_RETURN(const File file, replacement.CreateStaged());
  // Reserve now: a page that the disk cannot back later is a SIGBUS, not an
  // error.
  TDICT_RETURN_IF_ERROR(options.sparse ? file.Resize(size)
                                       : file.Reserve(size));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  TDICT_ASSIGN_OR_RETURN(
      Storage storage,
      internal::LoadFile(file, info, size, {.access = Access::kReadWrite}));
  TDICT_RETURN_IF_ERROR(fill(storage));
  // Old data must not be given up for new data that a power failure could lose.
  if (replacement.replaces()) TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(replacement.Commit());
  return storage;
}

absl::StatusOr<Tensor> CreateTensor(
    DType dtype, const Shape& shape, const MemmapOptions& options,
    absl::FunctionRef<absl::Status(const Tensor&)> fill) {
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  Tensor tensor;
  TDICT_RETURN_IF_ERROR(
      CreateStorage(size, options, [&](const Storage& storage) {
        TDICT_ASSIGN_OR_RETURN(tensor,
                               Tensor::FromStorage(storage, dtype, shape));
        return fill(tensor);
      }).status());
  return tensor;
}

// Whether `source` needs no copy to be where `options` say.
absl::StatusOr<bool> IsInPlace(const Tensor& source,
                               const MemmapOptions& options) {
  if (!source.storage().is_shared()) return false;
  const Mapping& mapping = *internal::MappingOf(source.storage());
  if (options.path.empty()) return mapping.handler.has_value();
  const absl::StatusOr<FileInfo> target = internal::Stat(options.path.string());
  if (target.ok() && target->id == mapping.file)
    return source.is_contiguous() && source.nbytes() == target->size;
  if (mapping.handler || options.copy_existing) return false;
  return internal::Precondition(
      "the tensor is already in ", Printable(mapping.path),
      "; set copy_existing to copy it to ", Printable(options.path.native()));
}

absl::Status CutShort(std::string_view name, int64_t size, DType dtype,
                      const Shape& shape, int64_t needed) {
  return internal::DataLoss(Printable(name), " has ", size, " bytes, but ",
                            TypeString(dtype, shape), " needs ", needed,
                            "; it was cut short");
}

// The whole pages that a mapped tensor touches.
absl::Span<std::byte> PagesOf(const Tensor& tensor) {
  const internal::Extent extent =
      internal::ExtentOf(tensor.dtype(), tensor.shape(), tensor.strides());
  if (internal::MappingOf(tensor.storage()) == nullptr || extent.end == 0)
    return {};
  const int64_t lead = (tensor.byte_offset() + extent.begin) % getpagesize();
  return absl::MakeSpan(internal::WritableData(tensor) + extent.begin - lead,
                        extent.end - extent.begin + lead);
}

}  // namespace

absl::StatusOr<Tensor> MemmapEmpty(DType dtype, const Shape& shape,
                                   const MemmapOptions& options) {
  return CreateTensor(dtype, shape, options,
                      [](const Tensor&) { return absl::OkStatus(); });
}

absl::StatusOr<Tensor> MemmapZeros(DType dtype, const Shape& shape,
                                   const MemmapOptions& options) {
  return MemmapEmpty(dtype, shape, options);
}

absl::StatusOr<Tensor> MemmapOnes(DType dtype, const Shape& shape,
                                  const MemmapOptions& options) {
  return MemmapFull(dtype, shape, 1, options);
}

absl::StatusOr<Tensor> MemmapFull(DType dtype, const Shape& shape, Scalar value,
                                  const MemmapOptions& options) {
  TDICT_RETURN_IF_ERROR(value.CheckFits(dtype));
  if (value == 0 && !std::signbit(value.As<double>()))
    return MemmapEmpty(dtype, shape, options);
  return CreateTensor(dtype, shape, options,
                      [&](const Tensor& tensor) { return tensor.Fill(value); });
}

absl::StatusOr<Tensor> MemmapEmptyLike(const Tensor& model,
                                       const MemmapOptions& options) {
  return MemmapEmpty(model.dtype(), model.shape(), options);
}

absl::StatusOr<Tensor> MemmapZerosLike(const Tensor& model,
                                       const MemmapOptions& options) {
  return MemmapEmptyLike(model, options);
}

absl::StatusOr<Tensor> MemmapOnesLike(const Tensor& model,
                                      const MemmapOptions& options) {
  return MemmapFullLike(model, 1, options);
}

absl::StatusOr<Tensor> MemmapFullLike(const Tensor& model, Scalar value,
                                      const MemmapOptions& options) {
  return MemmapFull(model.dtype(), model.shape(), value, options);
}

absl::StatusOr<NestedTensor> MemmapNested(DType dtype, const Tensor& shapes,
                                          Scalar value,
                                          const MemmapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const int64_t count,
                         NestedTensor::CountValues(shapes));
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         MemmapFull(dtype, {count}, value, options));
  return NestedTensor::Strided(values, shapes);
}

absl::StatusOr<Tensor> MemmapFrom(const Tensor& source,
                                  const MemmapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const bool in_place, IsInPlace(source, options));
  if (in_place) return source;
  return CreateTensor(
      source.dtype(), source.shape(), options,
      [&](const Tensor& tensor) { return tensor.Write(source); });
}

absl::StatusOr<NestedTensor> MemmapFrom(const NestedTensor& source,
                                        const MemmapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const bool in_place,
                         IsInPlace(source.values(), options));
  if (in_place && (options.path.empty() || source.is_packed())) return source;
  TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, source.Packed());
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         MemmapFrom(packed.values(), options));
  return packed.WithValues(values);
}

absl::StatusOr<Tensor> MapTensor(const std::filesystem::path& path, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  TDICT_ASSIGN_OR_RETURN(const std::string absolute,
                         internal::AbsolutePath(path));
  TDICT_ASSIGN_OR_RETURN(
      const File file,
      File::Open(absolute, internal::OpenFlags(options.access)));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, internal::StatRegular(file));
  if (info.size < size)
    return CutShort(absolute, info.size, dtype, shape, size);
  TDICT_ASSIGN_OR_RETURN(Storage storage,
                         internal::LoadFile(file, info, size, options));
  return Tensor::FromStorage(std::move(storage), dtype, shape);
}

absl::StatusOr<Tensor> MapTensor(const Handler& handler, DType dtype,
                                 const Shape& shape,
                                 const MapOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const int64_t size, CountBytes(dtype, shape));
  if (handler.size() < size)
    return CutShort("the handler", handler.size(), dtype, shape, size);
  TDICT_ASSIGN_OR_RETURN(Storage storage, MapStorage(handler, options));
  return Tensor::FromStorage(std::move(storage), dtype, shape);
}

absl::StatusOr<Storage> MapStorage(const std::filesystem::path& path,
                                   const MapOptions& options) {
  return internal::LoadFile(path, options);
}

absl::StatusOr<Storage> MapStorage(const Handler& handler,
                                   const MapOptions& options) {
  if (options.loading == Loading::kMap)
    return internal::LoadHandler(handler, options.access);
  TDICT_ASSIGN_OR_RETURN(const File file,
                         File::Duplicate(handler.fd(), "shared memory"));
  return internal::LoadFile(file, {}, handler.size(), options);
}

absl::StatusOr<Storage> MemmapStorage(int64_t size,
                                      const MemmapOptions& options) {
  return CreateStorage(size, options,
                       [](const Storage&) { return absl::OkStatus(); });
}

absl::StatusOr<Storage> Share(const Storage& storage) {
  if (storage.is_shared()) return storage;
  return CreateStorage(storage.size(), {}, [&](const Storage& shared) {
    return shared.CopyFrom(storage);
  });
}

absl::Status WriteStorage(const Storage& storage, int fd) {
  return internal::WriteStream(fd, storage.bytes());
}

absl::Status ReadStorage(int fd, const Storage& storage) {
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         storage.MutableBytes());
  return internal::ReadStream(fd, bytes);
}

absl::StatusOr<std::filesystem::path> PathOf(const Storage& storage) {
  const Mapping* mapping = internal::MappingOf(storage);
  if (mapping == nullptr || mapping->path.empty())
    return internal::Precondition("the storage is not mapped from a file");
  return std::filesystem::path(mapping->path);
}

absl::StatusOr<Handler> HandlerOf(const Storage& storage) {
  const Mapping* mapping = internal::MappingOf(storage);
  if (mapping == nullptr || !mapping->handler)
    return internal::Precondition(
        "the storage is not in a handler; Share() makes a copy that is");
  return *mapping->handler;
}

absl::Status Flush(const Tensor& tensor) {
  const absl::Span<std::byte> pages = PagesOf(tensor);
  if (pages.empty() || tensor.storage().access() != Access::kReadWrite)
    return absl::OkStatus();
  const Mapping& mapping = *internal::MappingOf(tensor.storage());
  return internal::FlushPages(mapping, pages);
}

absl::Status Advise(const Tensor& tensor, AccessPattern pattern) {
  constexpr std::array kAdvice = {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL,
                                  MADV_WILLNEED};
  const absl::Span<std::byte> pages = PagesOf(tensor);
  if (pages.empty()) return absl::OkStatus();
  return internal::AdvisePages(pages, kAdvice[static_cast<size_t>(pattern)]);
}

}  // namespace tdict
