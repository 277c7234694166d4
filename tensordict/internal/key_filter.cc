#include "tdict/tensordict/internal/key_filter.h"

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/types/span.h"

namespace tdict::internal {

KeyFilter::KeyFilter(Mode mode, absl::Span<const Key> keys) : mode_(mode) {
  for (const Key& key : keys) {
    KeyFilter* node = this;
    for (const std::string& name : key.names()) {
      std::unique_ptr<KeyFilter>& child = node->children_[name];
      if (child == nullptr)
        child = std::make_unique<KeyFilter>(mode, absl::Span<const Key>());
      node = child.get();
    }
    node->whole_ = true;
  }
}

const KeyFilter* KeyFilter::Find(std::string_view name) const {
  static const absl::NoDestructor<KeyFilter> keep_all(Mode::kExclude,
                                                      absl::Span<const Key>());
  const bool selecting = mode_ == Mode::kSelect;
  const auto found = children_.find(name);
  if (whole_ || (found != children_.end() && found->second->whole_))
    return selecting ? keep_all.get() : nullptr;
  if (found == children_.end()) return selecting ? nullptr : keep_all.get();
  return found->second.get();
}

}  // namespace tdict::internal
