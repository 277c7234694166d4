// What h5_test.py asks of tdict.
//
//   h5_peer write PATH GZIP_LEVEL   saves a known dict
//   h5_peer print PATH              prints every leaf and attribute as JSON
//   h5_peer append PATH             appends the file's rows to it, and dies
//   unclosed
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

void Write(const std::string& path, int gzip_level) {
  TensorDict dict = Dict(
      {2},
      {{"text", Value("héllo")},
       {"count", Value(-7)},
       {"ratio", Value(0.5)},
       {"flag", Value(true)},
       {"numbers", Value(Value::List{1, 2, 3})},
       {"words", Value(Value::List{"é", "𝄞x"})},
       {"steps", Must(NonTensor::PerElement({"a", "b"}))},
       {"frames", Must(NestedTensor::FromComponents({Iota({1}), Iota({2})}))}});
  for (const DType dtype : AllDTypes()) {
    if (dtype != DType::kComplex32 && dtype == Carrier(dtype))
      Must(dict.Set({"dtypes", DTypeName(dtype)}, Iota({2, 3}, dtype)));
  }
  Must(SaveH5(dict, path, {},
              {.gzip_level = gzip_level,
               .shuffle = gzip_level > 0,
               .fletcher32 = gzip_level > 0}));
  Must(SetH5Attribute(Must(OpenH5(path, {.access = Access::kReadWrite})),
                      "dtypes", "units", Value::List{"m", "s"}));
}

// Tensors are [dtype, shape, real parts].
Value Contents(const TensorDict& dict) {
  Value::Object members = {{"attributes", Must(GetH5Attributes(dict))}};
  for (const Key& key : Must(dict.Keys())) {
    const Entry entry = Must(dict.Get(key));
    Value& value = members.emplace_back(key.names()[0], Value()).second;
    if (const auto* child = entry.As<TensorDict>()) value = Contents(*child);
    if (const auto* values = entry.As<NonTensor>()) value = values->ToValue();
    if (const auto* tensor = entry.As<Tensor>()) {
      const std::vector<double> elements = Doubles(*tensor);
      value = Value::List{
          DTypeName(tensor->dtype()),
          Value::List(tensor->shape().begin(), tensor->shape().end()),
          Value::List(elements.begin(), elements.end())};
    }
  }
  return members;
}

[[noreturn]] void AppendAndDie(const std::string& path) {
  TensorDict log = Must(OpenH5(path, {.access = Access::kReadWrite}));
  const TensorDict rows = Must(log.Materialize());
  Must(AppendH5(log, rows));
  Must(log.Flush());
  Must(AppendH5(log, rows));
  std::_Exit(0);
}

}  // namespace

}  // namespace tdict

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 3 && arguments[0] == "write") {
    tdict::Write(arguments[1], std::stoi(arguments[2]));
  } else if (arguments.size() == 2 && arguments[0] == "print") {
    std::cout << tdict::Must(tdict::internal::ToJson(
        tdict::Contents(tdict::Must(tdict::OpenH5(arguments[1])))));
  } else if (arguments.size() == 2 && arguments[0] == "append") {
    tdict::AppendAndDie(arguments[1]);
  } else {
    return 2;
  }
  return 0;
}
