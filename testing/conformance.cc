#include "tdict/testing/conformance.h"

#include <array>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

struct Leaf {
  Key key;
  DType dtype;
  int64_t start;
  bool is_pair;
};

std::vector<Leaf> Leaves() {
  return {{"obs", DType::kFloat32, 0, true},
          {"reward", DType::kInt64, 100, false},
          {{"next", "obs"}, DType::kInt32, 200, true},
          {{"agents", "id"}, DType::kInt64, 300, true}};
}

Shape WithPair(Shape shape) {
  shape.push_back(2);
  return shape;
}

std::vector<int64_t> ValuesOf(const Leaf& leaf,
                              const std::vector<int64_t>& elements) {
  const int width = leaf.is_pair ? 2 : 1;
  std::vector<int64_t> values;
  for (const int64_t element : elements) {
    for (int i = 0; i < width; ++i)
      values.push_back(leaf.start + element * width + i);
  }
  return values;
}

}  // namespace

TensorDict Conformance::Make(const TensorDict& plain) {
  TensorDict dict =
      Must(GetParam().make(plain, directory_ / std::to_string(made_++)));
  dict.Unlock();
  return dict;
}

TensorDict Conformance::Elements(const Shape& batch_size,
                                 const std::vector<int64_t>& elements) {
  TensorDict dict = Dict(batch_size);
  for (const Leaf& leaf : Leaves()) {
    if (leaf.key.names()[0] == "agents")
      Must(dict.Set("agents", Dict(WithPair(batch_size))));
    const Tensor values = Must(Tensor::FromValues<int64_t>(
        ValuesOf(leaf, elements),
        leaf.is_pair ? WithPair(batch_size) : batch_size));
    Must(dict.Set(leaf.key, Must(values.To(leaf.dtype))));
  }
  return dict;
}

TensorDict Conformance::PlainSample() { return Elements({4, 3}, Range(0, 12)); }

::testing::AssertionResult Conformance::Holds(
    const absl::StatusOr<TensorDict>& dict, const Shape& batch_size,
    const std::vector<int64_t>& elements) {
  using ::testing::AssertionFailure;
  using ::testing::PrintToString;
  if (!dict.ok()) return AssertionFailure() << dict.status();
  if (dict->batch_size() != batch_size)
    return AssertionFailure()
           << "the batch size is " << ShapeToString(dict->batch_size())
           << ", not " << ShapeToString(batch_size);
  for (const Leaf& leaf : Leaves()) {
    const absl::StatusOr<Tensor> found = dict->GetTensor(leaf.key);
    if (!found.ok()) return AssertionFailure() << found.status();
    if (found->dtype() != leaf.dtype ||
        found->shape() != (leaf.is_pair ? WithPair(batch_size) : batch_size) ||
        Ints(*found) != ValuesOf(leaf, elements)) {
      return AssertionFailure()
             << leaf.key.ToString() << " is " << found->ToString() << ", not "
             << PrintToString(ValuesOf(leaf, elements));
    }
  }
  const Shape agents = Must(dict->Describe("agents")).shape;
  if (agents != WithPair(batch_size))
    return AssertionFailure()
           << "the batch size of agents is " << ShapeToString(agents);
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Conformance::IsUnchanged(const TensorDict& dict) {
  return Holds(dict, {4, 3}, Range(0, 12));
}

}  // namespace tdict
