#include "tdict/serialization/internal/pickle/torch_writer.h"

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/pickle/pickle.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal {
namespace {

// Little-endian two's complement. Empty if that takes more than 255 bytes.
std::string BytesOfInteger(std::string_view digits) {
  const bool negative = absl::ConsumePrefix(&digits, "-");
  std::string bytes(1, '\0');
  const auto multiply_add = [&](int factor, int carry) {
    for (char& byte : bytes) {
      carry += static_cast<uint8_t>(byte) * factor;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  };
  for (const char digit : digits) {
    // The last byte is kept free for the carry and the sign.
    multiply_add(10, digit - '0');
    if (bytes.back() != 0) bytes += '\0';
    if (bytes.size() > 255) return "";
  }
  if (!negative) return bytes;
  for (char& byte : bytes) byte = static_cast<char>(~byte);
  multiply_add(1, 1);
  return bytes;
}

class Writer {
 public:
  absl::StatusOr<std::string> Finish(const Node& root) && {
    Put(Opcode::kProto);
    bytes_ += '\2';
    Write(root);
    Put(Opcode::kStop);
    if (!error_.ok()) return error_;
    return std::move(bytes_);
  }

 private:
  void Write(const Node& node) {
    if (node.kind == Node::Kind::kTensor) return WriteTensor(node.array);
    if (node.kind == Node::Kind::kNonTensor)
      return WriteValue(node.leaf->As<NonTensor>()->ToValue());
    const bool is_dict = node.kind == Node::Kind::kDict;
    Put(is_dict ? Opcode::kEmptyDict : Opcode::kEmptyList, Opcode::kMark);
    for (const Node& child : node.children) {
      key_.push_back(child.name);
      if (is_dict) Text(child.name);
      Write(child);
      key_.pop_back();
    }
    Put(is_dict ? Opcode::kSetItems : Opcode::kAppends);
  }

  void WriteTensor(const Array& array) {
    // The newer dtypes have no storage class.
    const absl::StatusOr<std::string_view> storage =
        LegacyStorageName(array.dtype());
    Global("torch._utils",
           storage.ok() ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    Put(Opcode::kMark, Opcode::kMark);
    Text("storage");
    storage.ok() ? Global("torch", *storage)
                 : Global("torch.storage", "UntypedStorage");
    Text(absl::StrCat(tensors_++));
    Text("cpu");
    Integer(storage.ok() ? Product(array.shape()) : array.nbytes());
    Put(Opcode::kTuple, Opcode::kBinPersId);
    Integer(0);
    Sizes(array.shape());
    Sizes(RowMajorStrides(array.shape()));
    Put(Opcode::kNewFalse);
    Global("collections", "OrderedDict");
    Put(Opcode::kEmptyTuple, Opcode::kReduce);
    if (!storage.ok()) Global("torch", DTypeName(array.dtype()));
    Put(Opcode::kTuple, Opcode::kReduce);
  }

  void WriteValue(const Value& value) {
    if (const auto* flag = value.As<bool>())
      return Put(*flag ? Opcode::kNewTrue : Opcode::kNewFalse);
    if (const auto* integer = value.As<int64_t>()) return Integer(*integer);
    if (const auto* big = value.As<Value::BigInteger>())
      return Long(big->digits);
    if (const auto* text = value.As<std::string>()) return Text(*text);
    if (const auto* real = value.As<double>()) {
      Put(Opcode::kBinFloat);
      return AppendLittleEndian(
          bytes_, __builtin_bswap64(std::bit_cast<uint64_t>(*real)));
    }
    if (const auto* list = value.As<Value::List>()) {
      Put(Opcode::kEmptyList, Opcode::kMark);
      for (const Value& item : *list) WriteValue(item);
      return Put(Opcode::kAppends);
    }
    if (value.is_null()) return Put(Opcode::kNone);
    Put(Opcode::kEmptyDict, Opcode::kMark);
    for (const auto& [name, member] : *value.As<Value::Object>()) {
      Text(name);
      WriteValue(member);
    }
    Put(Opcode::kSetItems);
  }

  template <typename... Opcodes>
  void Put(Opcodes... opcodes) {
    ((bytes_ += static_cast<char>(opcodes)), ...);
  }

  void Integer(int64_t number) {
    if (!std::in_range<int32_t>(number)) return Long(absl::StrCat(number));
    Put(Opcode::kBinInt);
    AppendLittleEndian(bytes_, static_cast<int32_t>(number));
  }

  void Long(std::string_view digits) {
    const std::string bytes = BytesOfInteger(digits);
    if (bytes.empty())
      error_.Update(CannotHold(key_, "a torch.save file",
                               "an integer takes more than 255 bytes"));
    Put(Opcode::kLong1);
    bytes_ += static_cast<char>(bytes.size());
    bytes_ += bytes;
  }

  // It has been checked as JSON, which limits its length.
  void Text(std::string_view text) {
    Put(Opcode::kBinUnicode);
    AppendLittleEndian(bytes_, static_cast<uint32_t>(text.size()));
    bytes_ += text;
  }

  void Sizes(Dims sizes) {
    Put(Opcode::kMark);
    for (const int64_t size : sizes) Integer(size);
    Put(Opcode::kTuple);
  }

  // Each is spelled once, and then taken from the memo.
  void Global(std::string_view module, std::string_view name) {
    const auto [known, is_new] =
        globals_.emplace(name, static_cast<char>(globals_.size()));
    if (is_new) {
      Put(Opcode::kGlobal);
      absl::StrAppend(&bytes_, module, "\n", name, "\n");
    }
    Put(is_new ? Opcode::kBinPut : Opcode::kBinGet);
    bytes_ += known->second;
  }

  std::string bytes_;
  int64_t tensors_ = 0;
  absl::flat_hash_map<std::string_view, char> globals_;
  std::vector<std::string> key_;
  absl::Status error_;
};

}  // namespace

absl::StatusOr<std::string> WriteTorchPickle(const Node& root) {
  return Writer().Finish(root);
}

}  // namespace tdict::internal
