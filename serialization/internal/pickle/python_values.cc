#include "tdict/serialization/internal/pickle/python_values.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/npy/npy.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Kind = Pickled::Kind;

// Only these globals mean anything. NumPy 2 renamed its modules.
constexpr auto kKnown = std::to_array<std::pair<std::string_view, Meaning>>({
    {"torch._utils._rebuild_tensor_v2", Meaning::kTensor},
    {"collections.OrderedDict", Meaning::kMapping},
    {"torch._utils._rebuild_tensor", Meaning::kTensor},
    {"torch._utils._rebuild_tensor_v3", Meaning::kTensorWithDType},
    {"torch._utils._rebuild_parameter", Meaning::kWrappedTensor},
    {"torch._utils._rebuild_parameter_with_state", Meaning::kWrappedTensor},
    {"torch._utils._rebuild_device_tensor_from_numpy", Meaning::kWrappedTensor},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor",
     Meaning::kWrappedTensor},
    {"torch._tensor._rebuild_from_type_v2", Meaning::kTensorWithState},
    {"torch.Size", Meaning::kSequence},
    {"__builtin__.set", Meaning::kSequence},
    {"__builtin__.frozenset", Meaning::kSequence},
    {"builtins.set", Meaning::kSequence},
    {"builtins.frozenset", Meaning::kSequence},
    {"collections.deque", Meaning::kSequence},
    {"collections.defaultdict", Meaning::kMapping},
    {"collections.Counter", Meaning::kMapping},
    {"pytorch_lightning.utilities.parsing.AttributeDict", Meaning::kMapping},
    {"lightning.pytorch.utilities.parsing.AttributeDict", Meaning::kMapping},
    {"lightning_fabric.utilities.data.AttributeDict", Meaning::kMapping},
    {"lightning.fabric.utilities.data.AttributeDict", Meaning::kMapping},
    {"_codecs.encode", Meaning::kBytes},
    {"__builtin__.bytes", Meaning::kBytes},
    {"numpy.core.multiarray._reconstruct", Meaning::kNumPyArray},
    {"numpy._core.multiarray._reconstruct", Meaning::kNumPyArray},
    {"numpy.core.numeric._frombuffer", Meaning::kNumPyBuffer},
    {"numpy._core.numeric._frombuffer", Meaning::kNumPyBuffer},
    {"numpy.core.multiarray.scalar", Meaning::kNumPyScalar},
    {"numpy._core.multiarray.scalar", Meaning::kNumPyScalar},
    {"tensordict.utils._StringOnlyDict", Meaning::kMapping},
    {"tensordict._td.TensorDict", Meaning::kTensorDict},
    {"tensordict.tensordict.TensorDict", Meaning::kTensorDict},
    {"tensordict._reductions._rebuild_tensordict_files_consolidated",
     Meaning::kConsolidatedDict},
    {"tensordict._lazy.LazyStackedTensorDict", Meaning::kLazyStack},
    {"tensordict.tensorclass.NonTensorData", Meaning::kNonTensorData},
    {"tensordict.tensorclass.MetaData", Meaning::kNonTensorData},
    {"tensordict.tensorclass.NonTensorStack", Meaning::kNonTensorStack},
});

// This function takes a class and its state.
bool IsMadeByTensorDict(const Pickled& object) {
  return object.callee().text == "tensordict._reductions._make_td";
}

const Pickled& ClassOf(const Pickled& call) {
  return IsMadeByTensorDict(call) ? call.arguments()[0] : call.callee();
}

// The digits of a longer integer would take quadratic time.
constexpr size_t kLongestInteger = 255;

