// What the frozen tests share. It uses only the released API and GoogleTest.

#ifndef TDICT_TESTS_RELEASED_SUPPORT_H_
#define TDICT_TESTS_RELEASED_SUPPORT_H_

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::released {

using Numbers = std::vector<int64_t>;

// Ends the program on an error, and names the line that called.
inline void Must(const absl::Status& status,
                 const char* file = __builtin_FILE(),
                 int line = __builtin_LINE()) {
  if (status.ok()) return;
  std::cerr << file << ':' << line << ": " << status << '\n';
  std::abort();
}

// The value of `result`. Ends the program if it has none.
template <typename T>
T Must(absl::StatusOr<T> result, const char* file = __builtin_FILE(),
       int line = __builtin_LINE()) {
  Must(result.status(), file, line);
  return *std::move(result);
}

// The elements in row-major order, as integers.
inline Numbers Ints(const absl::StatusOr<Tensor>& tensor,
                    const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  return Must(Must(tensor, file, line).ToVector<int64_t>(), file, line);
}

// The elements of the leaf at `key` in row-major order, as integers.
inline Numbers Ints(const absl::StatusOr<TensorDict>& dict, const Key& key,
                    const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  return Ints(Must(dict, file, line).GetTensor(key), file, line);
}

// An int64 tensor whose elements count up from `first`.
inline Tensor Counting(const Shape& shape, int64_t first = 0) {
  Numbers values(Must(CountElements(shape)));
  std::iota(values.begin(), values.end(), first);
  return Must(Tensor::FromValues<int64_t>(values, shape));
}

// Four rows. Row i has t = i and ("next", "obs") = [10 + 2i, 11 + 2i].
inline TensorDict Steps() {
  return Must(TensorDict::Create(
      {4}, {{"t", Counting({4})}, {{"next", "obs"}, Counting({4, 2}, 10)}}));
}

// Whether `dict` is identical to Steps().
inline bool IsSteps(const absl::StatusOr<TensorDict>& dict,
                    const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  return Must(Identical(Must(dict, file, line), Steps()), file, line);
}

// The numeric values of enumerators.
template <typename... Enums>
Numbers Codes(Enums... enumerators) {
  return {static_cast<int64_t>(enumerators)...};
}

// A new, empty directory for the test that is running.
inline std::filesystem::path Scratch() {
  std::string path = ::testing::TempDir() + "/released-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) std::abort();
  return std::filesystem::canonical(path);
}

}  // namespace tdict::released

#endif  // TDICT_TESTS_RELEASED_SUPPORT_H_
