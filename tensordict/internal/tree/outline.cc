#include "tdict/tensordict/internal/tree/outline.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

absl::Status OutlineDict(const TensorDict& dict, int depth, Node& node);

absl::Status OutlineEntry(const Entry& entry, int depth, Node& node) {
  if (const auto* child = entry.As<TensorDict>())
    return OutlineDict(*child, depth + 1, node);
  if (const auto* tensor = entry.As<Tensor>()) {
    node.kind = Node::Kind::kTensor;
    node.array = Array(*tensor);
    return absl::OkStatus();
  }
  node.kind = entry.kind() == EntryKind::kNested ? Node::Kind::kNested
                                                 : Node::Kind::kNonTensor;
  if (entry.kind() == EntryKind::kOpaque) node.kind = Node::Kind::kOpaque;
  node.leaf = entry;
  return absl::OkStatus();
}

absl::Status OutlineDict(const TensorDict& dict, int depth, Node& node) {
  if (depth > kMaxDepth)
    return Invalid("dicts nest deeper than the limit of ", kMaxDepth);
  const Backend& backend = dict.backend();
  node.batch_size = backend.batch_size();
  node.names = backend.names();
  node.locked = backend.is_locked();
  const auto add = [&](std::string name) -> Node& {
    node.children.emplace_back().name = std::move(name);
    return node.children.back();
  };
  if (const auto* stack = LazyStackBackend::Of(dict)) {
    node.kind = Node::Kind::kStack;
    node.stack_dim = stack->stack_dim();
    node.children.reserve(stack->members().size());
    for (const TensorDict& member : stack->members())
      TDICT_RETURN_IF_ERROR(OutlineDict(
          member, depth + 1, add(absl::StrCat(node.children.size()))));
    return absl::OkStatus();
  }
  if (const MemoryBackend* memory = MemoryBackend::Of(dict)) {
    node.children.reserve(memory->size());
    return ForEachEntry(dict, [&](const std::string& name, const Entry& entry) {
      return OutlineEntry(entry, depth, add(name));
    });
  }
  TDICT_RETURN_IF_ERROR(backend.CheckMembers());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names, backend.Keys());
  TDICT_ASSIGN_OR_RETURN(const TensorDict read, ReadAhead(dict));
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, backend.Describe(name));
    Node& child = add(name);
    if (info.kind == EntryKind::kTensor) {
      TDICT_ASSIGN_OR_RETURN(TensorDict isolated, backend.Isolate(name));
      child.kind = Node::Kind::kTensor;
      child.array = Array(std::move(isolated), name, info.dtype);
    } else {
      TDICT_ASSIGN_OR_RETURN(const Entry entry,
                             (read.Contains(name) ? read : dict).Get(name));
      TDICT_RETURN_IF_ERROR(OutlineEntry(entry, depth, child));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> RebuildBranch(Node& node, int depth);

absl::StatusOr<Entry> RebuildEntry(Node& node, const Shape& batch_size,
                                   int depth) {
  if (node.is_branch()) return RebuildBranch(node, depth + 1);
  if (node.kind == Node::Kind::kTensor) return *node.array.tensor();
  const auto* values = node.leaf->As<NonTensor>();
  if (values == nullptr || !values->is_uniform() ||
      StartsWith(values->shape(), batch_size))
    return *std::move(node.leaf);
  const NonTensor bound = NonTensorAccess::Uniform(values->at(0), batch_size);
  return values->is_read_only() ? bound.AsReadOnly() : bound;
}

absl::StatusOr<TensorDict> RebuildStack(Node& node, int depth) {
  std::vector<TensorDict> members;
  for (Node& child : node.children) {
    if (!child.is_branch())
      return Invalid("member ", members.size(),
                     " of a lazy stack is not a dict");
    TDICT_ASSIGN_OR_RETURN(
        TensorDict member,
        Annotate(RebuildBranch(child, depth + 1), "member ", members.size()));
    members.push_back(std::move(member));
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict stack,
                         LazyStack(std::move(members), node.stack_dim));
  if (node.stack_dim < 0 || node.stack_dim >= std::ssize(node.names))
    return stack;
  return LazyStackBackend::Make(LazyStackBackend::Of(stack)->members(),
                                node.stack_dim, node.names[node.stack_dim]);
}

absl::StatusOr<TensorDict> RebuildDict(Node& node, int depth) {
  TDICT_RETURN_IF_ERROR(CountElements(node.batch_size).status());
  if (!node.names.empty() && node.names.size() != node.batch_size.size()) {
    return Invalid(node.names.size(), " names cannot name batch size ",
                   ShapeToString(node.batch_size));
  }
  if (std::count(node.names.begin(), node.names.end(), std::nullopt) ==
      std::ssize(node.names))
    node.names.clear();
  TensorDict dict(
      std::make_shared<MemoryBackend>(node.batch_size, std::move(node.names)));
  MemoryBackend& memory = *MemoryBackend::Of(dict);
  memory.Reserve(node.children.size());
  for (Node& child : node.children) {
    absl::StatusOr<Entry> entry = RebuildEntry(child, node.batch_size, depth);
    const absl::Status status =
        entry.ok() ? CheckFits(*entry, node.batch_size) : entry.status();
    if (!status.ok()) return Annotate(status, Quote(child.name));
    const size_t before = memory.size();
    memory.Put(child.name, *std::move(entry));
    if (memory.size() == before)
      return Invalid("the key ", Quote(child.name), " repeats");
  }
  return dict;
}

absl::StatusOr<TensorDict> RebuildBranch(Node& node, int depth) {
  if (depth > kMaxDepth)
    return Invalid("dicts nest deeper than the limit of ", kMaxDepth);
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, node.kind == Node::Kind::kStack
                                              ? RebuildStack(node, depth)
                                              : RebuildDict(node, depth));
  dict.backend().SetOwnLock(node.locked);
  return dict;
}

