#include "tdict/serialization/internal/pickle/torch_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/consolidated/consolidated_format.h"
#include "tdict/serialization/internal/pickle/python_values.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal {
namespace {

using Kind = Pickled::Kind;

// Roughly what a node and the entry for it take.
constexpr int64_t kNodeBytes = 512;

absl::Status Unread(std::string description, Node& node) {
  MakeOpaque(node, std::move(description));
  return absl::OkStatus();
}

class Reader {
 public:
  Reader(TorchStorages& file, bool stand_ins, TorchContents& result)
      : file_(file),
        values_(file.pickle_bytes()),
        stand_ins_(stand_ins),
        result_(result) {}

  // `node` has its name.
  absl::Status Read(const Pickled& object, Node& node) {
    TDICT_RETURN_IF_ERROR(CheckPickleDepth(depth()));
    TDICT_RETURN_IF_ERROR(values_.Spend(sizeof(Value)));
    if (std::ranges::count(open_, &object) > 0)
      return Unread("circular reference", node);
    open_.push_back(&object);
    const absl::Cleanup close = [&] { open_.pop_back(); };

    const Meaning meaning = MeaningOf(object);
    // A file of only plain values is still a dict, if it was one.
    if (meaning == Meaning::kMapping && depth() == 1)
      return ReadContainer(object, node);
    TDICT_ASSIGN_OR_RETURN(const bool plain, values_.IsPlain(object, depth()));
    if (!plain) return ReadAs(meaning, object, node);
    TDICT_ASSIGN_OR_RETURN(Value value, values_.ToValue(object, depth()));
    return Outline(NonTensor(std::move(value)), node);
  }

 private:
  int depth() const { return static_cast<int>(open_.size()); }

  absl::Status ReadAs(Meaning meaning, const Pickled& object, Node& node) {
    const Pickled& arguments = object.arguments();
    switch (meaning) {
      case Meaning::kMapping:
      case Meaning::kSequence:
        return ReadContainer(object, node);
      case Meaning::kBytes: {
        TDICT_ASSIGN_OR_RETURN(const Tensor bytes, values_.ToBytes(object));
        MakeOpaque(node, "bytes", bytes);
        return absl::OkStatus();
      }
      case Meaning::kNumPyArray:
      case Meaning::kNumPyBuffer:
      case Meaning::kNumPyScalar: {
        TDICT_ASSIGN_OR_RETURN(const Entry array, values_.ToArray(object));
        return Outline(array, node);
      }
      case Meaning::kStorage: {
        TDICT_ASSIGN_OR_RETURN(const StorageId id, StorageId::Of(object));
        return ReadView(id, id.dtype, 0, {id.size / ElementSize(id.dtype)}, {1},
                        node);
      }
      case Meaning::kTensor:
      case Meaning::kTensorWithDType:
        return ReadTensor(meaning, arguments, node);
      case Meaning::kWrappedTensor:
        return Read(arguments[0], node);
      case Meaning::kTensorWithState: {
        // The function to call, the class, its arguments, and the attributes.
        const Meaning inner = MeaningOfCall(arguments[0]);
        return inner == Meaning::kTensor || inner == Meaning::kTensorWithDType
                   ? ReadTensor(inner, arguments[2], node)
                   : Unread(DescribePickled(arguments[1]), node);
      }
      case Meaning::kTensorDict:
        return ReadTensorDict(StateOf(object), node);
      case Meaning::kConsolidatedDict:
        return ReadConsolidatedDict(arguments, node);
      case Meaning::kLazyStack:
        return ReadLazyStack(StateOf(object), node);
      case Meaning::kNonTensorData:
        return ReadNonTensorData(StateOf(object), node);
      case Meaning::kNonTensorStack:
        return ReadNonTensorStack(StateOf(object), node);
      default:
        return Unread(DescribePickled(object), node);
    }
  }

  absl::Status ReadChild(std::string name, const Pickled& object,
                         Node& parent) {
    Node& child = parent.children.emplace_back();
    child.name = name;
    key_.push_back(std::move(name));
    const absl::Status status = Read(object, child);
    key_.pop_back();
    return status.ok() ? status : Annotate(status, Quote(child.name));
  }

