// Saves work on a message that has the same header as an earlier one: the same
// layout over the same shared regions, whatever its elements. Only dense
// tensors, and dicts in memory of those, count as such *repeats*.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REPEATS_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REPEATS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// What one side remembers at most, in messages and in bytes that describe them.
inline constexpr size_t kMaxRepeats = 256;
inline constexpr size_t kMaxRepeatBytes = size_t{2} << 20;

// What a sender can find out about an entry far more quickly than its header.
struct Sketch {
  // Equal for two entries only if their headers are equal, provided that the
  // shared storages of the first, or weak handles to them, still exist.
  std::string signature;
  // All but the header.
  Frame frame;
};

// Nothing for an entry that cannot be a repeat, or is too large to remember.
std::optional<Sketch> SketchOf(const Entry& entry);

// `header` with Header.repeat_id set.
std::string RepeatHeader(uint64_t id, std::string_view header);

struct RepeatMark {
  uint64_t id = 0;        // Zero if the header has none.
  bool is_short = false;  // Whether it has nothing else.
};

// Reads what RepeatHeader() wrote, without parsing the header.
RepeatMark MarkOf(absl::Span<const std::byte> header);

// An entry that was decoded and checked, without its storages.
class Pattern {
 public:
  // Nothing for an entry that cannot be a repeat.
  static std::optional<Pattern> Of(const Entry& entry,
                                   absl::Span<const Storage> regions);

  // The entry over other regions, which must be as large as the first were.
  absl::StatusOr<Entry> Over(absl::Span<const Storage> regions) const;

 private:
  explicit Pattern(Entry blank) : blank_(std::move(blank)) {}

  Entry blank_;
  std::vector<size_t> region_of_leaf_;
  std::vector<int64_t> region_sizes_;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_REPEATS_H_
