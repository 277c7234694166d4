#ifndef TDICT_SERIALIZATION_VERIFICATION_H_
#define TDICT_SERIALIZATION_VERIFICATION_H_

#include <cstdint>
#include <vector>

#include "tdict/tensordict/key.h"

namespace tdict {

enum class Integrity : uint8_t {
  kOk,
  // Nothing differs, but some leaves have no checksum, or a stale one.
  kUnchecked,
  kDiffers,
};

// What comparing stored data with its checksums found. A member of a lazy stack
// appears in a key as its number. The empty key stands for the metadata.
struct Verification {
  std::vector<Key> differing;
  std::vector<Key> unchecked;

  Integrity integrity() const {
    if (!differing.empty()) return Integrity::kDiffers;
    return unchecked.empty() ? Integrity::kOk : Integrity::kUnchecked;
  }
};

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_VERIFICATION_H_
