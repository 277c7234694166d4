#include "tdict/parallel/internal/replay/row_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/kernels/strided_copy.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

// For the few sizes of a shape, this is quicker than the memcmp behind ==.
bool Same(Dims a, Dims b) { return a.size() == b.size() && StartsWith(a, b); }

}  // namespace

absl::StatusOr<RowLayout> RowLayout::Of(const TensorDict& rows) {
  if (MemoryBackend::Of(rows) == nullptr || rows.rank() == 0)
    return Invalid("a replay buffer holds a plain dict with a batch dimension");
  RowLayout layout;
  TDICT_ASSIGN_OR_RETURN(layout.rows_, rows.ShallowCopy());
  TDICT_RETURN_IF_ERROR(ForEachEntry(rows, [&](const std::string& name,
                                               const Entry& entry) {
    Member& member = layout.members_.emplace_back(Member{.name = name});
    if (const auto* child = entry.As<TensorDict>()) {
      TDICT_ASSIGN_OR_RETURN(member.child, Annotate(Of(*child), Quote(name)));
      layout.row_bytes_ += member.child->row_bytes_;
      return absl::OkStatus();
    }
    const auto* leaf = entry.As<Tensor>();
    if (leaf == nullptr || !leaf->is_contiguous())
      return Invalid(
          Quote(name), " is ", KindName(entry.kind()),
          ", but a replay buffer holds only dense, contiguous tensors");
    member.data = WritableData(*leaf);
    member.dtype = leaf->dtype();
    member.row_shape.assign(leaf->shape().begin() + 1, leaf->shape().end());
    member.row_strides = RowMajorStrides(member.row_shape);
    member.row_bytes = Product(member.row_shape) * ElementSize(member.dtype);
    layout.row_bytes_ += member.row_bytes;
    return absl::OkStatus();
  }));
  return layout;
}

template <typename Visit>
absl::Status RowLayout::CheckEach(const TensorDict& dict, Dims leading,
                                  bool& in_order, const Visit& visit) const {
  const MemoryBackend* memory = MemoryBackend::Of(dict);
  if (memory == nullptr)
    return Invalid("the dict is not a plain one; use Materialize() first");
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const Entry* entry = memory->Find(member.name, i);
    if (entry == nullptr)
      return Invalid("the buffer's key ", Quote(member.name), " is missing");
    in_order = in_order && i < memory->size() && entry == &memory->entry(i);
    const EntryKind kind = member.child ? EntryKind::kDict : EntryKind::kTensor;
    if (entry->kind() != kind)
      return Invalid(Quote(member.name), " is ", KindName(entry->kind()),
                     ", but in the buffer ", KindName(kind));
    if (member.child) {
      if (const absl::Status status = member.child->CheckEach(
              *entry->As<TensorDict>(), leading, in_order, visit);
          !status.ok())
        return Annotate(status, Quote(member.name));
      continue;
    }
    const Tensor& leaf = *entry->As<Tensor>();
    if (leaf.dtype() != member.dtype || !StartsWith(leaf.shape(), leading) ||
        !Same(Dims(leaf.shape()).subspan(leading.size()), member.row_shape)) {
      return Invalid(
          Quote(member.name), " is ", TypeString(leaf),
          ", but the buffer needs ",
          TypeString(member.dtype, Concat(leading, member.row_shape)));
    }
    if (const absl::Status status = visit(leaf); !status.ok())
      return Annotate(status, Quote(member.name));
  }
  for (size_t i = 0; memory->size() > members_.size() && i < memory->size();
       ++i) {
    if (!rows_.Contains(memory->name(i)))
      return Invalid("the buffer has no key ", Quote(memory->name(i)));
  }
  return absl::OkStatus();
}

absl::StatusOr<RowLayout::Source> RowLayout::Check(const TensorDict& dict,
                                                   Dims leading) const {
  Source source{MemoryBackend::Of(dict)};
  TDICT_RETURN_IF_ERROR(
      CheckEach(dict, leading, source.in_order,
                [](const Tensor&) { return absl::OkStatus(); }));
  return source;
}

absl::Status RowLayout::CheckOutput(const TensorDict& dict,
                                    Dims leading) const {
  bool in_order = true;
  return CheckEach(dict, leading, in_order, [](const Tensor& leaf) {
    return leaf.is_contiguous() ? CheckWritable(leaf)
                                : Invalid("the output is not contiguous");
  });
}

void RowLayout::Write(int64_t slot, Source source,
                      std::optional<int64_t> position) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const Entry& entry = source.in_order ? source.dict->entry(i)
                                         : *source.dict->Find(member.name);
    if (member.child) {
      member.child->Write(
          slot, {MemoryBackend::Of(*entry.As<TensorDict>()), source.in_order},
          position);
    } else if (member.row_bytes > 0) {
      const Tensor& leaf = *entry.As<Tensor>();
      const int64_t element_size = ElementSize(member.dtype);
      const Dims strides = Dims(leaf.strides()).subspan(position ? 1 : 0);
      const std::byte* from =
          leaf.data() +
          (position ? *position * leaf.strides()[0] * element_size : 0);
      std::byte* to = member.data + slot * member.row_bytes;
      // Committing a row waits for its stores, so the place of the next is
      // fetched now.
      __builtin_prefetch(
          to + std::min<int64_t>(2 * member.row_bytes + 256, 4096), 1);
      if (Same(strides, member.row_strides)) {
        std::memcpy(to, from, member.row_bytes);
      } else {
        CopyPlan(member.row_shape, member.row_strides, strides, element_size)
            .Run(to, from);
      }
    }
  }
}

void RowLayout::Read(absl::Span<const int64_t> slots, const TensorDict& out,
                     int64_t first) const {
  const MemoryBackend& memory = *MemoryBackend::Of(out);
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const Entry& entry = *memory.Find(member.name, i);
    if (member.child) {
      member.child->Read(slots, *entry.As<TensorDict>(), first);
    } else if (member.row_bytes > 0) {
      // Each row counts as one element.
      CopyPlan({std::ssize(slots)}, {1}, {1}, member.row_bytes, 0)
          .Gather(WritableData(*entry.As<Tensor>()) + first * member.row_bytes,
                  member.data, slots);
    }
  }
}

void RowLayout::CopySlots(const RowLayout& from, int64_t first,
                          int64_t count) const {
  const MemoryBackend& keys = *MemoryBackend::Of(from.rows_);
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    const Member& source =
        from.members_[keys.Find(member.name, i) - &keys.entry(0)];
    if (member.child) {
      member.child->CopySlots(*source.child, first, count);
    } else if (member.row_bytes > 0) {
      const int64_t offset = first * member.row_bytes;
      std::memcpy(member.data + offset, source.data + offset,
                  count * member.row_bytes);
    }
  }
}

void RowLayout::RequestIfCold(absl::Span<const int64_t> slots) const {
  rows_.backend().RequestIfCold(Rows(0, slots));
}

absl::StatusOr<TensorDict> RowLayout::Allocate(Dims leading) const {
  const MemoryBackend& model = *MemoryBackend::Of(rows_);
  DimNames names = model.names();
  if (!names.empty())
    names.insert(names.begin(), leading.size() - 1, std::nullopt);
  return model.Derive(Concat(leading, Dims(model.batch_size()).subspan(1)),
                      std::move(names), [&](size_t i) -> absl::StatusOr<Entry> {
                        const Member& member = members_[i];
                        if (member.child)
                          return member.child->Allocate(leading);
                        return Tensor::Empty(member.dtype,
                                             Concat(leading, member.row_shape));
                      });
}

}  // namespace tdict::internal