Value BigIntegerOf(std::string_view bytes) {
  const bool negative = (bytes.back() & 0x80) != 0;
  // The lowest digit comes first.
  std::string digits = "0";
  const auto multiply_add = [&](int factor, int carry) {
    for (size_t i = 0; i < digits.size() || carry > 0; ++i, carry /= 10) {
      if (i == digits.size()) digits += '0';
      carry += (digits[i] - '0') * factor;
      digits[i] = static_cast<char>('0' + carry % 10);
    }
  };
  for (size_t i = bytes.size(); i-- > 0;)
    multiply_add(256, static_cast<uint8_t>(negative ? ~bytes[i] : bytes[i]));
  if (negative) {
    multiply_add(1, 1);
    digits += '-';
  }
  std::ranges::reverse(digits);
  int64_t small = 0;
  return absl::SimpleAtoi(digits, &small) ? Value(small)
                                          : Value::BigInteger{digits};
}

NpyType TypeOf(const Pickled& dtype) {
  constexpr size_t kLongestCode = 16;
  return ParseNpyCode(
      absl::StrCat(dtype.state()[1].text.substr(0, 1),
                   dtype.arguments()[0].text.substr(0, kLongestCode)));
}

}  // namespace

Meaning MeaningOfCall(const Pickled& global) {
  const auto* known = std::ranges::find(
      kKnown, global.text, &std::pair<std::string_view, Meaning>::first);
  return global.kind == Kind::kGlobal && known != kKnown.end()
             ? known->second
             : Meaning::kUnknown;
}

Meaning MeaningOf(const Pickled& object) {
  switch (object.kind) {
    case Kind::kBigInteger:
      return object.text.size() <= kLongestInteger ? Meaning::kSimple
                                                   : Meaning::kUnknown;
    case Kind::kBytes:
      return Meaning::kBytes;
    case Kind::kSequence:
      return Meaning::kSequence;
    case Kind::kDict:
      return Meaning::kMapping;
    case Kind::kGlobal:
      return Meaning::kUnknown;
    case Kind::kCall:
      return MeaningOfCall(ClassOf(object));
    case Kind::kPersistent:
      return object.arguments()[0].text == "storage" ? Meaning::kStorage
                                                     : Meaning::kUnknown;
    default:
      return Meaning::kSimple;
  }
}

const Pickled& StateOf(const Pickled& object) {
  return IsMadeByTensorDict(object) ? object.arguments()[1] : object.state();
}

std::string DescribePickled(const Pickled& object) {
  if (object.kind == Kind::kBigInteger) return "very long integer";
  // Old pickles name a class as the first argument of this function.
  const bool is_wrapped = object.callee().text.ends_with("._reconstructor");
  const Pickled& global = object.kind != Kind::kCall ? object
                          : is_wrapped               ? object.arguments()[0]
                                                     : ClassOf(object);
  return std::string(global.kind == Kind::kGlobal ? global.text
                                                  : "pickled object");
}

absl::StatusOr<Shape> SizesOf(const Pickled& object) {
  const Pickled& sizes =
      object.kind == Kind::kCall ? object.arguments()[0] : object;
  if (sizes.kind != Kind::kSequence || sizes.items.size() > kMaxRank)
    return DataLoss("its sizes are not a sequence of at most ", kMaxRank);
  Shape shape;
  for (const Pickled* size : sizes.items) {
    if (size->kind != Kind::kInteger)
      return DataLoss("one of its sizes is not an integer");
    shape.push_back(size->number);
  }
  return shape;
}

absl::Status CheckPickleDepth(int depth) {
  // A value at kMaxDepth, in lists for each batch dimension, in a dict at
  // kMaxDepth.
  constexpr int kMostLevels = 2 * kMaxDepth + kMaxRank + 8;
  if (depth <= kMostLevels) return absl::OkStatus();
  return Exhausted("the pickle nests deeper than the limit of ", kMostLevels);
}

PythonValues::PythonValues(Tensor pickle)
    : pickle_(std::move(pickle)),
      limit_((int64_t{64} << 20) + 128 * pickle_.numel()) {}

