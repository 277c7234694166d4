#ifndef TDICT_TENSORDICT_INTERNAL_KEY_FILTER_H_
#define TDICT_TENSORDICT_INTERNAL_KEY_FILTER_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal {

// Whether `key` is `prefix`, or names an entry below it.
inline bool IsWithin(const Key& key, const Key& prefix) {
  return key.names().subspan(0, prefix.size()) == prefix.names();
}

// The keys of a Select or Exclude, as a tree.
class KeyFilter {
 public:
  enum class Mode : uint8_t { kSelect, kExclude };

  KeyFilter(Mode mode, absl::Span<const Key> keys);

  // Null if the entry is dropped, and otherwise the filter to apply within it.
  // Only a child has anything within.
  const KeyFilter* Find(std::string_view name) const;

 private:
  Mode mode_;
  bool whole_ = false;  // A key ends here.
  std::map<std::string, std::unique_ptr<KeyFilter>, std::less<>> children_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_KEY_FILTER_H_
