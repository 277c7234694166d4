#include "tdict/io/internal/episodes/joined.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal {
namespace {

Key EndsKey() { return {"meta", "episode_ends"}; }

absl::StatusOr<std::vector<int64_t>> ReadEnds(const TensorDict& root) {
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, root.GetTensor(EndsKey()));
  if (leaf.rank() != 1 || !IsInteger(leaf.dtype()))
    return Invalid(EndsKey(), " is ", TypeString(leaf),
                   ", and not a list of rows");
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> ends, leaf.ToVector<int64_t>());
  if (ends.empty()) return NotFound(EndsKey(), " lists no episode");
  if (ends[0] < 0 || !std::ranges::is_sorted(ends))
    return Invalid(EndsKey(), " does not ascend from 0");
  return ends;
}

absl::StatusOr<TensorDict> OpenRows(TensorDict group, int64_t rows,
                                    const std::vector<Key>& keys,
                                    const std::vector<Key>& exclude) {
  if (!keys.empty()) {
    TDICT_ASSIGN_OR_RETURN(group, group.Select(keys));
  }
  TDICT_ASSIGN_OR_RETURN(group, group.Exclude(exclude));
  if (const absl::Status status = group.SetBatchSize({rows}); !status.ok())
    return Invalid(EndsKey(), " says that there are ", rows, " steps, but ",
                   status.message(), "; leave it out with `exclude`");
  return group;
}

}  // namespace

std::optional<std::string> FindJoinedGroup(const TensorDict& root,
                                           std::string_view pattern) {
  const bool any_child = absl::ConsumeSuffix(&pattern, "/*");
  const absl::StatusOr<TensorDict> group = root.Contains(EndsKey())
                                               ? root.GetDict(pattern)
                                               : absl::NotFoundError("");
  if (!group.ok()) return std::nullopt;
  const auto is_leaf = [&](const Key& key) {
    return !group->GetDict(key).ok();
  };
  if (any_child &&
      std::ranges::none_of(group->Keys().value_or(std::vector<Key>()), is_leaf))
    return std::nullopt;
  return std::string(pattern);
}

absl::StatusOr<TensorDict> OpenJoined(const TensorDict& root,
                                      const std::string& group,
                                      const std::vector<Key>& keys,
                                      const std::vector<Key>& exclude) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> ends, ReadEnds(root));
  std::vector<int64_t> starts;
  std::vector<int64_t> lengths;
  std::vector<Value> names;
  for (int64_t start = 0; const int64_t end : ends) {
    if (end > start) starts.push_back(start);
    lengths.push_back(end - std::exchange(start, end));
    names.emplace_back(absl::StrCat(names.size()));
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict steps, root.GetDict(group));
  TDICT_ASSIGN_OR_RETURN(steps, OpenRows(steps, ends.back(), keys, exclude));
  TDICT_RETURN_IF_ERROR(steps.SetEpisodeStarts(starts));

  TDICT_ASSIGN_OR_RETURN(const NonTensor name,
                         NonTensor::PerElement(std::move(names)));
  TDICT_ASSIGN_OR_RETURN(const Tensor length,
                         Tensor::FromVector(std::move(lengths)));
  TDICT_ASSIGN_OR_RETURN(const TensorDict table,
                         TensorDict::Create({std::ssize(ends)},
                                            {{"name", name.AsReadOnly()},
                                             {"length", length.AsReadOnly()}}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict other, root.Exclude({Key(group)}));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dataset,
      TensorDict::Create(
          {}, {{"steps", steps}, {"episodes", table}, {"other", other}}));
  TDICT_ASSIGN_OR_RETURN(const Attributes attributes, AttributesAt(root, {}));
  TDICT_RETURN_IF_ERROR(SetAttributesAt(dataset, {}, attributes));
  return dataset;
}

}  // namespace tdict::internal