  absl::Status ReadContainer(const Pickled& object, Node& node) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<const Pickled*> items,
                           values_.ItemsOf(object));
    const bool is_sequence = MeaningOf(object) == Meaning::kSequence;
    const size_t count = is_sequence ? items.size() : items.size() / 2;
    TDICT_RETURN_IF_ERROR(
        values_.Spend(static_cast<int64_t>(count) * kNodeBytes));
    node.children.reserve(count);
    if (is_sequence) {
      for (size_t i = 0; i < items.size(); ++i)
        TDICT_RETURN_IF_ERROR(ReadChild(absl::StrCat(i), *items[i], node));
      return absl::OkStatus();
    }
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      TDICT_ASSIGN_OR_RETURN(const bool plain,
                             values_.IsPlain(*items[i], depth()));
      // Such as an enum, or a parameter in the state of an optimizer.
      std::string name =
          plain ? "" : absl::StrCat(DescribePickled(*items[i]), " ", i / 2);
      if (plain) {
        TDICT_ASSIGN_OR_RETURN(name, values_.ToName(*items[i], depth()));
      }
      TDICT_RETURN_IF_ERROR(ReadChild(std::move(name), *items[i + 1], node));
    }
    return absl::OkStatus();
  }

  // The arguments are the storage, the offset, the sizes, the strides,
  // requires_grad, the hooks, perhaps the dtype, and perhaps flags.
  absl::Status ReadTensor(Meaning meaning, const Pickled& arguments,
                          Node& node) {
    TDICT_ASSIGN_OR_RETURN(const StorageId id, StorageId::Of(arguments[0]));
    const bool has_dtype = meaning == Meaning::kTensorWithDType;
    const absl::StatusOr<DType> dtype =
        has_dtype ? ParseDType(arguments[6].text) : id.dtype;
    if (!dtype.ok())
      return Unread("tensor of " + DescribePickled(arguments[6]), node);
    // The stored elements of such a tensor have the wrong sign.
    if (const Pickled& flags = arguments[has_dtype ? 7 : 6];
        flags.Find("conj").number != 0 || flags.Find("neg").number != 0)
      return Unread("tensor saved without resolve_conj() or resolve_neg()",
                    node);
    if (arguments[1].kind != Kind::kInteger)
      return DataLoss("its offset is not an integer");
    TDICT_ASSIGN_OR_RETURN(
        const int64_t offset,
        AsDataLoss(CountBytes(*dtype, {arguments[1].number})));
    TDICT_ASSIGN_OR_RETURN(const Shape shape, SizesOf(arguments[2]));
    TDICT_ASSIGN_OR_RETURN(const Shape strides, SizesOf(arguments[3]));
    return ReadView(id, *dtype, offset, shape, strides, node);
  }

  absl::Status ReadView(const StorageId& id, DType dtype, int64_t offset,
                        const Shape& shape, const Shape& strides, Node& node) {
    TDICT_ASSIGN_OR_RETURN(Tensor bytes, file_.Read(id));
    TDICT_ASSIGN_OR_RETURN(const int64_t count,
                           AsDataLoss(CountElements(shape)));
    // PyTorch lets an empty tensor start anywhere.
    if (count == 0) offset = 0;
    // The address is that of the file, since the storage's need not be aligned.
    TDICT_RETURN_IF_ERROR(
        AsDataLoss(CheckLayout(dtype, shape, strides, offset,
                               bytes.storage().bytes().first(bytes.numel()))));
    TDICT_RETURN_IF_ERROR(NoteUser(id));
    if (reinterpret_cast<uintptr_t>(bytes.data()) % ElementAlignment(dtype) !=
        0) {
      if (stand_ins_) {
        TDICT_ASSIGN_OR_RETURN(const Tensor zeros, StandIn(dtype, shape));
        return Outline(zeros, node);
      }
      TDICT_RETURN_IF_ERROR(file_.Align(id));
      TDICT_ASSIGN_OR_RETURN(bytes, file_.Read(id));
    }
    TDICT_ASSIGN_OR_RETURN(
        const Tensor tensor,
        AsDataLoss(Tensor::FromStorage(bytes.storage(), dtype, shape,
                                       bytes.byte_offset() + offset, strides)));
    return Outline(
        bytes.access() == Access::kReadOnly ? tensor.AsReadOnly() : tensor,
        node);
  }

  absl::Status NoteUser(const StorageId& id) {
    if (!stand_ins_) return absl::OkStatus();
    for (const std::string& name : key_)
      TDICT_RETURN_IF_ERROR(values_.Spend(std::ssize(name)));
    result_.users.emplace_back(Key(key_), id.key);
    return absl::OkStatus();
  }

  absl::Status ReadTensorDict(const Pickled& state, Node& node) {
    const Pickled& entries = state.Find("_tensordict");
    if (MeaningOf(entries) != Meaning::kMapping)
      return Unread("tensordict.TensorDict", node);
    TDICT_ASSIGN_OR_RETURN(node.batch_size, SizesOf(state.Find("_batch_size")));
    const Pickled& names = state.Find("_td_dim_names");
    if (!names.items.empty()) node.names.resize(node.batch_size.size());
    for (size_t i = 0; i < node.names.size(); ++i)
      TDICT_RETURN_IF_ERROR(ReadName(names[i], node.names[i]));
    node.locked = state.Find("_is_locked").number != 0;
    return ReadContainer(entries, node);
  }

  absl::Status ReadName(const Pickled& object,
                        std::optional<std::string>& name) {
    if (object.kind == Kind::kText) name = object.text;
    return values_.Spend(std::ssize(object.text));
  }

  // The arguments are the metadata of a consolidated file, and its bytes.
  absl::Status ReadConsolidatedDict(const Pickled& arguments, Node& node) {
    Node buffer;
    TDICT_RETURN_IF_ERROR(Read(arguments[1], buffer));
    TDICT_ASSIGN_OR_RETURN(const bool plain,
                           values_.IsPlain(arguments[0], depth()));
    const Tensor& bytes = *buffer.array.tensor();
    if (!plain || buffer.kind != Node::Kind::kTensor || !bytes.is_contiguous())
      return Unread("consolidated tensordict.TensorDict", node);
    TDICT_ASSIGN_OR_RETURN(const Value metadata,
                           values_.ToValue(arguments[0], depth()));
    // Some of its leaves may be copied, which is free only the first time.
    const Storage& all = bytes.storage();
    consolidated_[all.data()] += bytes.nbytes();
    if (consolidated_[all.data()] > all.size())
      TDICT_RETURN_IF_ERROR(values_.Spend(bytes.nbytes()));
    const std::string name = node.name;
    TDICT_ASSIGN_OR_RETURN(node, ReadConsolidated(metadata, bytes));
    node.name = name;
    return absl::OkStatus();
  }

  absl::Status ReadLazyStack(const Pickled& state, Node& node) {
    const Pickled& members = state.Find("tensordicts");
    if (members.kind != Kind::kSequence)
      return DataLoss("a lazy stack has no list of members");
    node.kind = Node::Kind::kStack;
    TDICT_ASSIGN_OR_RETURN(
        node.stack_dim,
        AsDataLoss(WrapDim(state.Find("stack_dim").number, kMaxRank)));
    node.names.resize(node.stack_dim + 1);
    TDICT_RETURN_IF_ERROR(
        ReadName(state.Find("_td_dim_name"), node.names.back()));
    return ReadContainer(members, node);
  }

  absl::Status ReadNonTensorData(const Pickled& state, Node& node) {
    const Pickled& data = state.Find("non_tensordict").Find("data");
    TDICT_ASSIGN_OR_RETURN(const bool plain, values_.IsPlain(data, depth()));
    if (!plain) return Unread("tensordict.NonTensorData of objects", node);
    TDICT_ASSIGN_OR_RETURN(
        const Shape shape,
        SizesOf(StateOf(state.Find("tensordict")).Find("_batch_size")));
    TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(shape).status()));
    TDICT_ASSIGN_OR_RETURN(Value value, values_.ToValue(data, depth()));
    return Outline(NonTensorAccess::Uniform(std::move(value), shape), node);
  }

  absl::Status ReadNonTensorStack(const Pickled& state, Node& node) {
    Node stack;
    TDICT_RETURN_IF_ERROR(ReadLazyStack(state, stack));
    std::vector<const Entry*> members;
    for (const Node& member : stack.children) {
      if (member.kind != Node::Kind::kNonTensor)
        return Unread("tensordict.NonTensorStack of objects", node);
      const NonTensor& values = *member.leaf->As<NonTensor>();
      if (stack.stack_dim > std::ssize(values.shape()))
        return DataLoss("stack_dim is out of range");
      // Stacking gives each element its own copy of a uniform value.
      for (int64_t i = 0; i < Product(values.shape()); ++i)
        TDICT_RETURN_IF_ERROR(values_.Spend(Weight(values.at(i))));
      members.push_back(&*member.leaf);
    }
    if (members.empty()) return Unread("empty tensordict.NonTensorStack", node);
    TDICT_ASSIGN_OR_RETURN(
        const Entry joined,
        AsDataLoss(JoinEntries(members, Join::kStack, stack.stack_dim)));
    return Outline(joined, node);
  }

  TorchStorages& file_;
  PythonValues values_;
  bool stand_ins_;
  TorchContents& result_;
  // The objects that are being read, and the key of the innermost.
  std::vector<const Pickled*> open_;
  std::vector<std::string> key_;
  // How many bytes of each buffer have been read as consolidated dicts.
  absl::flat_hash_map<const std::byte*, int64_t> consolidated_;
};

}  // namespace

absl::StatusOr<TorchContents> ReadTorchPickle(TorchStorages& file,
                                              bool stand_ins) {
  TorchContents result;
  TDICT_RETURN_IF_ERROR(
      Reader(file, stand_ins, result).Read(file.root(), result.root));
  return result;
}

}  // namespace tdict::internal