absl::Status PythonValues::Spend(int64_t bytes) {
  if (bytes > limit_ - spent_)
    return Exhausted(
        "the pickle repeats its objects so often that they would take more "
        "than the limit of ",
        limit_, " bytes");
  spent_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<const Pickled*>> PythonValues::ItemsOf(
    const Pickled& object) {
  const bool is_mapping = MeaningOf(object) == Meaning::kMapping;
  // A call can take its first items as an argument.
  const Pickled& given = object.arguments()[0];
  TDICT_RETURN_IF_ERROR(
      Spend(int64_t{sizeof(void*)} *
            (std::ssize(given.items) + std::ssize(object.items))));
  std::vector<const Pickled*> items;
  for (const Pickled* item : given.items) {
    if (is_mapping && !given.has_pairs) {
      items.insert(items.end(), {&(*item)[0], &(*item)[1]});
    } else {
      items.push_back(item);
    }
  }
  if (!object.items.empty() && object.has_pairs != is_mapping)
    return DataLoss("a container has the items of another kind");
  items.insert(items.end(), object.items.begin(), object.items.end());
  return items;
}

absl::StatusOr<bool> PythonValues::IsPlain(const Pickled& object, int depth) {
  const Meaning meaning = MeaningOf(object);
  if (meaning == Meaning::kNumPyScalar) {
    const NpyType type = TypeOf(object.arguments()[0]);
    return type.kind == NpyType::Kind::kText ||
           (type.kind == NpyType::Kind::kNumber && !IsComplex(type.dtype));
  }
  if (meaning != Meaning::kMapping && meaning != Meaning::kSequence)
    return meaning == Meaning::kSimple;
  // A container that holds itself finds this entry, and is not plain.
  if (const auto [known, is_new] = plain_.emplace(&object, false); !is_new)
    return known->second;
  TDICT_ASSIGN_OR_RETURN(const bool plain, Examine(object, depth));
  return plain_[&object] = plain;
}

absl::StatusOr<bool> PythonValues::Examine(const Pickled& object, int depth) {
  TDICT_RETURN_IF_ERROR(CheckPickleDepth(depth));
  TDICT_ASSIGN_OR_RETURN(const std::vector<const Pickled*> items,
                         ItemsOf(object));
  for (const Pickled* item : items) {
    TDICT_ASSIGN_OR_RETURN(const bool plain, IsPlain(*item, depth + 1));
    if (!plain) return false;
  }
  return true;
}

absl::StatusOr<Value> PythonValues::ToValue(const Pickled& object, int depth) {
  TDICT_RETURN_IF_ERROR(CheckPickleDepth(depth));
  TDICT_RETURN_IF_ERROR(
      Spend(int64_t{sizeof(Value)} + std::ssize(object.text)));
  switch (object.kind) {
    case Kind::kNone:
      return Value();
    case Kind::kBool:
      return object.number != 0;
    case Kind::kInteger:
      return object.number;
    case Kind::kBigInteger:
      return BigIntegerOf(object.text);
    case Kind::kFloat:
      return std::bit_cast<double>(object.number);
    case Kind::kText:
      return object.text;
    default:
      break;
  }
  const Meaning meaning = MeaningOf(object);
  if (meaning == Meaning::kNumPyScalar) return ScalarValue(object);
  TDICT_ASSIGN_OR_RETURN(const std::vector<const Pickled*> items,
                         ItemsOf(object));
  if (meaning == Meaning::kSequence) {
    Value::List list;
    for (const Pickled* item : items) {
      TDICT_ASSIGN_OR_RETURN(list.emplace_back(), ToValue(*item, depth + 1));
    }
    return list;
  }
  Value::Object members(items.size() / 2);
  for (size_t i = 0; i < members.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(members[i].first, ToName(*items[2 * i], depth + 1));
    TDICT_ASSIGN_OR_RETURN(members[i].second,
                           ToValue(*items[2 * i + 1], depth + 1));
  }
  return members;
}

absl::StatusOr<std::string> PythonValues::ToName(const Pickled& key,
                                                 int depth) {
  TDICT_ASSIGN_OR_RETURN(Value value, ToValue(key, depth));
  if (auto* text = value.As<std::string>()) return std::move(*text);
  TDICT_ASSIGN_OR_RETURN(std::string json, ToJson(value));
  TDICT_RETURN_IF_ERROR(Spend(std::ssize(json)));
  return json;
}

absl::StatusOr<Value> PythonValues::ScalarValue(const Pickled& object) {
  TDICT_ASSIGN_OR_RETURN(const Entry entry, ToArray(object));
  if (const auto* text = entry.As<NonTensor>()) return text->at(0);
  const Tensor& number = *entry.As<Tensor>();
  const auto as = [&]<typename T>(T) -> absl::StatusOr<Value> {
    TDICT_ASSIGN_OR_RETURN(const std::vector<T> one, number.ToVector<T>());
    return one[0];
  };
  if (number.dtype() == DType::kBool) return *number.data() != std::byte{0};
  if (number.dtype() == DType::kUInt64) return as(uint64_t{});
  return IsFloating(number.dtype()) ? as(double{}) : as(int64_t{});
}

absl::StatusOr<Tensor> PythonValues::ToBytes(const Pickled& object) {
  // Protocol 2 has no bytes, and writes them as text in Latin-1.
  if (object.kind == Kind::kCall) {
    TDICT_RETURN_IF_ERROR(Spend(std::ssize(object.arguments()[0].text)));
    Value text = object.arguments()[0].text;
    if (!CharactersToBytes(text))
      return DataLoss("its bytes are not in Latin-1");
    TDICT_ASSIGN_OR_RETURN(
        const Tensor bytes,
        Tensor::FromVector(std::vector<uint8_t>(
            text.As<std::string>()->begin(), text.As<std::string>()->end())));
    return pickle_.access() == Access::kReadOnly ? bytes.AsReadOnly() : bytes;
  }
  if (object.kind != Kind::kBytes && object.kind != Kind::kText)
    return DataLoss("its data is not bytes");
  return Tensor::FromStorage(
      pickle_.storage(), DType::kUInt8, {std::ssize(object.text)},
      BytesOf(object.text).data() - pickle_.storage().data());
}

absl::StatusOr<Entry> PythonValues::ToArray(const Pickled& object) {
  const Meaning meaning = MeaningOf(object);
  const Pickled& fields =
      meaning == Meaning::kNumPyArray ? object.state() : object.arguments();
  NpyHeader header;
  const Pickled* data = nullptr;
  if (meaning == Meaning::kNumPyArray) {
    // A subclass, such as a masked array, has more to it than its elements.
    if (object.arguments()[0].text != "numpy.ndarray")
      return Opaque{DescribePickled(object.arguments()[0])};
    header = {.type = TypeOf(fields[2]),
              .fortran_order = fields[3].number != 0};
    TDICT_ASSIGN_OR_RETURN(header.shape, SizesOf(fields[1]));
    data = &fields[4];
  } else if (meaning == Meaning::kNumPyBuffer) {
    if (fields[3].text != "C" && fields[3].text != "F")
      return Opaque{"NumPy array with permuted axes"};
    header = {.type = TypeOf(fields[1]),
              .fortran_order = fields[3].text == "F"};
    TDICT_ASSIGN_OR_RETURN(header.shape, SizesOf(fields[2]));
    data = fields.items[0];
  } else {
    header.type = TypeOf(fields[0]);
    data = &fields[1];
  }
  if (header.type.kind == NpyType::Kind::kUnknown)
    return Opaque{"NumPy array of " + header.type.spelling};
  TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(header.shape).status()));
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, ToBytes(*data));
  // It may be copied, and a string can take a Value for each byte.
  TDICT_RETURN_IF_ERROR(
      Spend(bytes.numel() * (header.type.kind == NpyType::Kind::kNumber
                                 ? 1
                                 : int64_t{sizeof(Value)})));
  return ReadNpy(header, bytes);
}

}  // namespace tdict::internal