absl::Status Visit(
    Node& node, std::vector<std::string>& key,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit) {
  TDICT_RETURN_IF_ERROR(visit(node, key));
  for (Node& child : node.children) {
    key.push_back(child.name);
    TDICT_RETURN_IF_ERROR(Visit(child, key, visit));
    key.pop_back();
  }
  return absl::OkStatus();
}

// Where each tensor of a tree goes in one buffer.
struct Packing {
  struct Place {
    Node* node;
    int64_t offset;
    bool is_alias;  // An earlier place has the same tensor.
  };
  std::vector<Place> places;
  int64_t size = 0;

  // Leaves the packed values of each nested tensor in its node's array.
  static absl::StatusOr<Packing> Of(Node& root) {
    Packing packing;
    absl::flat_hash_map<std::tuple<const std::byte*, DType, Shape, Shape>,
                        int64_t>
        offsets;
    TDICT_RETURN_IF_ERROR(
        ForEachNode(root, [&](Node& node, absl::Span<const std::string>) {
          if (node.kind == Node::Kind::kNested) {
            TDICT_ASSIGN_OR_RETURN(const NestedTensor packed,
                                   node.leaf->As<NestedTensor>()->Packed());
            node.leaf = packed;
            node.array = Array(packed.values());
          } else if (node.kind != Node::Kind::kTensor) {
            return absl::OkStatus();
          }
          Place place{&node, packing.size, false};
          if (const Tensor* tensor = node.array.tensor()) {
            const auto [known, added] =
                offsets.try_emplace({tensor->data(), tensor->dtype(),
                                     tensor->shape(), tensor->strides()},
                                    packing.size);
            place = {&node, known->second, !added};
          }
          packing.places.push_back(place);
          if (!place.is_alias &&
              __builtin_add_overflow(
                  packing.size, RoundUp(node.array.nbytes(), kLeafAlignment),
                  &packing.size)) {
            return Exhausted("the dict is too large for one buffer");
          }
          return absl::OkStatus();
        }));
    return packing;
  }
};

absl::Status CopyTo(const Storage& buffer, int64_t offset,
                    const Tensor& source) {
  TDICT_ASSIGN_OR_RETURN(
      const Tensor to,
      Tensor::FromStorage(buffer, source.dtype(), source.shape(), offset));
  return to.Write(source);
}

