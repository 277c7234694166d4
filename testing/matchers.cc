#include "tdict/testing/matchers.h"

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace tdict {
namespace testing_internal {

void Die(const absl::Status& status, const char* file, int line) {
  std::cerr << file << ":" << line << ": Failure: " << status << '\n';
  std::abort();
}

::testing::AssertionResult CheckOk(const absl::Status& status) {
  return ::testing::AssertionResult(status.ok()) << status.ToString();
}

::testing::AssertionResult CheckError(const absl::Status& status,
                                      absl::StatusCode code,
                                      std::string_view words) {
  return ::testing::AssertionResult(status.code() == code &&
                                    absl::StrContains(status.message(), words))
         << "expected " << absl::StatusCodeToString(code) << " with \"" << words
         << "\", got " << status.ToString();
}

}  // namespace testing_internal

void Must(const absl::Status& status, const char* file, int line) {
  if (!status.ok()) testing_internal::Die(status, file, line);
}

Tensor Iota(const Shape& shape, DType dtype, int64_t start) {
  std::vector<int64_t> values(Must(CountElements(shape)));
  std::iota(values.begin(), values.end(), start);
  return Must(Must(Tensor::FromValues<int64_t>(values, shape)).To(dtype));
}

std::vector<int64_t> Ints(const Tensor& tensor) {
  return Must(tensor.ToVector<int64_t>());
}

std::vector<double> Doubles(const Tensor& tensor) {
  return Must(tensor.ToVector<double>());
}

int64_t TestSetting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  int64_t value = 0;
  return text != nullptr && absl::SimpleAtoi(text, &value) ? value : otherwise;
}

uint64_t TestSeed() {
  uint64_t seed = 1;
  const char* text = std::getenv("TDICT_TEST_SEED");
  if (text != nullptr && !absl::SimpleAtoi(text, &seed)) seed = 1;
  std::cout << "TDICT_TEST_SEED=" << seed << '\n';
  return seed;
}

}  // namespace tdict
