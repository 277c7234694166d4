#include "tdict/tensordict/internal/backend.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

using BackendSet = absl::flat_hash_set<const Backend*>;

// The dicts that a Set() on `backend` changes: itself, and its members.
void CollectReceivers(const Backend& backend, BackendSet& receivers) {
  if (!receivers.insert(&backend).second ||
      !backend.capabilities().joins_members)
    return;
  backend.ForEachHeld([&](const TensorDict& member) {
    CollectReceivers(member.backend(), receivers);
  });
}

absl::Status CheckNesting(const TensorDict& dict, int depth,
                          const BackendSet& receivers) {
  if (receivers.contains(&dict.backend()))
    return Invalid("a dict cannot contain itself");
  if (depth > kMaxDepth)
    return Invalid("dicts would nest deeper than the limit of ", kMaxDepth);
  absl::Status status;
  dict.backend().ForEachHeld([&](const TensorDict& held) {
    if (status.ok()) status = CheckNesting(held, depth + 1, receivers);
  });
  return status;
}

}  // namespace

absl::Status Backend::ChangeShape(const Shape& batch_size,
                                  const DimNames& names, Phase phase,
                                  const Backend* parent) {
  if (phase == Phase::kCheck && batch_size != batch_size_) {
    if (memberships_ > 0)
      return Precondition(
          "the batch size ", ShapeToString(batch_size_),
          " is fixed while the dict is a member of a lazy stack or "
          "concatenation; change that of a ShallowCopy()");
    const bool own_pin = parent != nullptr && !parent->batch_size_.empty();
    if (parents_ + int{HasStoredParent()} > int{own_pin} &&
        !StartsWith(batch_size, batch_size_))
      return Precondition(
          "the batch size of a child can only be lengthened, and ",
          ShapeToString(batch_size), " does not start with ",
          ShapeToString(batch_size_),
          "; change its parent's, or that of a ShallowCopy()");
  }
  TDICT_RETURN_IF_ERROR(OnChangeShape(batch_size, names, phase));
  if (phase == Phase::kCommit) {
    if (SizeAt(batch_size, 0) != SizeAt(batch_size_, 0)) boundaries_.reset();
    batch_size_ = batch_size;
    names_ = names;
  }
  return absl::OkStatus();
}

absl::Status Backend::OnChangeShape(const Shape& batch_size,
                                    const DimNames& /*names*/,
                                    Phase /*phase*/) {
  if (batch_size == batch_size_) return absl::OkStatus();
  return Precondition(
      "the batch size of this kind of dict is fixed; use Materialize() first");
}

void Backend::SetLocked(bool locked) {
  locked_ = locked;
  was_unlocked_ = was_unlocked_ || !locked;
  OnSetLocked(locked);
}

void Backend::OnSetLocked(bool locked) {
  ForEachHeld(
      [&](const TensorDict& held) { held.backend().SetLocked(locked); });
}

absl::Status Backend::ChangeAttribute(Owner owner, std::string_view name,
                                      const Attribute* attribute, Phase phase) {
  return ChangeMembers([&](const TensorDict& member, int64_t) {
    TDICT_RETURN_IF_ERROR(CheckUnlocked(member));
    return member.backend().ChangeAttribute(owner, name, attribute, phase);
  });
}

absl::StatusOr<Boundaries> Backend::GetBoundaries() const {
  if (batch_size_.empty()) return Boundaries();
  return boundaries_ ? *boundaries_ : StoredBoundaries();
}

absl::Status Backend::ChangeBoundaries(const Boundaries& boundaries,
                                       Phase phase) {
  if (memberships_ > 0)
    return Precondition(
        "the episodes of a dict are fixed while it is a member of a lazy stack "
        "or concatenation; change those of a ShallowCopy()");
  TDICT_RETURN_IF_ERROR(OnChangeBoundaries(boundaries, phase));
  if (phase == Phase::kCommit) boundaries_ = boundaries;
  return absl::OkStatus();
}

