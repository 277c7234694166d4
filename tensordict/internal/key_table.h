#ifndef TDICT_TENSORDICT_INTERNAL_KEY_TABLE_H_
#define TDICT_TENSORDICT_INTERNAL_KEY_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tdict::internal {

// Names in insertion order, with a quick way to find each.
class KeyTable {
 public:
  const std::vector<std::string>& names() const { return names_; }

  // The position of `name`, or -1. `hint` is tried first.
  int64_t Find(std::string_view name, size_t hint = 0) const;

  void Append(std::string_view name);
  // Takes time in proportion to the number of names.
  void Erase(size_t position);
  void Rename(size_t position, std::string_view name);

 private:
  size_t HomeOf(std::string_view name) const;
  void Link(size_t position);
  void Unlink(size_t position);

  std::vector<std::string> names_;
  // Open addressing over positions, so that no name is stored twice. Zero is
  // free, and otherwise position + 1. Empty while a scan is faster.
  std::vector<uint32_t> slots_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_KEY_TABLE_H_
