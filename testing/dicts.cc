#include "tdict/testing/dicts.h"

#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "tdict/testing/matchers.h"

namespace tdict {

TensorDict Dict(const Shape& batch_size,
                const std::vector<std::pair<Key, Entry>>& entries) {
  return Must(TensorDict::Create(batch_size, entries));
}

std::vector<int64_t> Range(int64_t from, int64_t to) {
  std::vector<int64_t> numbers(to - from);
  std::iota(numbers.begin(), numbers.end(), from);
  return numbers;
}

Tensor Mask(const std::vector<int64_t>& bits, const Shape& shape) {
  return Must(Must(Tensor::FromValues<int64_t>(bits, shape)).To(DType::kBool));
}

std::vector<int64_t> IntsAt(const absl::StatusOr<TensorDict>& dict,
                            const Key& key, const char* file, int line) {
  return Ints(Must(Must(dict, file, line).GetTensor(key), file, line));
}

std::string KeysOf(const absl::StatusOr<TensorDict>& dict,
                   const KeysOptions& options, const char* file, int line) {
  std::vector<std::string> paths;
  for (const Key& key : Must(Must(dict, file, line).Keys(options), file, line))
    paths.push_back(absl::StrJoin(key.names(), "/"));
  return absl::StrJoin(paths, " ");
}

}  // namespace tdict
