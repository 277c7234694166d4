#include "tdict/testing/samples.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

class Generator {
 public:
  Generator(uint64_t seed, const Abilities& abilities)
      : random_(seed), abilities_(abilities) {}

  TensorDict MakeDict(const Shape& batch_size, int depth) {
    std::vector<std::string> names = {"obs",  "a b",  "clé",  "x:1y",
                                      "100%", "data", "type", "Zz"};
    std::shuffle(names.begin(), names.end(), random_);
    TensorDict dict = Dict(batch_size, {{"first", MakeTensor(batch_size)}});
    for (int64_t i = Below(5); i >= 0; --i)
      Must(dict.Set(names[i], MakeEntry(batch_size, depth)));
    return dict;
  }

  Shape Longer(Shape shape) {
    for (int64_t i = Below(3); i > 0; --i) shape.push_back(1 + Below(3));
    return shape;
  }

 private:
  int64_t Below(int64_t count) {
    return static_cast<int64_t>(random_() % count);
  }

  Tensor MakeTensor(const Shape& leading) {
    using enum DType;
    std::vector<DType> dtypes = {
        kBool,  kUInt8, kUInt16,  kUInt32,  kUInt64,  kInt8,     kInt16,
        kInt32, kInt64, kFloat16, kFloat32, kFloat64, kComplex64};
    if (abilities_.bfloat16) dtypes.push_back(kBFloat16);
    if (abilities_.complex128) dtypes.push_back(kComplex128);
    const DType dtype = dtypes[Below(std::ssize(dtypes))];
    const Tensor tensor = Must(Tensor::Empty(dtype, Longer(leading)));
    const absl::Span<std::byte> bytes = Must(tensor.storage().MutableBytes());
    for (std::byte& byte : bytes)
      byte = static_cast<std::byte>(Below(dtype == kBool ? 2 : 256));
    return tensor.rank() > 0 && Below(3) == 0
               ? Must(tensor.Index({kEllipsis, Slice(kEnd, kBegin, -1)}))
               : tensor;
  }

  Entry MakeEntry(const Shape& batch_size, int depth) {
    const int64_t choice = Below(10);
    if (choice < 2 && depth < 3)
      return MakeDict(batch_size.size() < 3 ? Longer(batch_size) : batch_size,
                      depth + 1);
    if (choice == 2 && abilities_.values)
      return Value(
          Value::Object{{"n", Below(100)}, {"text", "é\"\n"}, {"rate", 0.25}});
    if (choice == 3 && abilities_.values && !batch_size.empty()) {
      std::vector<Value> values(Must(CountElements(batch_size)));
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = absl::StrCat("step ", i);
      if (values.size() > 1)
        return Must(NonTensor::PerElement(std::move(values), batch_size));
    }
    if (choice == 4 && abilities_.nested && batch_size.size() == 1) {
      std::vector<Tensor> components(batch_size[0]);
      for (Tensor& component : components)
        component = Iota({1 + Below(4), 2}, DType::kFloat32, Below(100));
      return Must(NestedTensor::FromComponents(components, 0));
    }
    if (choice == 5 && abilities_.lazy_stacks && depth < 2)
      return Must(
          LazyStack({MakeDict(batch_size, 3), MakeDict(batch_size, 3)}, -1));
    return MakeTensor(batch_size);
  }

  std::mt19937_64 random_;
  Abilities abilities_;
};

}  // namespace

TensorDict SampleDict(const Abilities& abilities) {
  TensorDict dict =
      Dict({3}, {{{"next", "obs"}, Iota({3, 2}, DType::kFloat32, 10)},
                 {"reward", Iota({3}, DType::kFloat64)},
                 {"done", Mask({0, 0, 1})},
                 {"none", Iota({3, 0}, DType::kInt16)},
                 {"a b", Must(Iota({2, 3}, DType::kUInt8).Transpose(0, 1))}});
  if (abilities.bfloat16) Must(dict.Set("half", Iota({3}, DType::kBFloat16)));
  if (abilities.complex128)
    Must(dict.Set("wave", Iota({3}, DType::kComplex128)));
  if (abilities.values) {
    Must(dict.Set("config",
                  Value(Value::Object{
                      {"lr", 1.0},
                      {"seed", std::numeric_limits<uint64_t>::max()},
                      {"top", std::numeric_limits<double>::infinity()}})));
    Must(dict.Set("labels", Must(NonTensor::PerElement({"cat", "bjørn", 3}))));
    Must(dict.Set("lists", Must(NonTensor::PerElement({Value::List{1, 2},
                                                       Value::List{3, 4},
                                                       Value::List{5, 6}}))));
  }
  if (abilities.nested) {
    const std::vector<Tensor> rows = {Iota({2, 2}), Iota({0, 2}), Iota({1, 2})};
    Must(dict.Set("strided", Must(NestedTensor::FromComponents(rows))));
    Must(dict.Set("jagged", Must(NestedTensor::FromComponents(rows, 0))));
    Must(dict.Set(
        "sideways",
        Must(NestedTensor::FromComponents(
            {Iota({2, 2}), Iota({2, 2}, DType::kInt64, 4), Iota({2, 2})}, 1))));
  }
  if (abilities.lazy_stacks)
    Must(dict.Set("players", Must(LazyStack({Dict({3}, {{"x", Iota({3})}}),
                                             Dict({3}, {{"y", Iota({3, 2})}})},
                                            1))));
  Must(dict.SetNames({"time"}));
  return dict;
}

TensorDict RandomDict(uint64_t seed, const Abilities& abilities) {
  Generator generator(seed, abilities);
  return generator.MakeDict(generator.Longer({}), 0);
}

TensorDict AnnotatedDict() {
  TensorDict dict = Must(TensorDict::Create({6}, {{"x", Iota({6, 2})},
                                                  {{"next", "y"}, Iota({6})},
                                                  {"task", Value("push")}}));
  const Value::Object values = {
      {"text", "h\u00e9llo"},
      {"bytes \xff", std::string("a\0\xfe", 3)},
      {"flag", true},
      {"huge", ~uint64_t{0}},
      {"infinite", -std::numeric_limits<double>::infinity()},
      {"matrix", Value::List{Value::List{1.0, 2.5}, Value::List{3.0, 4.0}}},
      {"mixed", Value::List{1, "a", Value()}},
      {"nothing", Value()},
      {"object", Value::Object{{"crc32c", 1}, {"device", Value::List()}}},
      {"format", "np"},
      {"tdict", "mine"}};
  for (const auto& [name, value] : values)
    Must(dict.SetAttribute({}, name, value));
  Must(dict.SetAttribute("x", "unit", "m"));
  Must(dict.SetAttribute("task", "language", "en"));
  Must(dict.SetAttribute("next", "delay", 1));
  Must(dict.SetAttribute({"next", "y"}, "scale", 0.5));
  Must(dict.SetEpisodeStarts({0, 2, 5}));
  return dict;
}

}  // namespace tdict
