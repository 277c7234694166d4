#include "tdict/tensordict/lazy_concat.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backends/concat_members.h"
#include "tdict/tensordict/internal/backends/lazy_concat_backend.h"

namespace tdict {
namespace {

using internal::ConcatMembers;
using internal::LazyConcatBackend;

// Adding to a concatenation again and again would make a chain as deep as it is
// long. So a chain is opened up, and its parts are kept like the digits of a
// counter: this many neighbours of one height become one part of the next.
constexpr size_t kFanOut = 16;
constexpr size_t kMostPartsToOpen = 16 * kFanOut;

absl::Span<const TensorDict> PartsOf(const TensorDict& dict) {
  const LazyConcatBackend* concat = LazyConcatBackend::Of(dict);
  if (concat == nullptr || !concat->is_whole()) return {};
  return concat->members().held();
}

int HeightOf(const TensorDict& dict) {
  const absl::Span<const TensorDict> parts = PartsOf(dict);
  return parts.empty() ? 0 : 1 + HeightOf(parts.front());
}

bool IsChain(const TensorDict& dict) {
  const absl::Span<const TensorDict> parts = PartsOf(dict);
  return parts.size() <= kMostPartsToOpen &&
         std::ranges::any_of(parts, HeightOf);
}

absl::StatusOr<TensorDict> Join(std::vector<TensorDict> members,
                                std::vector<int64_t> starts = {}) {
  TDICT_ASSIGN_OR_RETURN(ConcatMembers::Pointer held,
                         ConcatMembers::Hold(std::move(members)));
  return LazyConcatBackend::Make(std::move(held), std::move(starts));
}

absl::Status AddPart(const TensorDict& part, std::vector<TensorDict>& parts) {
  parts.push_back(part);
  const int height = HeightOf(part);
  if (parts.size() < kFanOut || std::any_of(parts.end() - kFanOut, parts.end(),
                                            [&](const TensorDict& dict) {
                                              return HeightOf(dict) != height;
                                            }))
    return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const TensorDict group,
                         Join({parts.end() - kFanOut, parts.end()}));
  parts.erase(parts.end() - kFanOut, parts.end());
  return AddPart(group, parts);
}

}  // namespace

absl::StatusOr<TensorDict> LazyConcat(std::vector<TensorDict> members) {
  TDICT_ASSIGN_OR_RETURN(TensorDict joined, Join(std::move(members)));
  if (std::ranges::none_of(PartsOf(joined), IsChain)) return joined;
  std::vector<TensorDict> parts;
  for (const TensorDict& member : PartsOf(joined)) {
    for (const TensorDict& part :
         IsChain(member) ? PartsOf(member) : absl::MakeConstSpan(&member, 1))
      TDICT_RETURN_IF_ERROR(AddPart(part, parts));
  }
  return Join(std::move(parts), *ConcatStarts(joined));
}

absl::StatusOr<TensorDict> LazyConcat(int64_t count, MemberOpener open,
                                      const LazyConcatOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      ConcatMembers::Pointer members,
      ConcatMembers::OnDemand(count, std::move(open), options.max_open,
                              options.lengths, options.labels));
  return LazyConcatBackend::Make(std::move(members));
}

std::optional<std::vector<int64_t>> ConcatStarts(const TensorDict& dict) {
  const LazyConcatBackend* concat = LazyConcatBackend::Of(dict);
  if (concat == nullptr || !concat->is_whole()) return std::nullopt;
  return concat->Starts();
}

}  // namespace tdict
