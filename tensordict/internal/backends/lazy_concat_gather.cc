// The methods of LazyConcatBackend that gather rows.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backends/lazy_concat_backend.h"
#include "tdict/tensordict/internal/backends/shares.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

// A dict like `model`, with `count` rows along `dim` of its dense leaves that
// are not initialised. Its other leaves are those of `model`.
absl::StatusOr<TensorDict> Allocate(const TensorDict& model, int dim,
                                    int64_t count) {
  const MemoryBackend* memory = MemoryBackend::Of(model);
  if (memory == nullptr) return Unimplemented("it is lazy");
  return memory->Derive(
      WithSize(model.batch_size(), dim, count), memory->names(),
      [&](size_t i) -> absl::StatusOr<Entry> {
        const Entry& entry = memory->entry(i);
        if (const auto* child = entry.As<TensorDict>())
          return Allocate(*child, dim, count);
        if (const auto* leaf = entry.As<Tensor>())
          return Tensor::Empty(leaf->dtype(),
                               WithSize(leaf->shape(), dim, count));
        return entry;
      });
}

// Joins `parts` along `dim`, and moves row i of that to places[i].
absl::StatusOr<TensorDict> JoinInOrder(absl::Span<const TensorDict> parts,
                                       int dim,
                                       absl::Span<const int64_t> places) {
  TDICT_ASSIGN_OR_RETURN(TensorDict joined,
                         parts.size() == 1 ? parts[0] : Cat(parts, dim));
  if (std::ranges::is_sorted(places)) return joined;
  std::vector<int64_t> order(places.size());
  for (int64_t i = 0; i < std::ssize(places); ++i) order[places[i]] = i;
  return joined.backend().Gather(Rows(dim, order));
}

}  // namespace

absl::StatusOr<TensorDict> LazyConcatBackend::Gather(const Rows& rows) const {
  if (rows.dim() != axis_ || rows.size() == 0) return GatherAndJoin(rows);
  TDICT_ASSIGN_OR_RETURN(const TensorDict model,
                         GatherAndJoin(Rows(axis_, {})));
  absl::StatusOr<TensorDict> out = Allocate(model, axis_, rows.size());
  if (!out.ok()) return GatherAndJoin(rows);
  TDICT_ASSIGN_OR_RETURN(
      const bool placed,
      Place(rows, *MemoryBackend::Of(*out), /*is_new=*/true));
  return placed ? std::move(out) : GatherAndJoin(rows);
}

absl::Status LazyConcatBackend::GatherInto(const Rows& rows,
                                           MemoryBackend& out) const {
  if (rows.dim() == axis_ && rows.size() > 0) {
    const absl::StatusOr<bool> placed = Place(rows, out, /*is_new=*/false);
    if (!placed.ok() || *placed) return placed.status();
  }
  return Backend::GatherInto(rows, out);
}

