#include "tdict/parallel/internal/replay/ring.h"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/internal/prefault.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/internal/replay/snapshot.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/serialization/internal/directory/versions.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/share.h"

namespace tdict::internal {
namespace {

namespace fs = std::filesystem;

// Zeros with the layout of `example`. No two leaves alias, whatever its own do.
absl::StatusOr<TensorDict> RepeatedZerosLike(const TensorDict& example) {
  return MapEntries(
      example,
      [](const std::string&, const Entry& entry) -> absl::StatusOr<Entry> {
        if (const auto* child = entry.As<TensorDict>())
          return RepeatedZerosLike(*child);
        if (const auto* leaf = entry.As<Tensor>())
          return Repeated(leaf->dtype(), leaf->shape(), 0);
        return Invalid("a replay buffer holds only dense tensors, not ",
                       KindName(entry.kind()));
      });
}

absl::StatusOr<TensorDict> MakeHandle(const TensorDict& rows,
                                      const Storage& control) {
  TDICT_ASSIGN_OR_RETURN(
      Tensor bytes,
      Tensor::FromStorage(control, DType::kUInt8, {control.size()}));
  return TensorDict::Create({},
                            {{"rows", rows}, {"control", std::move(bytes)}});
}

// What `control` maps, opened for its locks.
absl::StatusOr<File> FileOf(const Storage& control) {
  const Mapping& mapping = *MappingOf(control);
  if (mapping.handler)
    return File::Duplicate(mapping.handler->fd(), "the replay buffer");
  TDICT_ASSIGN_OR_RETURN(File file, File::Open(mapping.path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const FileInfo info, file.Stat());
  if (info.id != mapping.file)
    return absl::AbortedError(absl::StrCat(
        Printable(mapping.path), " was replaced while it was being opened"));
  return file;
}

absl::Status CheckAccess(Access access) {
  return access == Access::kCopyOnWrite
             ? Invalid("a replay buffer is opened read-only or read-write")
             : absl::OkStatus();
}

// Calls `visit` for each leaf that has elements.
absl::Status ForEachLeaf(const TensorDict& dict,
                         absl::FunctionRef<absl::Status(const Tensor&)> visit) {
  return ForEachEntry(dict, [&](const std::string& name, const Entry& entry) {
    if (const auto* child = entry.As<TensorDict>())
      return ForEachLeaf(*child, visit);
    const auto* leaf = entry.As<Tensor>();
    if (leaf == nullptr || leaf->numel() == 0) return absl::OkStatus();
    return Annotate(visit(*leaf), Quote(name));
  });
}

absl::Status PrepareToWrite(const Tensor& leaf) {
  TDICT_RETURN_IF_ERROR(CheckWritable(leaf));
  // A copy of a buffer's files may have holes, and a write that finds no space
  // for one is a SIGBUS.
  const Mapping* mapping = MappingOf(leaf.storage());
  if (mapping == nullptr || mapping->path.empty()) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const File file, File::Open(mapping->path, O_RDWR));
  return file.FillHoles();
}

absl::StatusOr<Ring> CreateInMemory(const TensorDict& zeros,
                                    const ReplayControl::Initial& initial) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict rows, Share(zeros));
  TDICT_ASSIGN_OR_RETURN(const Storage control, MemmapStorage(initial.size));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         control.MutableBytes());
  std::ranges::copy(BytesOf(initial.header), bytes.begin());
  TDICT_ASSIGN_OR_RETURN(const TensorDict handle, MakeHandle(rows, control));
  return Ring::Attach(handle, Access::kReadWrite);
}

absl::Status CopyInto(const Ring& to, const Ring& from) {
  return CopyBuffer(*from.control, from.layout, *to.control, to.layout);
}

}  // namespace

absl::Status Ring::Create(int64_t capacity, const TensorDict& example,
                          const ReplayBufferOptions& options,
                          const Ring* source, std::optional<Ring>* opened) {
  TDICT_ASSIGN_OR_RETURN(
      const ReplayControl::Initial initial,
      ReplayControl::InitialFor(capacity,
                                options.when_full == WhenFull::kOverwrite,
                                options.prioritized));
  TDICT_ASSIGN_OR_RETURN(TensorDict zeros, RepeatedZerosLike(example));
  TDICT_ASSIGN_OR_RETURN(
      zeros, zeros.Expand(Concat({capacity}, example.batch_size())));
  if (options.path.empty()) {
    TDICT_ASSIGN_OR_RETURN(*opened, CreateInMemory(zeros, initial));
    return source != nullptr ? CopyInto(**opened, *source) : absl::OkStatus();
  }

  TreeExtras extras{
      .files = {{kReplayControlFile, initial.header, initial.size}}};
  if (source != nullptr) {
    extras.fill = [&](const fs::path& staged) {
      TDICT_ASSIGN_OR_RETURN(const Ring copy, Open(staged, Access::kReadWrite));
      TDICT_RETURN_IF_ERROR(CopyInto(copy, *source));
      return copy.handle.Flush();
    };
  }
  if (opened != nullptr) {
    extras.open = [&] {
      TDICT_ASSIGN_OR_RETURN(*opened, Open(options.path, Access::kReadWrite));
      return absl::OkStatus();
    };
  }
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(zeros));
  return SaveTree(root, options.path,
                  {.if_exists = options.if_exists, .checksums = false},
                  TensorData::kZeros, extras);
}

