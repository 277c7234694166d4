// Counts the elements in which two arrays differ.
#ifndef TDICT_TOOLS_CLI_MISMATCH_H_
#define TDICT_TOOLS_CLI_MISMATCH_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "tdict/tensor/tensor.h"

namespace tdict::cli {

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

// "[2, 0]", for a row-major position within `shape`.
std::string PositionText(int64_t position, const Shape& shape);

class Mismatch {
 public:
  explicit Mismatch(Tolerance tolerance) : tolerance_(tolerance) {}

  // The next elements of both: 1-D, of one length and of any dtypes.
  absl::Status Add(const Tensor& a, const Tensor& b);

  bool found() const { return count_ > 0; }
  std::string Text(const Shape& shape) const;

 private:
  Tolerance tolerance_;
  int64_t seen_ = 0;
  int64_t count_ = 0;
  long double largest_ = 0;
  int64_t first_ = 0;
  std::string first_values_;
};

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_MISMATCH_H_