absl::Status LazyConcatBackend::AddShares(Group group,
                                          std::vector<Share>& shares) const {
  const Run& run = group.run;
  // Making a view costs more than copying a small row.
  const bool whole = is_whole();
  TDICT_ASSIGN_OR_RETURN(TensorDict dict,
                         whole ? Member(run.member) : ViewOfRun(run));
  if (whole) {
    for (int64_t& row : group.within)
      row += run.position - members().start(run.member);
  }
  const LazyConcatBackend* inner = Of(dict);
  if (inner == nullptr || inner->axis_ != axis_ ||
      inner->members().held().empty()) {
    shares.push_back({run.member, std::move(dict), std::move(group.within),
                      std::move(group.places)});
    return absl::OkStatus();
  }
  for (Group& part : inner->Groups(group.within)) {
    for (int64_t& place : part.places) place = group.places[place];
    TDICT_RETURN_IF_ERROR(inner->AddShares(std::move(part), shares));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Share>> LazyConcatBackend::SharesOf(
    absl::Span<const Group> groups) const {
  std::vector<Share> shares;
  shares.reserve(groups.size());
  for (const Group& group : groups)
    TDICT_RETURN_IF_ERROR(AddShares(group, shares));
  return shares;
}

absl::StatusOr<bool> LazyConcatBackend::Place(const Rows& rows,
                                              MemoryBackend& out,
                                              bool is_new) const {
  const std::vector<Group> groups = Groups(rows.positions());
  const auto fit = [&](absl::Span<const Share> shares) {
    return CanPlace(shares, axis_, out) && (is_new || !MayDisturb(shares, out));
  };
  // Members that are opened on demand are held one at a time. Going over them
  // twice is cheap only if they stay open.
  const bool on_demand = members().held().empty();
  const size_t most_open = members().most_open();
  for (size_t i = 0; on_demand && !is_new && i < groups.size(); ++i) {
    if (groups.size() > most_open) return false;
    TDICT_ASSIGN_OR_RETURN(const std::vector<Share> shares,
                           SharesOf({&groups[i], 1}));
    if (!fit(shares)) return false;
  }
  const std::vector<Key> other_keys = LeavesNotDense(out);
  std::vector<TensorDict> others;
  std::vector<int64_t> places;
  const size_t together = on_demand ? 1 : groups.size();
  for (size_t first = 0; first < groups.size(); first += together) {
    const absl::Span<const Group> rest = absl::MakeSpan(groups).subspan(first);
    if (on_demand && first % most_open == 0)
      RequestOpened(rows, rest.subspan(0, most_open));
    TDICT_ASSIGN_OR_RETURN(const std::vector<Share> shares,
                           SharesOf(rest.first(together)));
    if (!fit(shares)) return false;
    for (const Share& share : shares) {
      TDICT_RETURN_IF_ERROR(PlaceShare(share, axis_, out));
      if (other_keys.empty()) continue;
      TDICT_ASSIGN_OR_RETURN(const TensorDict kept,
                             share.dict.Select(other_keys));
      TDICT_ASSIGN_OR_RETURN(
          others.emplace_back(),
          Annotate(kept.backend().Gather(Rows(axis_, share.rows)), "member ",
                   share.member));
      places.insert(places.end(), share.places.begin(), share.places.end());
    }
  }
  if (others.empty()) return true;
  TDICT_ASSIGN_OR_RETURN(const TensorDict joined,
                         JoinInOrder(others, axis_, places));
  TDICT_RETURN_IF_ERROR(out.Refill(joined));
  return true;
}

void LazyConcatBackend::RequestOpened(const Rows& rows,
                                      absl::Span<const Group> groups) const {
  opened_prefetcher_.RequestIfCold(
      rows.positions(), [&](absl::Span<const int64_t> some, PageList& pages) {
        // For a few rows, those of a few members do as well.
        ListGroups(groups.subspan(0, some.size()), pages);
      });
}

void LazyConcatBackend::ListPages(const Rows& rows, PageList& pages) const {
  if (!members().held().empty() && rows.dim() == axis_)
    ListGroups(Groups(rows.positions()), pages);
}

void LazyConcatBackend::ListGroups(absl::Span<const Group> groups,
                                   PageList& pages) const {
  for (const Group& group : groups) {
    std::vector<Share> shares;
    AddShares(group, shares).IgnoreError();
    for (const Share& share : shares)
      share.dict.backend().ListPages(Rows(axis_, share.rows), pages);
  }
}

absl::StatusOr<TensorDict> LazyConcatBackend::GatherAndJoin(
    const Rows& rows) const {
  std::vector<TensorDict> parts;
  const auto add = [&](const Run& run, const Rows& chosen) {
    // Cat() compares the later parts with this one.
    if (parts.empty()) TDICT_RETURN_IF_ERROR(CheckMember(run.member));
    TDICT_ASSIGN_OR_RETURN(const TensorDict view, ViewOfRun(run));
    TDICT_ASSIGN_OR_RETURN(
        TensorDict part,
        Annotate(view.backend().Gather(chosen), "member ", run.member));
    parts.push_back(std::move(part));
    return absl::OkStatus();
  };
  if (rows.dim() != axis_) {
    for (const Run& run : Runs()) TDICT_RETURN_IF_ERROR(add(run, rows));
    return Cat(parts, axis_);
  }
  std::vector<int64_t> places;
  for (const Group& group : Groups(rows.positions())) {
    TDICT_RETURN_IF_ERROR(add(group.run, Rows(axis_, group.within)));
    places.insert(places.end(), group.places.begin(), group.places.end());
  }
  return JoinInOrder(parts, axis_, places);
}

}  // namespace tdict::internal
