#include "tdict/tensordict/internal/tree/walk.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal {
namespace {

// The nested and non-tensor leaves of a dict that lies in several files, read
// in one pass over those files. Empty for any other dict.
absl::StatusOr<TensorDict> ReadAhead(const TensorDict& dict) {
  if (dict.backend().FileStarts().empty()) return TensorDict();
  TDICT_ASSIGN_OR_RETURN(std::vector<Key> keys, dict.Keys());
  std::erase_if(keys, [&](const Key& key) {
    const EntryKind kind = dict.Describe(key).value_or(EntryInfo()).kind;
    return kind != EntryKind::kNested && kind != EntryKind::kNonTensor;
  });
  if (keys.size() < 2) return TensorDict();
  TDICT_ASSIGN_OR_RETURN(const TensorDict selected, dict.Select(keys));
  return selected.Materialize();
}

}  // namespace

absl::Status ForEachChild(
    const TensorDict& dict, Stacks stacks,
    absl::FunctionRef<absl::Status(const std::string&, const Entry&)> visit,
    absl::FunctionRef<absl::Status(const std::string&, Array)> visit_unread) {
  const Backend& backend = dict.backend();
  if (!backend.capabilities().get_copies) return ForEachEntry(dict, visit);
  if (const auto* stack = LazyStackBackend::Of(dict);
      stack != nullptr && stacks == Stacks::kLazy) {
    for (const TensorDict& member : stack->members())
      TDICT_RETURN_IF_ERROR(visit("", member));
    return absl::OkStatus();
  }
  TDICT_RETURN_IF_ERROR(stacks == Stacks::kDense ? CheckMembersAlike(dict)
                                                 : backend.CheckMembers());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, backend.Keys());
  TDICT_ASSIGN_OR_RETURN(const TensorDict read, ReadAhead(dict));
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info,
                           Annotate(backend.Describe(name), Quote(name)));
    if (info.kind == EntryKind::kTensor) {
      TDICT_ASSIGN_OR_RETURN(TensorDict isolated,
                             Annotate(backend.Isolate(name), Quote(name)));
      TDICT_RETURN_IF_ERROR(
          visit_unread(name, Array(std::move(isolated), name, info.dtype)));
    } else {
      TDICT_ASSIGN_OR_RETURN(const Entry entry,
                             (read.Contains(name) ? read : dict).Get(name));
      TDICT_RETURN_IF_ERROR(visit(name, entry));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckMembersAlike(const TensorDict& dict) {
  const Backend& backend = dict.backend();
  if (!backend.capabilities().joins_members) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(backend.CheckMembers());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> common, backend.Keys());
  absl::Status status;
  backend.ForEachHeld([&](const TensorDict& member) {
    status.Update(CheckMembersAlike(member));
    const std::vector<std::string> keys =
        member.backend().Keys().value_or(common);
    if (keys.size() == common.size()) return;
    for (const std::string& key : keys) {
      if (std::ranges::count(common, key) == 0)
        status.Update(Invalid(
            "cannot stack ", Quote(key),
            ", which only some members of a lazy stack have; Exclude() it"));
    }
  });
  return status;
}

}  // namespace tdict::internal
