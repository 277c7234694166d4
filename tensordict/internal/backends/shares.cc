#include "tdict/tensordict/internal/backends/shares.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/overlap.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

bool SameExceptAlong(int dim, Dims a, Dims b) {
  return a.size() == b.size() && dim < std::ssize(a) &&
         a.first(dim) == b.first(dim) &&
         a.subspan(dim + 1) == b.subspan(dim + 1);
}

size_t CountKeys(const TensorDict& dict) {
  if (const MemoryBackend* memory = MemoryBackend::Of(dict))
    return memory->size();
  return dict.backend().Keys().value_or(std::vector<std::string>()).size();
}

bool IsAlike(const TensorDict& dict, int dim, const MemoryBackend& out) {
  const Backend& from = dict.backend();
  if (from.capabilities().joins_members || CountKeys(dict) != out.size() ||
      !SameExceptAlong(dim, from.batch_size(), out.batch_size()))
    return false;
  for (size_t i = 0; i < out.size(); ++i) {
    const absl::StatusOr<EntryInfo> info = from.Describe(out.name(i));
    if (!info.ok() || info->kind != out.entry(i).kind()) return false;
    if (const auto* to = out.entry(i).As<Tensor>()) {
      if (info->dtype != to->dtype() ||
          !SameExceptAlong(dim, info->shape, to->shape()))
        return false;
    } else if (const auto* below = out.entry(i).As<TensorDict>()) {
      const absl::StatusOr<Entry> child = from.Get(out.name(i));
      if (!child.ok() ||
          !IsAlike(*child->As<TensorDict>(), dim, *MemoryBackend::Of(*below)))
        return false;
    }
  }
  return true;
}

// Adds the bytes of each leaf to one side of `copies`. Returns false if some
// cannot be told.
bool AddBytes(const MemoryBackend& dict, int side, Copies& copies) {
  for (size_t i = 0; i < dict.size(); ++i) {
    const Entry& entry = dict.entry(i);
    if (const auto* tensor = entry.As<Tensor>())
      copies.emplace_back()[side] = Bytes::Of(*tensor);
    if (const auto* nested = entry.As<NestedTensor>())
      copies.emplace_back()[side] = Bytes::Of(nested->values());
    if (const auto* child = entry.As<TensorDict>()) {
      const MemoryBackend* memory = MemoryBackend::Of(*child);
      if (memory == nullptr || !AddBytes(*memory, side, copies)) return false;
    }
  }
  return true;
}

absl::Status Place(const Backend& from, const Rows& rows,
                   absl::Span<const int64_t> places, const MemoryBackend& out) {
  for (size_t i = 0; i < out.size(); ++i) {
    absl::Status status;
    if (const auto* to = out.entry(i).As<Tensor>()) {
      status = from.PlaceLeaf(out.name(i), rows, places, *to);
    } else if (const auto* below = out.entry(i).As<TensorDict>()) {
      TDICT_ASSIGN_OR_RETURN(const Entry child, from.Get(out.name(i)));
      status = Place(child.As<TensorDict>()->backend(), rows, places,
                     *MemoryBackend::Of(*below));
    }
    if (!status.ok()) return Annotate(status, Quote(out.name(i)));
  }
  return absl::OkStatus();
}

}  // namespace

bool CanPlace(absl::Span<const Share> shares, int dim,
              const MemoryBackend& out) {
  return std::ranges::all_of(shares, [&](const Share& share) {
    return IsAlike(share.dict, dim, out);
  });
}

bool MayDisturb(absl::Span<const Share> shares, const MemoryBackend& out) {
  Copies copies;
  for (const Share& share : shares) {
    if (share.dict.backend().capabilities().in_one_file) continue;
    const MemoryBackend* memory = MemoryBackend::Of(share.dict);
    if (memory == nullptr || !AddBytes(*memory, 0, copies)) return true;
  }
  return !AddBytes(out, 1, copies) || DisturbOneAnother(copies);
}

absl::Status PlaceShare(const Share& share, int dim, const MemoryBackend& out) {
  return Annotate(
      Place(share.dict.backend(), Rows(dim, share.rows), share.places, out),
      "member ", share.member);
}

std::vector<Key> LeavesNotDense(const MemoryBackend& out) {
  std::vector<Key> keys;
  for (size_t i = 0; i < out.size(); ++i) {
    if (const auto* child = out.entry(i).As<TensorDict>()) {
      for (const Key& below : LeavesNotDense(*MemoryBackend::Of(*child))) {
        std::vector<std::string> names = {out.name(i)};
        names.insert(names.end(), below.names().begin(), below.names().end());
        keys.emplace_back(std::move(names));
      }
    } else if (out.entry(i).kind() != EntryKind::kTensor) {
      keys.emplace_back(out.name(i));
    }
  }
  return keys;
}

}  // namespace tdict::internal
