#ifndef TDICT_SERIALIZATION_VERIFICATION_H_
#define TDICT_SERIALIZATION_VERIFICATION_H_

#include <cstdint>
#include <vector>

#include "tdict/tensordict/key.h"

namespace tdict {

// The overall outcome of verifying saved data.
enum class Integrity : uint8_t {
  // Everything that was checked matches, and every leaf has a checksum.
  kOk,
  // Nothing differs, but some leaves have no checksum, or a stale one.
  kUnchecked,
  // Something does not match its checksum.
  kDiffers,
};

// The result of comparing saved data with its checksums. In these keys, a
// member of a lazy stack is named by its position, and the empty key stands for
// the metadata.
struct Verification {
  // What does not match its checksum.
  std::vector<Key> differing;
  // What has no checksum, or a stale one.
  std::vector<Key> unchecked;

  // The worst outcome over all the keys.
  Integrity integrity() const {
    if (!differing.empty()) return Integrity::kDiffers;
    return unchecked.empty() ? Integrity::kOk : Integrity::kUnchecked;
  }
};

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_VERIFICATION_H_
