#include "tdict/tensordict/internal/key_table.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

size_t KeyTable::HomeOf(std::string_view name) const {
  return absl::HashOf(name) & (slots_.size() - 1);
}

int64_t KeyTable::Find(std::string_view name, size_t hint) const {
  if (hint < names_.size() && names_[hint] == name)
    return static_cast<int64_t>(hint);
  if (slots_.empty()) {
    const auto found = std::find(names_.begin(), names_.end(), name);
    return found == names_.end() ? -1 : found - names_.begin();
  }
  const size_t mask = slots_.size() - 1;
  for (size_t at = HomeOf(name); slots_[at] != 0; at = (at + 1) & mask) {
    if (names_[slots_[at] - 1] == name) return slots_[at] - 1;
  }
  return -1;
}

void KeyTable::Link(size_t position) {
  if (slots_.empty()) return;
  size_t at = HomeOf(names_[position]);
  while (slots_[at] != 0) at = (at + 1) & (slots_.size() - 1);
  slots_[at] = static_cast<uint32_t>(position + 1);
}

void KeyTable::Unlink(size_t position) {
  if (slots_.empty()) return;
  const size_t mask = slots_.size() - 1;
  size_t at = HomeOf(names_[position]);
  while (slots_[at] != position + 1) at = (at + 1) & mask;
  slots_[at] = 0;
  // A search stops at a free slot, so the names after it are placed again.
  for (at = (at + 1) & mask; slots_[at] != 0; at = (at + 1) & mask)
    Link(std::exchange(slots_[at], 0) - 1);
}

void KeyTable::Append(std::string_view name) {
  constexpr size_t kLongestScan = 8;
  names_.emplace_back(name);
  if (names_.size() <= kLongestScan || 2 * names_.size() <= slots_.size())
    return Link(names_.size() - 1);
  slots_.assign(std::bit_ceil(4 * names_.size()), 0);
  for (size_t i = 0; i < names_.size(); ++i) Link(i);
}

void KeyTable::Erase(size_t position) {
  Unlink(position);
  names_.erase(names_.begin() + static_cast<int64_t>(position));
  const auto erased = static_cast<uint32_t>(position + 1);
  for (uint32_t& slot : slots_) slot -= uint32_t{slot > erased};
}

void KeyTable::Rename(size_t position, std::string_view name) {
  Unlink(position);
  names_[position] = name;
  Link(position);
}

}  // namespace tdict::internal
