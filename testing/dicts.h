// Short ways for tests to make dicts and to look into them. An error ends the
// test program.

#ifndef TDICT_TESTING_DICTS_H_
#define TDICT_TESTING_DICTS_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

TensorDict Dict(const Shape& batch_size,
                const std::vector<std::pair<Key, Entry>>& entries = {});

// from, from + 1, ... up to but not including `to`.
std::vector<int64_t> Range(int64_t from, int64_t to);

// A bool tensor, true where `bits` is not zero.
Tensor Mask(const std::vector<int64_t>& bits, const Shape& shape = {-1});

// The elements of a dense leaf, in row-major order.
std::vector<int64_t> IntsAt(const absl::StatusOr<TensorDict>& dict,
                            const Key& key, const char* file = __builtin_FILE(),
                            int line = __builtin_LINE());

// The keys in order, such as "obs next next/obs".
std::string KeysOf(const absl::StatusOr<TensorDict>& dict,
                   const KeysOptions& options = {.nested = true},
                   const char* file = __builtin_FILE(),
                   int line = __builtin_LINE());

}  // namespace tdict

#endif  // TDICT_TESTING_DICTS_H_
