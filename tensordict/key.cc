#include "tdict/tensordict/key.h"

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/text.h"

namespace tdict {

Key::Key(const char* name) : Key(std::string_view(name)) {}
Key::Key(std::string_view name) { names_.emplace_back(name); }
Key::Key(const std::string& name) : Key(std::string_view(name)) {}
Key::Key(std::initializer_list<std::string_view> names)
    : names_(names.begin(), names.end()) {}
Key::Key(absl::Span<const std::string> names)
    : names_(names.begin(), names.end()) {}

Key::Key(const Key& other) = default;
Key::Key(Key&& other) noexcept = default;
Key& Key::operator=(const Key& other) = default;
Key& Key::operator=(Key&& other) noexcept = default;
Key::~Key() = default;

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
