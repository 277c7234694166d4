#include "tdict/parallel/replay_buffer.h"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/internal/replay/replay_control.h"
#include "tdict/parallel/internal/replay/replay_reader.h"
#include "tdict/parallel/internal/replay/row_layout.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/share.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using internal::Annotate;
using internal::Dims;
using internal::File;
using internal::Invalid;
using internal::kMaxSampledRows;
using internal::Printable;
using internal::ReplayControl;

// Zeros with the layout of `example`. No two leaves alias, whatever its own do.
absl::StatusOr<TensorDict> RepeatedZerosLike(const TensorDict& example) {
  return internal::MapEntries(
      example,
      [](const std::string&, const Entry& entry) -> absl::StatusOr<Entry> {
        if (const auto* child = entry.As<TensorDict>())
          return RepeatedZerosLike(*child);
        if (const auto* leaf = entry.As<Tensor>())
          return internal::Repeated(leaf->dtype(), leaf->shape(), 0);
        return Invalid("a replay buffer holds only dense tensors, not ",
                       internal::KindName(entry.kind()));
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
  const internal::Mapping& mapping = *internal::MappingOf(control);
  if (mapping.handler)
    return File::Duplicate(mapping.handler->fd(), "the replay buffer");
  TDICT_ASSIGN_OR_RETURN(File file, File::Open(mapping.path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info, file.Stat());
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

// A copy of a buffer's files may have holes, and a write that finds no space
// for one is a SIGBUS.
absl::Status FillHoles(const Tensor& leaf) {
  const internal::Mapping* mapping = internal::MappingOf(leaf.storage());
  if (mapping == nullptr || mapping->path.empty()) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const File file, File::Open(mapping->path, O_RDWR));
  return file.FillHoles();
}

absl::Status PrepareToWrite(const TensorDict& dict) {
  return internal::ForEachEntry(
      dict, [](const std::string& name, const Entry& entry) {
        if (const auto* child = entry.As<TensorDict>())
          return PrepareToWrite(*child);
        const auto* leaf = entry.As<Tensor>();
        if (leaf == nullptr || leaf->numel() == 0) return absl::OkStatus();
        TDICT_RETURN_IF_ERROR(
            Annotate(internal::CheckWritable(*leaf), internal::Quote(name)));
        return FillHoles(*leaf);
      });
}

absl::Status CheckCursor(const ReplayCursor& cursor) {
  return cursor.next_id < 0 ? Invalid("the cursor is at ", cursor.next_id,
                                      ", but ids start at 0")
                            : absl::OkStatus();
}

}  // namespace

struct ReplayBuffer::State {
  TensorDict handle;
  internal::RowLayout layout;
  std::unique_ptr<ReplayControl> control;
  size_t row_rank;
  bool writable;
};

absl::StatusOr<ReplayBuffer> ReplayBuffer::Create(
    int64_t capacity, const TensorDict& example,
    const ReplayBufferOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      const ReplayControl::Initial initial,
      ReplayControl::InitialFor(capacity,
                                options.when_full == WhenFull::kOverwrite));
  TDICT_ASSIGN_OR_RETURN(TensorDict zeros, RepeatedZerosLike(example));
  TDICT_ASSIGN_OR_RETURN(
      zeros, zeros.Expand(internal::Concat({capacity}, example.batch_size())));

  if (!options.path.empty()) {
    TDICT_ASSIGN_OR_RETURN(const internal::Node root,
                           internal::OutlineToSave(zeros));
    std::optional<ReplayBuffer> buffer;
    TDICT_RETURN_IF_ERROR(internal::SaveTree(
        root, options.path,
        {.if_exists = options.if_exists, .checksums = false},
        internal::TensorData::kZeros,
        {.files = {{internal::kReplayControlFile, initial.header,
                    initial.size}},
         .open = [&] {
           TDICT_ASSIGN_OR_RETURN(buffer,
                                  Open(options.path, Access::kReadWrite));
           return absl::OkStatus();
         }}));
    return *std::move(buffer);
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict rows, Share(zeros));
  TDICT_ASSIGN_OR_RETURN(const Storage control, MemmapStorage(initial.size));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes,
                         control.MutableBytes());
  std::ranges::copy(internal::BytesOf(initial.header), bytes.begin());
  TDICT_ASSIGN_OR_RETURN(const TensorDict handle, MakeHandle(rows, control));
  return Attach(handle, Access::kReadWrite);
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Create(
    int64_t capacity, const Schema& schema,
    const ReplayBufferOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict example,
                         internal::RepeatedZeros({}, schema));
  return Create(capacity, example, options);
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Open(const fs::path& path,
                                                Access access) {
  TDICT_RETURN_IF_ERROR(CheckAccess(access));
  // The control file comes first. Attach() finds it still in place only if the
  // rows are from the same directory.
  const absl::StatusOr<Storage> control =
      MapStorage(path / internal::kReplayControlFile, {.access = access});
  if (absl::IsNotFound(control.status()) && internal::Stat(path.native()).ok())
    return internal::Precondition(Printable(path.native()),
                                  " is not a replay buffer: it has no ",
                                  internal::kReplayControlFile);
  TDICT_RETURN_IF_ERROR(control.status());
  TDICT_ASSIGN_OR_RETURN(const TensorDict rows,
                         OpenDirectory(path, {.access = access}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict handle, MakeHandle(rows, *control));
  return Annotate(Attach(handle, access), Printable(path.native()));
}

TensorDict ReplayBuffer::handle() const {
  // A dict in memory can always be copied.
  return *state_->handle.ShallowCopy();
}

absl::StatusOr<ReplayBuffer> ReplayBuffer::Attach(const TensorDict& handle,
                                                  Access access) {
  TDICT_RETURN_IF_ERROR(CheckAccess(access));
  const absl::StatusOr<Tensor> bytes = handle.GetTensor("control");
  const absl::StatusOr<TensorDict> rows = handle.GetDict("rows");
  if (!bytes.ok() || !rows.ok())
    return Invalid("the dict is not the handle of a replay buffer");
  const Storage& storage = bytes->storage();
  if (!storage.is_shared() || !IsShared(*rows))
    return internal::Precondition(
        "the replay buffer is not in shared memory or a mapped file, so this "
        "is a copy of it");
  const bool writable = access == Access::kReadWrite;
  if (writable) TDICT_RETURN_IF_ERROR(PrepareToWrite(handle));

  TDICT_ASSIGN_OR_RETURN(internal::RowLayout layout,
                         internal::RowLayout::Of(*rows));
  TDICT_ASSIGN_OR_RETURN(File file, FileOf(storage));
  TDICT_ASSIGN_OR_RETURN(std::unique_ptr<ReplayControl> control,
                         ReplayControl::Attach(storage, std::move(file)));
  if (control->capacity() != rows->batch_size()[0])
    return internal::DataLoss(
        "the replay buffer has batch size ", ShapeToString(rows->batch_size()),
        ", but its control data is for ", control->capacity(), " rows");
  // Now, so that the first row is as quick as the others.
  if (writable) TDICT_RETURN_IF_ERROR(control->Admit(0));
  TDICT_ASSIGN_OR_RETURN(TensorDict own, handle.ShallowCopy());
  return ReplayBuffer(std::make_shared<const State>(
      State{std::move(own), std::move(layout), std::move(control),
            rows->batch_size().size() - 1, writable}));
}

int64_t ReplayBuffer::capacity() const { return state_->control->capacity(); }

int64_t ReplayBuffer::size() const { return std::min(next_id(), capacity()); }

int64_t ReplayBuffer::next_id() const { return state_->control->Ids().end; }

absl::Status ReplayBuffer::Append(const TensorDict& rows) const {
  return Append(rows, AppendOptions());
}

absl::Status ReplayBuffer::Append(const TensorDict& rows,
                                  Trajectory& trajectory) const {
  return Append(rows, AppendOptions{.trajectory = &trajectory});
}

absl::Status ReplayBuffer::Append(const TensorDict& rows,
                                  const AppendOptions& options) const {
  const auto& [trajectory, ids] = options;
  if (!state_->writable)
    return internal::Precondition(
        "cannot append: the replay buffer is read-only");
  const Dims batch_size = rows.batch_size();
  const bool several = batch_size.size() > state_->row_rank;
  const int64_t count = several ? batch_size[0] : 1;
  ReplayControl& control = *state_->control;
  const auto source =
      state_->layout.Check(rows, batch_size.first(several ? 1 : 0));
  if (!source.ok()) return Annotate(source.status(), "cannot append");
  if (!ids.empty() && std::ssize(ids) != count)
    return Invalid("cannot append: there are ", count, " rows, but room for ",
                   ids.size(), " ids");
  TDICT_RETURN_IF_ERROR(control.Admit(count));

  for (int64_t i = 0; i < count; ++i) {
    const ReplayControl::Ticket ticket =
        control.Claim(trajectory != nullptr
                          ? trajectory->last_id.value_or(ReplayControl::kNoRow)
                          : ReplayControl::kNoRow);
    state_->layout.Write(ticket.slot, *source,
                         several ? std::optional(i) : std::nullopt);
    control.Commit(ticket);
    if (trajectory != nullptr) trajectory->last_id = ticket.id;
    if (!ids.empty()) ids[i] = ticket.id;
  }
  return control.Announce();
}

absl::StatusOr<TensorDict> ReplayBuffer::Gather(
    absl::Span<const int64_t> ids) const {
  const ReplayControl& control = *state_->control;
  const auto absent = [](int64_t id) {
    return internal::NotFound("the replay buffer holds no row with id ", id);
  };
  const int64_t end = next_id();
  for (const int64_t id : ids) {
    if (id < 0 || id >= end || !control.Holds(control.TicketOf(id)))
      return absent(id);
  }
  std::vector<int64_t> slots;
  slots.reserve(ids.size());
  for (const int64_t id : ids) slots.push_back(control.TicketOf(id).slot);
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         state_->layout.Allocate({std::ssize(ids)}));
  state_->layout.RequestIfCold(slots);
  state_->layout.Read(slots, rows, 0);
  const int64_t intact = control.OldestIntact();
  for (const int64_t id : ids) {
    if (id < intact) return absent(id);
  }
  return rows;
}

absl::StatusOr<ReplayBatch> ReplayBuffer::Sample(int64_t count,
                                                 uint64_t seed) const {
  TDICT_RETURN_IF_ERROR(CountElements({count}).status());
  TDICT_ASSIGN_OR_RETURN(TensorDict rows, state_->layout.Allocate({count}));
  ReplayBatch batch{std::move(rows), {}};
  TDICT_RETURN_IF_ERROR(SampleInto(seed, batch));
  return batch;
}

absl::StatusOr<ReplayBatch> ReplayBuffer::SampleWindows(int64_t count,
                                                        int64_t length,
                                                        uint64_t seed) const {
  TDICT_RETURN_IF_ERROR(CountElements({count, length}).status());
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         state_->layout.Allocate({count, length}));
  ReplayBatch batch{std::move(rows), {}};
  TDICT_RETURN_IF_ERROR(SampleInto(seed, batch));
  return batch;
}

