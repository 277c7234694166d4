#include "tdict/serialization/internal/common/opening.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/internal/tree/rebuild.h"

namespace tdict::internal {

absl::Status CheckExtensionVersion(const Value* version) {
  TDICT_ASSIGN_OR_RETURN(
      const int64_t number,
      ReadInteger(version, "the version of tdict's metadata"));
  if (number == kExtensionVersion) return absl::OkStatus();
  return Unimplemented("tdict's metadata has version ", number,
                       ", but this release reads version ", kExtensionVersion);
}

int64_t Weight(const Value& value) {
  int64_t weight = sizeof(Value);
  if (const auto* text = value.As<std::string>()) weight += std::ssize(*text);
  if (const auto* big = value.As<Value::BigInteger>())
    weight += std::ssize(big->digits);
  if (const auto* list = value.As<Value::List>()) {
    for (const Value& item : *list) weight += Weight(item);
  }
  if (const auto* object = value.As<Value::Object>()) {
    for (const auto& [name, member] : *object)
      weight += std::ssize(name) + Weight(member);
  }
  return weight;
}

void MakeOpaque(Node& node, std::string description,
                const std::optional<Tensor>& bytes) {
  Opaque opaque{.description = std::move(description)};
  if (bytes) opaque.bytes = bytes->AsReadOnly();
  node = {.kind = Node::Kind::kOpaque,
          .name = node.name,
          .leaf = std::move(opaque)};
}

absl::StatusOr<Tensor> StandIn(DType dtype, const Shape& shape) {
  return Repeated(dtype, shape, 0);
}

absl::StatusOr<TensorDict> FinishOpening(Node root,
                                         const OpenOptions& options) {
  const auto protect = [&](auto& self, Node& node) -> void {
    if (node.kind == Node::Kind::kNonTensor)
      node.leaf = node.leaf->As<NonTensor>()->AsReadOnly();
    for (Node& child : node.children) self(self, child);
  };
  if (options.access != Access::kCopyOnWrite) protect(protect, root);
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         AsDataLoss(Rebuild(std::move(root))));
  return dict.GetDict(options.subtree);
}

absl::StatusOr<Verification> Conclude(Verification result,
                                      absl::StatusOr<Node> root,
                                      std::string_view path) {
  if (result.differing.empty()) {
    TDICT_ASSIGN_OR_RETURN(Node node,
                           Annotate(std::move(root), Printable(path)));
    TDICT_RETURN_IF_ERROR(
        Annotate(FinishOpening(std::move(node), {}).status(), Printable(path)));
  }
  return result;
}

}  // namespace tdict::internal
