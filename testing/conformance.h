// What every kind of TensorDict must do. A test program instantiates it:
//
//   INSTANTIATE_TEST_SUITE_P(Hdf5, Conformance,
//                            ::testing::Values(DictKind{"Hdf5", MakeHdf5}),
//                            ::testing::PrintToStringParamName());

#ifndef TDICT_TESTING_CONFORMANCE_H_
#define TDICT_TESTING_CONFORMANCE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/tensordict.h"
#include "tdict/testing/process.h"

namespace tdict {

struct DictKind {
  // For the names of the tests: letters and digits only.
  std::string name;

  // Gives a dict, writable unless `read_only`, with the batch sizes, keys and
  // values of `plain`, which has at least two batch dimensions. Nothing is at
  // `path` yet, and the suite removes whatever is put there.
  std::function<absl::StatusOr<TensorDict>(const TensorDict& plain,
                                           const std::filesystem::path& path)>
      make;

  // Whether GetTensor() gives a view, and not a read-only copy.
  bool leaves_are_views = false;

  // Whether the dict refuses every change of its keys and names.
  bool structure_is_fixed = false;
  // Whether the dict refuses every write. Its structure is then fixed too.
  bool read_only = false;

  friend std::ostream& operator<<(std::ostream& out, const DictKind& kind) {
    return out << kind.name;
  }
};

class Conformance : public ::testing::TestWithParam<DictKind> {
 protected:
  // The dict under test, unlocked.
  TensorDict Make(const TensorDict& plain);

  // Of batch size [4, 3], with leaves that count up in row-major order:
  //
  //   obs        float32[4, 3, 2] from 0
  //   reward     int64[4, 3] from 100
  //   next/obs   int32[4, 3, 2] from 200
  //   agents/id  int64[4, 3, 2] from 300, in a child of batch size [4, 3, 2]
  static TensorDict PlainSample();
  TensorDict Sample() { return Make(PlainSample()); }

  // Checks that `dict` holds those batch elements of the sample, which are
  // numbered in row-major order.
  static ::testing::AssertionResult Holds(
      const absl::StatusOr<TensorDict>& dict, const Shape& batch_size,
      const std::vector<int64_t>& elements);
  static ::testing::AssertionResult IsUnchanged(const TensorDict& dict);

  // A dict in memory for which Holds() is true. Numbers may go past the
  // sample's.
  static TensorDict Elements(const Shape& batch_size,
                             const std::vector<int64_t>& elements);

 private:
  TempDir directory_;
  int made_ = 0;
};

}  // namespace tdict

#endif  // TDICT_TESTING_CONFORMANCE_H_