absl::Status ReplayBuffer::SampleInto(uint64_t seed, ReplayBatch& batch) const {
  const Dims batch_size = batch.rows.batch_size();
  if (batch_size.size() <= state_->row_rank ||
      batch_size.size() > state_->row_rank + 2)
    return Invalid("cannot sample into batch size ", ShapeToString(batch_size),
                   ": it must start with [count] or [count, length]");
  const Dims leading = batch_size.first(batch_size.size() - state_->row_rank);
  if (leading.size() == 2 && leading[1] == 0)
    return Invalid("cannot sample windows of length 0");
  TDICT_RETURN_IF_ERROR(Annotate(
      state_->layout.CheckOutput(batch.rows, leading), "cannot sample"));
  if (internal::Product(leading) > kMaxSampledRows)
    return internal::Exhausted("cannot sample ", internal::Product(leading),
                               " rows; the limit is ", kMaxSampledRows);
  batch.ids.resize(internal::Product(leading));
  return internal::SampleWindows(*state_->control, state_->layout,
                                 leading.size() == 2 ? leading[1] : 1, seed,
                                 batch.rows, absl::MakeSpan(batch.ids));
}

absl::StatusOr<ReplayBatch> ReplayBuffer::Read(ReplayCursor& cursor,
                                               int64_t max_rows) const {
  TDICT_RETURN_IF_ERROR(CheckCursor(cursor));
  if (max_rows < 1)
    return Invalid("max_rows is ", max_rows, ", but must be positive");
  internal::Stretch stretch =
      internal::FindStretch(*state_->control, cursor.next_id, max_rows);
  TDICT_ASSIGN_OR_RETURN(
      TensorDict rows,
      internal::CopyStretch(*state_->control, state_->layout, stretch));
  cursor = {stretch.next, cursor.missed + stretch.missed};
  return ReplayBatch{std::move(rows), std::move(stretch.ids)};
}

absl::Status ReplayBuffer::Wait(const ReplayCursor& cursor,
                                absl::Duration timeout) const {
  TDICT_RETURN_IF_ERROR(CheckCursor(cursor));
  const ReplayControl& control = *state_->control;
  if (control.Wait(
          [&] {
            return !internal::FindStretch(control, cursor.next_id, 1)
                        .ids.empty();
          },
          timeout))
    return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("no row came within ", absl::FormatDuration(timeout)));
}

// The rows go first: their stamps must not reach the disk without them.
absl::Status ReplayBuffer::Flush() const { return state_->handle.Flush(); }

}  // namespace tdict