absl::StatusOr<Ring> Ring::Open(const fs::path& path, Access access) {
  TDICT_RETURN_IF_ERROR(CheckAccess(access));
  std::optional<Ring> ring;
  const auto open = [&](std::unique_ptr<Folder> root) {
    const fs::path found = root->path();
    if (!root->Has(kReplayControlFile))
      return Precondition(Printable(path.native()),
                          " is not a replay buffer: it has no ",
                          kReplayControlFile);
    TDICT_ASSIGN_OR_RETURN(
        const Storage control,
        MapStorage(found / kReplayControlFile, {.access = access}));
    TDICT_ASSIGN_OR_RETURN(const TensorDict rows,
                           OpenDirectory(found, {.access = access}));
    TDICT_ASSIGN_OR_RETURN(const TensorDict handle, MakeHandle(rows, control));
    TDICT_ASSIGN_OR_RETURN(
        ring, Annotate(Attach(handle, access), Printable(path.native())));
    return absl::OkStatus();
  };
  // A snapshot may replace the directory between any two of those steps.
  TDICT_RETURN_IF_ERROR(ReadOneVersion(path, {}, open));
  return *std::move(ring);
}

absl::StatusOr<Ring> Ring::Attach(const TensorDict& handle, Access access) {
  TDICT_RETURN_IF_ERROR(CheckAccess(access));
  const absl::StatusOr<Tensor> bytes = handle.GetTensor("control");
  const absl::StatusOr<TensorDict> rows = handle.GetDict("rows");
  if (!bytes.ok() || !rows.ok())
    return Invalid("the dict is not the handle of a replay buffer");
  const Storage& storage = bytes->storage();
  if (!storage.is_shared() || !IsShared(*rows))
    return Precondition(
        "the replay buffer is not in shared memory or a mapped file, so this "
        "is a copy of it");
  const bool writable = access == Access::kReadWrite;
  if (writable) TDICT_RETURN_IF_ERROR(ForEachLeaf(handle, PrepareToWrite));

  TDICT_ASSIGN_OR_RETURN(RowLayout layout, RowLayout::Of(*rows));
  TDICT_ASSIGN_OR_RETURN(File file, FileOf(storage));
  TDICT_ASSIGN_OR_RETURN(std::unique_ptr<ReplayControl> control,
                         ReplayControl::Attach(storage, std::move(file)));
  if (control->capacity() != rows->batch_size()[0])
    return DataLoss(
        "the replay buffer has batch size ", ShapeToString(rows->batch_size()),
        ", but its control data is for ", control->capacity(), " rows");
  // Now, so that the first row is as quick as the others.
  if (writable) TDICT_RETURN_IF_ERROR(control->Admit(0));
  TDICT_ASSIGN_OR_RETURN(TensorDict own, handle.ShallowCopy());
  return Ring{std::move(own), std::move(layout), std::move(control), writable};
}

absl::Status Ring::CheckMatches(int64_t capacity, const TensorDict& example,
                                const ReplayBufferOptions& wanted) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict zeros, RepeatedZerosLike(example));
  TDICT_RETURN_IF_ERROR(layout.Check(zeros, {}).status());
  const Dims row_batch_size = Dims(layout.rows().batch_size()).subspan(1);
  if (row_batch_size != Dims(example.batch_size()))
    return Invalid("its rows have the batch size ",
                   ShapeToString(row_batch_size), ", not ",
                   ShapeToString(example.batch_size()));
  if (control->capacity() != capacity)
    return Invalid("its capacity is ", control->capacity(), ", not ", capacity);
  if (options().when_full != wanted.when_full)
    return Invalid("it ", control->overwrites() ? "overwrites" : "refuses",
                   " rows when it is full");
  if (options().prioritized != wanted.prioritized)
    return Invalid("it has ", wanted.prioritized ? "no " : "", "priorities");
  return absl::OkStatus();
}

ReplayBufferOptions Ring::options() const {
  return {.when_full =
              control->overwrites() ? WhenFull::kOverwrite : WhenFull::kRefuse,
          .prioritized = control->priorities() != nullptr};
}

absl::StatusOr<TensorDict> Ring::Example() const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, layout.rows().Index({0}));
  return RepeatedZerosLike(row);
}

absl::Status Ring::KeepResident() const {
  // Leaves in anonymous memory have one storage between them.
  const std::byte* last = nullptr;
  return ForEachLeaf(handle, [&](const Tensor& leaf) {
    return std::exchange(last, leaf.storage().data()) == leaf.storage().data()
               ? absl::OkStatus()
               : internal::KeepResident(leaf.storage());
  });
}

}  // namespace tdict::internal
