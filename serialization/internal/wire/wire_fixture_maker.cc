// Prints the message that testdata/version_1.wire holds. A new wire version
// adds a file, and the old one is never written again.
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

absl::StatusOr<std::string> MakeMessage() {
  TDICT_ASSIGN_OR_RETURN(const Tensor obs,
                         Tensor::FromValues<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  TDICT_ASSIGN_OR_RETURN(const Tensor first_column, obs.Index({Slice(), 0}));
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         Tensor::FromValues<int16_t>({7, 8, 9}));
  TDICT_ASSIGN_OR_RETURN(const Tensor offsets,
                         Tensor::FromValues<int64_t>({0, 1, 3}));
  TDICT_ASSIGN_OR_RETURN(const NestedTensor tokens,
                         NestedTensor::Jagged(values, offsets, 0));
  TDICT_ASSIGN_OR_RETURN(
      const NonTensor task,
      NonTensor::PerElement({"reach", Value::Object{{"speed", 0.5}}}));
  std::vector<TensorDict> steps;
  for (const bool is_done : {false, true}) {
    TDICT_ASSIGN_OR_RETURN(const Tensor done,
                           Tensor::FromValues<bool>({is_done}, {}));
    TDICT_ASSIGN_OR_RETURN(steps.emplace_back(),
                           TensorDict::Create({}, {{"done", done}}));
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict next, LazyStack(steps));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict, TensorDict::Create({2}, {{"obs", obs},
                                                {"first_column", first_column},
                                                {"tokens", tokens},
                                                {"next", next},
                                                {"task", task}}));
  TDICT_RETURN_IF_ERROR(dict.SetNames({"time"}));
  dict.Lock();
  return Serialize(dict);
}

}  // namespace

}  // namespace tdict

int main() {
  const absl::StatusOr<std::string> message = tdict::MakeMessage();
  if (!message.ok()) {
    std::cerr << message.status() << '\n';
    return 1;
  }
  std::cout << *message;
}
