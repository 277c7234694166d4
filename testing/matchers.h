// Checks of statuses, and small makers of test data.

#ifndef TDICT_TESTING_MATCHERS_H_
#define TDICT_TESTING_MATCHERS_H_

#include <cstdint>
#include <ostream>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"

namespace tdict {
namespace testing_internal {

inline const absl::Status& StatusOf(const absl::Status& status) {
  return status;
}

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

[[noreturn]] void Die(const absl::Status& status, const char* file, int line);
::testing::AssertionResult CheckOk(const absl::Status& status);
::testing::AssertionResult CheckError(const absl::Status& status,
                                      absl::StatusCode code,
                                      std::string_view words);

}  // namespace testing_internal

#define EXPECT_OK(...)                            \
  EXPECT_TRUE(::tdict::testing_internal::CheckOk( \
      ::tdict::testing_internal::StatusOf(__VA_ARGS__)))
#define ASSERT_OK(...)                            \
  ASSERT_TRUE(::tdict::testing_internal::CheckOk( \
      ::tdict::testing_internal::StatusOf(__VA_ARGS__)))

// EXPECT_ERROR(kDataLoss, "obs", Open(path)): that code, and those words in the
// message.
#define EXPECT_ERROR(code, words, ...)                  \
  EXPECT_TRUE(::tdict::testing_internal::CheckError(    \
      ::tdict::testing_internal::StatusOf(__VA_ARGS__), \
      ::absl::StatusCode::code, words))

// The value of a step that is not under test. An error ends the test program.
template <typename T>
T Must(absl::StatusOr<T> result, const char* file = __builtin_FILE(),
       int line = __builtin_LINE()) {
  if (!result.ok()) testing_internal::Die(result.status(), file, line);
  return *std::move(result);
}
void Must(const absl::Status& status, const char* file = __builtin_FILE(),
          int line = __builtin_LINE());

// start, start + 1, ... in row-major order.
Tensor Iota(const Shape& shape, DType dtype = DType::kInt64, int64_t start = 0);

// The elements in row-major order.
std::vector<int64_t> Ints(const Tensor& tensor);
std::vector<double> Doubles(const Tensor& tensor);

// The number in the environment variable `name`, or else `otherwise`.
int64_t TestSetting(const char* name, int64_t otherwise);

// The seed of a property test: $TDICT_TEST_SEED, or else 1. It is printed.
uint64_t TestSeed();

}  // namespace tdict

#endif  // TDICT_TESTING_MATCHERS_H_
