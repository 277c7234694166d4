#include "tdict/persistent/internal/zarr/zarr_backend.h"

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal::zarr {

ZarrBackend::ZarrBackend(Shape batch_size, DimNames names,
                         std::vector<Member> members, bool locked)
    : Backend(kCapabilities, std::move(batch_size), std::move(names), locked),
      members_(std::move(members)) {
  for (const Member& member : members_) keys_.Append(member.name);
  if (!this->batch_size().empty()) PinChildren(1);
}

ZarrBackend::~ZarrBackend() {
  if (!batch_size().empty()) PinChildren(-1);
}

void ZarrBackend::PinChildren(int64_t count) const {
  for (const Member& member : members_) {
    if (member.entry) AddPin(*member.entry, count);
  }
}

absl::Status ZarrBackend::OnChangeShape(const Shape& new_batch_size,
                                        const DimNames& /*new_names*/,
                                        Phase phase) {
  if (phase == Phase::kCheck) return absl::OkStatus();
  if (new_batch_size.empty() != batch_size().empty())
    PinChildren(new_batch_size.empty() ? -1 : 1);
  for (Member& member : members_) {
    const auto* values = member.entry ? member.entry->As<NonTensor>() : nullptr;
    if (values != nullptr && values->is_uniform() &&
        !StartsWith(values->shape(), new_batch_size))
      member.entry =
          NonTensorAccess::Uniform(values->at(0), new_batch_size).AsReadOnly();
  }
  return absl::OkStatus();
}

absl::Status ZarrBackend::ReadOnly() {
  return Precondition(
      "a Zarr store is read-only; Clone() gives a writable copy");
}

absl::StatusOr<const ZarrBackend::Member*> ZarrBackend::Find(
    std::string_view name) const {
  const int64_t position = keys_.Find(name);
  if (position < 0) return NoSuchKey(name);
  return &members_[position];
}

absl::StatusOr<EntryInfo> ZarrBackend::Describe(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const Member* member, Find(name));
  if (member->entry) return member->entry->Describe();
  return EntryInfo{.kind = EntryKind::kTensor,
                   .dtype = member->array->format().dtype,
                   .shape = member->window.shape()};
}

absl::StatusOr<Entry> ZarrBackend::Get(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const Member* member, Find(name));
  if (member->entry) {
    if (const auto* child = member->entry->As<TensorDict>())
      NoteDepthOf(*child);
    return *member->entry;
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor copy,
                         member->array->Read(member->window, nullptr));
  return copy.AsReadOnly();
}

absl::StatusOr<TensorDict> ZarrBackend::View(const Window& window) const {
  std::vector<Member> members = members_;
  for (Member& member : members) {
    if (member.entry) {
      TDICT_ASSIGN_OR_RETURN(member.entry, ViewEntry(*member.entry, window));
    } else {
      member.window =
          member.window.Then(window.Extended(member.window.shape()));
    }
  }
  auto view = std::make_shared<ZarrBackend>(
      window.Extended(batch_size()).shape(), ViewNames(names(), window),
      std::move(members), is_locked());
  PassOn(window, *view);
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> ZarrBackend::Isolate(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const Member* member, Find(name));
  return TensorDict(std::make_shared<ZarrBackend>(
      member->window.shape(), DimNames(), std::vector{*member}));
}

absl::StatusOr<TensorDict> ZarrBackend::Filtered(
    const KeyFilter& filter) const {
  std::vector<Member> kept;
  for (const Member& member : members_) {
    const KeyFilter* within = filter.Find(member.name);
    if (within == nullptr) continue;
    kept.push_back(member);
    if (const auto* child =
            member.entry ? member.entry->As<TensorDict>() : nullptr) {
      TDICT_ASSIGN_OR_RETURN(kept.back().entry,
                             child->backend().Filtered(*within));
    }
  }
  auto view =
      std::make_shared<ZarrBackend>(batch_size(), names(), std::move(kept));
  PassOn(Window(), *view);
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> ZarrBackend::Gather(const Rows& rows) const {
  auto result = std::make_shared<MemoryBackend>(
      WithSize(batch_size(), rows.dim(), rows.size()), names());
  result->Reserve(members_.size());
  for (const Member& member : members_) {
    TDICT_ASSIGN_OR_RETURN(
        Entry entry, member.entry ? GatherEntry(*member.entry, rows)
                                  : member.array->Read(member.window, &rows));
    result->Put(member.name, std::move(entry));
  }
  result->SetAttributes(attributes());
  return TensorDict(std::move(result));
}

absl::Status ZarrBackend::GatherInto(const Rows& rows,
                                     MemoryBackend& out) const {
  for (const Member& member : members_) {
    const Entry& to = *out.Find(member.name);
    if (!member.entry) {
      TDICT_RETURN_IF_ERROR(PlaceLeaf(member.name, rows, {}, *to.As<Tensor>()));
    } else if (const auto* child = member.entry->As<TensorDict>()) {
      TDICT_RETURN_IF_ERROR(child->backend().GatherInto(
          rows, *MemoryBackend::Of(*to.As<TensorDict>())));
    } else {
      TDICT_ASSIGN_OR_RETURN(Entry gathered, GatherEntry(*member.entry, rows));
      out.Put(member.name, std::move(gathered));
    }
  }
  return absl::OkStatus();
}

absl::Status ZarrBackend::PlaceLeaf(std::string_view name, const Rows& rows,
                                    absl::Span<const int64_t> places,
                                    const Tensor& out) const {
  TDICT_ASSIGN_OR_RETURN(const Member* member, Find(name));
  TDICT_ASSIGN_OR_RETURN(
      const bool done,
      member->array->ReadInto(member->window, rows, places, out));
  return done ? absl::OkStatus() : Backend::PlaceLeaf(name, rows, places, out);
}

void ZarrBackend::ForEachHeld(
    absl::FunctionRef<void(const TensorDict&)> visit) const {
  for (const Member& member : members_) {
    if (const auto* child =
            member.entry ? member.entry->As<TensorDict>() : nullptr)
      visit(*child);
  }
}

}  // namespace tdict::internal::zarr
