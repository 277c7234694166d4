#include "tdict/tensordict/lazy_concat.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/concat_members.h"
#include "tdict/tensordict/internal/lazy_concat_backend.h"

namespace tdict {

using internal::ConcatMembers;
using internal::LazyConcatBackend;

absl::StatusOr<TensorDict> LazyConcat(std::vector<TensorDict> members) {
  TDICT_ASSIGN_OR_RETURN(ConcatMembers::Pointer held,
                         ConcatMembers::Hold(std::move(members)));
  return LazyConcatBackend::Make(std::move(held));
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
  std::vector<int64_t> starts(concat->members().count());
  for (int64_t i = 0; i < std::ssize(starts); ++i)
    starts[i] = concat->members().start(i);
  return starts;
}

}  // namespace tdict
