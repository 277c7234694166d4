#include "tdict/parallel/internal/windows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/sampling.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

bool HasNestedLeaf(const TensorDict& dict) {
  const MemoryBackend* memory = MemoryBackend::Of(dict);
  if (memory == nullptr) {
    bool found = false;
    dict.backend().ForEachHeld([&](const TensorDict& member) {
      found = found || HasNestedLeaf(member);
    });
    return found;
  }
  for (size_t i = 0; i < memory->size(); ++i) {
    const auto* child = memory->entry(i).As<TensorDict>();
    if (memory->entry(i).kind() == EntryKind::kNested ||
        (child != nullptr && HasNestedLeaf(*child)))
      return true;
  }
  return false;
}

}  // namespace

absl::Status CheckWindows(absl::Span<const KeyWindow> windows,
                          const TensorDict& data) {
  constexpr int64_t kMostSteps = kMaxSampledRows / 4;
  for (const KeyWindow& window : windows) {
    if (window.key.empty() || !data.Contains(window.key))
      return NotFound("a window has the key ", window.key,
                      ", which the data lacks");
    if (std::min(window.before, window.after) < 0 ||
        std::max(window.before, window.after) > kMostSteps)
      return Invalid("the window of ", window.key, " has ", window.before,
                     " steps before and ", window.after,
                     " after, but each must be from 0 to ", kMostSteps);
    for (const KeyWindow& other : windows) {
      if (&other != &window && IsWithin(window.key, other.key))
        return Invalid("the windows of ", other.key, " and ", window.key,
                       " overlap");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> CutIntoWindows(const TensorDict& flat,
                                          int64_t steps) {
  if (!HasNestedLeaf(flat) && !StackDim(flat))
    return flat.Reshape(Concat({flat.size(0) / steps, steps},
                               Dims(flat.batch_size()).subspan(1)));
  TDICT_ASSIGN_OR_RETURN(std::vector<TensorDict> windows, flat.Split(steps));
  return LazyStack(std::move(windows));
}

absl::Status AddToBatch(TensorDict& batch, const Key& key, const Entry& entry) {
  if (key.empty()) return absl::OkStatus();
  if (batch.Contains(key))
    return Invalid("the data already has the key ", key, "; choose another");
  const auto* leaf = entry.As<Tensor>();
  if (leaf == nullptr || leaf->rank() >= batch.rank())
    return batch.Set(key, entry);
  Shape padded = leaf->shape();
  padded.resize(batch.rank(), 1);
  TDICT_ASSIGN_OR_RETURN(Tensor wide, leaf->Reshape(padded));
  TDICT_ASSIGN_OR_RETURN(wide, wide.Expand(batch.batch_size()));
  TDICT_ASSIGN_OR_RETURN(wide, wide.Clone());
  return batch.Set(key, wide);
}

absl::StatusOr<WindowedKeys> WindowedKeys::Create(
    const TensorDict& data, std::vector<KeyWindow> windows) {
  WindowedKeys result;
  result.windows_ = std::move(windows);
  std::vector<Key> keys;
  for (const KeyWindow& window : result.windows_) {
    keys.push_back(window.key);
    TDICT_ASSIGN_OR_RETURN(result.parts_.emplace_back(),
                           data.Select({window.key}));
  }
  TDICT_ASSIGN_OR_RETURN(result.parts_.emplace_back(), data.Exclude(keys));
  TDICT_RETURN_IF_ERROR(result.List(data, result.root_));
  return result;
}

absl::Status WindowedKeys::List(const TensorDict& dict, Item& level) const {
  TDICT_ASSIGN_OR_RETURN(level.attributes, dict.backend().AllAttributes());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names) {
    Item& item = level.items.emplace_back(Item{level.key.Child(name)});
    const auto window = std::ranges::find_if(windows_, [&](const KeyWindow& w) {
      return IsWithin(w.key, item.key);
    });
    if (window == windows_.end() || window->key == item.key) {
      item.part = window - windows_.begin();
      continue;
    }
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
    TDICT_RETURN_IF_ERROR(List(child, item));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> WindowedKeys::Merge(
    absl::Span<const TensorDict> gathered, int64_t count) const {
  return MergeLevel(root_, gathered, count);
}

absl::StatusOr<TensorDict> WindowedKeys::MergeLevel(
    const Item& level, absl::Span<const TensorDict> gathered,
    int64_t count) const {
  const auto merged = std::make_shared<MemoryBackend>(Shape{count});
  merged->SetAttributes(level.attributes);
  // Each is a lazy stack of the windows of one nested leaf.
  std::vector<TensorDict> stacks;
  for (const Item& item : level.items) {
    const std::string& name = item.key.names().back();
    TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                           item.part ? gathered[*item.part].GetDict(level.key)
                                     : MergeLevel(item, gathered, count));
    if (item.part && *item.part < windows_.size()) {
      TDICT_ASSIGN_OR_RETURN(const EntryInfo info, holder.Describe(name));
      TDICT_ASSIGN_OR_RETURN(
          holder, CutIntoWindows(holder, StepsOf(windows_[*item.part])));
      if (info.kind == EntryKind::kNested) {
        stacks.push_back(std::move(holder));
        continue;
      }
    }
    TDICT_ASSIGN_OR_RETURN(Entry entry,
                           holder.Get(item.part ? Key(name) : Key()));
    merged->Put(name, std::move(entry));
  }
  if (stacks.empty()) return TensorDict(merged);
  TDICT_ASSIGN_OR_RETURN(std::vector<TensorDict> rows,
                         TensorDict(merged).Unbind());
  for (const TensorDict& stack : stacks) {
    for (int64_t i = 0; i < count; ++i) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict window, stack.Index({i}));
      TDICT_RETURN_IF_ERROR(rows[i].Update(window));
    }
  }
  return LazyStack(std::move(rows));
}

}  // namespace tdict::internal