absl::Status Backend::InheritFrom(const Backend& source) {
  TDICT_ASSIGN_OR_RETURN(attributes_, source.AllAttributes());
  TDICT_ASSIGN_OR_RETURN(Boundaries boundaries, source.GetBoundaries());
  if (!boundaries.empty()) boundaries_ = std::move(boundaries);
  return absl::OkStatus();
}

absl::Status Backend::CheckCanHold(const TensorDict& child) const {
  BackendSet receivers;
  CollectReceivers(*this, receivers);
  int deepest = 0;
  for (const Backend* receiver : receivers)
    deepest = std::max(deepest, receiver->depth());
  return CheckNesting(child, deepest + 1, receivers);
}

void Backend::SetDepth(const TensorDict& dict, int depth) {
  dict.backend().depth_.store(depth, std::memory_order_relaxed);
  dict.backend().ForEachHeld(
      [&](const TensorDict& held) { SetDepth(held, depth + 1); });
}

void Backend::NoteDepthOf(const TensorDict& child) const {
  Backend& below = child.backend();
  if (below.depth() > depth()) return;
  below.depth_.store(depth() + 1, std::memory_order_relaxed);
  if (below.capabilities_.joins_members)
    below.ForEachHeld(
        [&](const TensorDict& member) { below.NoteDepthOf(member); });
}

absl::Status Backend::MoveTo(std::string_view /*from*/, Backend& /*target*/,
                             std::string_view /*to*/, Phase /*phase*/) {
  return Unimplemented("this kind of dict cannot move its entries");
}

absl::Status Backend::ChangeMembers(
    absl::FunctionRef<absl::Status(const TensorDict&, int64_t)> /*change*/) {
  return Unimplemented("this kind of dict has no members");
}

PinnedMembers::PinnedMembers(std::vector<TensorDict> members)
    : members_(std::move(members)) {
  for (const TensorDict& member : members_) ++member.backend().memberships_;
}

PinnedMembers::~PinnedMembers() {
  for (const TensorDict& member : members_) --member.backend().memberships_;
}

absl::Status Backend::GatherInto(const Rows& rows, MemoryBackend& out) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict result, Gather(rows));
  return out.Refill(result);
}

absl::Status Backend::PlaceLeaf(std::string_view name, const Rows& rows,
                                absl::Span<const int64_t> places,
                                const Tensor& out) const {
  TDICT_ASSIGN_OR_RETURN(const TensorDict alone, Isolate(name));
  TDICT_ASSIGN_OR_RETURN(const TensorDict result, alone.backend().Gather(rows));
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, result.GetTensor(name));
  return places.empty() ? WriteChecked(out, leaf)
                        : ScatterChecked(out, Rows(rows.dim(), places), leaf);
}

void Backend::RequestIfCold(const Rows& rows) const {
  prefetcher_.RequestIfCold(
      rows.positions(), [&](absl::Span<const int64_t> some, PageList& pages) {
        ListPages(Rows(rows.dim(), some), pages);
      });
}

DimNames ViewNames(const DimNames& names, const Window& window) {
  if (names.empty()) return {};
  DimNames result;
  for (const Window::Axis& axis : window.axes)
    result.push_back(axis.base_dim == Window::kNew ? std::nullopt
                                                   : names[axis.base_dim]);
  result.insert(result.end(), names.begin() + std::ssize(window.origin),
                names.end());
  if (std::count(result.begin(), result.end(), std::nullopt) ==
      std::ssize(result))
    result.clear();
  return result;
}

absl::Status NoSuchKey(std::string_view name) {
  return NotFound("there is no key ", Quote(name));
}

absl::Status CheckUnlocked(const TensorDict& dict) {
  return dict.is_locked()
             ? Precondition("the dict is locked; Unlock() it first")
             : absl::OkStatus();
}

absl::StatusOr<TensorDict> ExemplarOf(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const std::optional<TensorDict> exemplar,
                         dict.backend().Exemplar());
  return exemplar ? ExemplarOf(*exemplar) : dict;
}

}  // namespace tdict::internal
