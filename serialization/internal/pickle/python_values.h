// What the objects of a pickle stand for, by a fixed list of known globals.

#ifndef TDICT_SERIALIZATION_INTERNAL_PICKLE_PYTHON_VALUES_H_
#define TDICT_SERIALIZATION_INTERNAL_PICKLE_PYTHON_VALUES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/serialization/internal/pickle/pickle.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

enum class Meaning : uint8_t {
  kUnknown,
  // None, a bool, a number or a string.
  kSimple,
  kBytes,
  kMapping,
  kSequence,
  kNumPyArray,
  // A NumPy array in protocol 5.
  kNumPyBuffer,
  kNumPyScalar,
  kStorage,
  kTensor,
  // A tensor whose dtype is an argument, and not that of its storage.
  kTensorWithDType,
  // Its first argument is the tensor.
  kWrappedTensor,
  // A tensor with attributes of its own.
  kTensorWithState,
  kTensorDict,
  kConsolidatedDict,
  kLazyStack,
  kNonTensorData,
  kNonTensorStack,
};

Meaning MeaningOf(const Pickled& object);

// What calling `global` makes.
Meaning MeaningOfCall(const Pickled& global);

// The state of an instance of one of tensordict's classes.
const Pickled& StateOf(const Pickled& object);

// What to call an object that is not read, such as "argparse.Namespace".
std::string DescribePickled(const Pickled& object);

// Refuses anything but a sequence of integers.
absl::StatusOr<Shape> SizesOf(const Pickled& object);

// Reads the plain values and NumPy arrays of one pickle. References can repeat
// an object exponentially often, so it counts the memory that the results take.
class PythonValues {
 public:
  // `pickle` has the bytes that the objects refer to.
  explicit PythonValues(Tensor pickle);

  // Refuses once the total passes the limit.
  absl::Status Spend(int64_t bytes);

  // Whether `object` consists of nothing but None, bools, numbers, strings and
  // containers.
  absl::StatusOr<bool> IsPlain(const Pickled& object, int depth);

  // `object` is plain.
  absl::StatusOr<Value> ToValue(const Pickled& object, int depth);

  // `key` is plain. One that is not a string becomes its JSON text.
  absl::StatusOr<std::string> ToName(const Pickled& key, int depth);

  // The items of a sequence, or the keys and values of a mapping, in turn.
  absl::StatusOr<std::vector<const Pickled*>> ItemsOf(const Pickled& object);

  // As uint8.
  absl::StatusOr<Tensor> ToBytes(const Pickled& object);

  // A NumPy array or scalar, as in a .npy file.
  absl::StatusOr<Entry> ToArray(const Pickled& object);

 private:
  absl::StatusOr<bool> Examine(const Pickled& object, int depth);
  absl::StatusOr<Value> ScalarValue(const Pickled& object);

  Tensor pickle_;
  int64_t limit_;
  int64_t spent_ = 0;
  absl::flat_hash_map<const Pickled*, bool> plain_;
};

// Refuses nesting past what a dict and a value at kMaxDepth need.
absl::Status CheckPickleDepth(int depth);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_PICKLE_PYTHON_VALUES_H_
