// The methods of TensorDict for attributes and episode boundaries.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/boundaries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

using internal::Attribute;
using internal::Attributes;
using internal::LazyStackBackend;
using internal::Phase;

// The dict that keeps the attributes of the entry at a key.
struct Keeper {
  TensorDict dict;
  internal::Owner owner;

  static absl::StatusOr<Keeper> Of(const TensorDict& root, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, root.Describe(key));
    const bool leaf = info.kind != EntryKind::kDict;
    TDICT_ASSIGN_OR_RETURN(
        TensorDict dict,
        root.GetDict(Key(key.names().first(key.size() - size_t{leaf}))));
    return Keeper{std::move(dict), leaf ? internal::Owner(key.names().back())
                                        : internal::kDictItself};
  }

  absl::Status Change(std::string_view name, const Attribute* attribute) const {
    TDICT_RETURN_IF_ERROR(internal::CheckUnlocked(dict));
    for (const Phase phase : {Phase::kCheck, Phase::kCommit})
      TDICT_RETURN_IF_ERROR(
          dict.backend().ChangeAttribute(owner, name, attribute, phase));
    return absl::OkStatus();
  }
};

// Gives `boundaries` to `dict` and its children.
absl::Status Divide(const TensorDict& dict,
                    const internal::Boundaries& boundaries, Phase phase) {
  if (LazyStackBackend::Of(dict) != nullptr) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(internal::CheckUnlocked(dict));
  internal::Backend& backend = dict.backend();
  TDICT_RETURN_IF_ERROR(backend.ChangeBoundaries(boundaries, phase));
  // A concatenation makes its children anew each time, with its boundaries.
  if (backend.capabilities().joins_members) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, backend.Keys());
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, backend.Describe(name));
    if (info.kind != EntryKind::kDict) continue;
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
    TDICT_RETURN_IF_ERROR(
        internal::Annotate(Divide(child, boundaries, phase), Key(name)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Attributes> internal::AttributesAt(const TensorDict& dict,
                                                  const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const Keeper keeper, Keeper::Of(dict, key));
  return keeper.dict.backend().GetAttributes(keeper.owner);
}

absl::Status internal::SetAttributesAt(const TensorDict& dict, const Key& key,
                                       const Attributes& attributes) {
  for (const auto& attribute : attributes) {
    TDICT_ASSIGN_OR_RETURN(const Keeper keeper, Keeper::Of(dict, key));
    TDICT_RETURN_IF_ERROR(keeper.Change(attribute->name, attribute.get()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Value::Object> TensorDict::GetAttributes(const Key& key) const {
  TDICT_ASSIGN_OR_RETURN(const Attributes list,
                         internal::AttributesAt(*this, key));
  return internal::ToObject(list);
}

absl::Status TensorDict::SetAttribute(const Key& key, std::string_view name,
                                      Value value) {
  TDICT_RETURN_IF_ERROR(internal::CheckAttributeName(name));
  TDICT_RETURN_IF_ERROR(internal::CheckAttributeValue(value));
  TDICT_ASSIGN_OR_RETURN(const Keeper keeper, Keeper::Of(*this, key));
  const Attribute attribute{std::string(name), std::move(value)};
  return keeper.Change(name, &attribute);
}

absl::Status TensorDict::DeleteAttribute(const Key& key,
                                         std::string_view name) {
  TDICT_ASSIGN_OR_RETURN(const Keeper keeper, Keeper::Of(*this, key));
  TDICT_ASSIGN_OR_RETURN(const Attributes list,
                         keeper.dict.backend().GetAttributes(keeper.owner));
  if (internal::FindAttribute(list, name) == nullptr)
    return internal::NotFound("there is no attribute ", internal::Quote(name));
  return keeper.Change(name, nullptr);
}

absl::StatusOr<std::vector<int64_t>> TensorDict::GetEpisodeStarts() const {
  TDICT_ASSIGN_OR_RETURN(const internal::Boundaries boundaries,
                         backend_->GetBoundaries());
  std::vector<int64_t> starts;
  if (rank() > 0) boundaries.AppendTo(starts, size(0));
  return starts;
}

absl::Status TensorDict::SetEpisodeStarts(absl::Span<const int64_t> starts) {
  TDICT_RETURN_IF_ERROR(internal::CheckEpisodeStarts(starts, batch_size()));
  if (rank() == 0) return absl::OkStatus();
  if (!starts.empty() && LazyStackBackend::Of(*this) != nullptr)
    return internal::Precondition(
        "a lazy stack cannot record episodes; use Materialize() first");
  const internal::Boundaries boundaries({starts.begin(), starts.end()});
  TDICT_RETURN_IF_ERROR(Divide(*this, boundaries, Phase::kCheck));
  return Divide(*this, boundaries, Phase::kCommit);
}

}  // namespace tdict
