// Lets several dicts fill the rows of one output, with one copy of each row.

#ifndef TDICT_TENSORDICT_INTERNAL_BACKENDS_SHARES_H_
#define TDICT_TENSORDICT_INTERNAL_BACKENDS_SHARES_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// The rows that one dict gives to an output.
struct Share {
  int64_t member;  // The position of the dict, for messages.
  TensorDict dict;
  std::vector<int64_t> rows;
  std::vector<int64_t> places;  // Where each row goes in the output.
};

// Whether each dict has exactly the entries of `out`, apart from their size
// along `dim`, and can copy them leaf by leaf.
bool CanPlace(absl::Span<const Share> shares, int dim,
              const MemoryBackend& out);

// False only if writing to `out` cannot change what the dicts hold.
bool MayDisturb(absl::Span<const Share> shares, const MemoryBackend& out);

// Copies the dense leaves of a share that has passed both checks.
absl::Status PlaceShare(const Share& share, int dim, const MemoryBackend& out);

// The keys of the leaves that PlaceShare() leaves alone.
std::vector<Key> LeavesNotDense(const MemoryBackend& out);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BACKENDS_SHARES_H_