// Copies the arrays that are not in memory.
absl::Status CopyPieces(const Packing& packing, const Storage& buffer) {
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  std::vector<const Array*> arrays;
  std::vector<int64_t> offsets;
  for (const Packing::Place& place : packing.places) {
    if (place.node->array.tensor() != nullptr) continue;
    arrays.push_back(&place.node->array);
    offsets.push_back(place.offset);
  }
  return ForEachPiece(arrays, kPieceBytes, [&](size_t i, Piece piece) {
    TDICT_ASSIGN_OR_RETURN(const Tensor source, arrays[i]->Read(piece));
    return CopyTo(
        buffer, offsets[i] + piece.first * ElementSize(source.dtype()), source);
  });
}

}  // namespace

absl::StatusOr<TensorDict> ReadAhead(const TensorDict& dict) {
  if (dict.backend().FileStarts().empty()) return TensorDict();
  TDICT_ASSIGN_OR_RETURN(std::vector<Key> keys, dict.Keys());
  std::erase_if(keys, [&](const Key& key) {
    const EntryKind kind = dict.Describe(key).value_or(EntryInfo()).kind;
    return kind != EntryKind::kNested && kind != EntryKind::kNonTensor;
  });
  if (keys.size() < 2) return TensorDict();
  TDICT_ASSIGN_OR_RETURN(const TensorDict selected, dict.Select(keys));
  return selected.Materialize();
}

absl::Status Outline(const Entry& entry, Node& node) {
  return OutlineEntry(entry, 0, node);
}

absl::StatusOr<Node> Outline(const TensorDict& dict) {
  Node root;
  TDICT_RETURN_IF_ERROR(OutlineDict(dict, 0, root));
  return root;
}

absl::StatusOr<TensorDict> Rebuild(Node root) { return RebuildBranch(root, 0); }

absl::Status ForEachNode(
    Node& root,
    absl::FunctionRef<absl::Status(Node&, absl::Span<const std::string>)>
        visit) {
  std::vector<std::string> key;
  return Visit(root, key, visit);
}

absl::StatusOr<int64_t> PackedSize(Node& root) {
  TDICT_ASSIGN_OR_RETURN(const Packing packing, Packing::Of(root));
  return packing.size;
}

absl::Status PackInto(
    Node& root, absl::FunctionRef<absl::StatusOr<Storage>(int64_t)> allocate) {
  TDICT_ASSIGN_OR_RETURN(const Packing packing, Packing::Of(root));
  TDICT_ASSIGN_OR_RETURN(const Storage buffer, allocate(packing.size));
  const auto copy = [&](int64_t i) {
    const Packing::Place& place = packing.places[i];
    if (place.is_alias) return absl::OkStatus();
    const Array& array = place.node->array;
    const int64_t end = place.offset + array.nbytes();
    std::fill_n(const_cast<std::byte*>(buffer.data()) + end,
                RoundUp(end, kLeafAlignment) - end, std::byte{0});
    return array.tensor() != nullptr
               ? CopyTo(buffer, place.offset, *array.tensor())
               : absl::OkStatus();
  };
  // A large leaf is spread over the threads by its own copy, and small ones by
  // this loop.
  const int64_t count = std::ssize(packing.places);
  const bool many_small =
      packing.size >= kParallelBytes && packing.size / count < kParallelBytes;
  if (many_small) TDICT_RETURN_IF_ERROR(ParallelTry(count, copy));
  for (int64_t i = 0; !many_small && i < count; ++i)
    TDICT_RETURN_IF_ERROR(copy(i));
  TDICT_RETURN_IF_ERROR(CopyPieces(packing, buffer));
  for (const auto& [node, offset, is_alias] : packing.places) {
    TDICT_ASSIGN_OR_RETURN(Tensor packed,
                           Tensor::FromStorage(buffer, node->array.dtype(),
                                               node->array.shape(), offset));
    if (node->kind == Node::Kind::kNested) {
      TDICT_ASSIGN_OR_RETURN(
          node->leaf, node->leaf->As<NestedTensor>()->WithValues(packed));
    }
    node->array = Array(std::move(packed));
  }
  return ForEachNode(root, [](Node& node, absl::Span<const std::string>) {
    if (node.kind == Node::Kind::kNonTensor)
      node.leaf = NonTensorAccess::Clone(*node.leaf->As<NonTensor>());
    return absl::OkStatus();
  });
}

}  // namespace tdict::internal
