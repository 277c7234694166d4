#include "tdict/tensordict/key.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tdict/base/internal/text.h"

namespace tdict {

Key Key::Child(std::string_view name) const {
  Key child = *this;
  child.names_.emplace_back(name);
  return child;
}

std::string Key::ToString() const {
  if (size() == 1) return internal::Quote(names_[0]);
  std::string text = "(";
  for (const std::string& name : names_)
    absl::StrAppend(&text, text.size() > 1 ? ", " : "", internal::Quote(name));
  return text + ")";
}

}  // namespace tdict
