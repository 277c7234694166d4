#include "tdict/parallel/internal/mpi/mpi_dict.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/serialization/internal/wire/wire_decoder.h"
#include "tdict/serialization/internal/wire/wire_encoder.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

absl::StatusOr<Storage> PackDict(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Frame frame,
                         EncodeFrame(dict, References::kNone));
  return frame.ToStorage();
}

absl::StatusOr<TensorDict> UnpackDict(const Storage& bytes) {
  return ExpectDict(DecodeFrame({.bytes = bytes.bytes(), .owner = bytes}, {}));
}

absl::StatusOr<Structure> Structure::Of(const TensorDict& dict) {
  Structure structure;
  std::map<std::string, std::vector<Tensor>> entries;
  TDICT_ASSIGN_OR_RETURN(Node root, Outline(dict));
  TDICT_RETURN_IF_ERROR(ForEachNode(
      root, [&](Node& node, absl::Span<const std::string> key) -> absl::Status {
        std::string line =
            key.empty() ? "the whole: " : Key(key).ToString() + ": ";
        std::vector<Tensor> tensors;
        if (node.is_branch()) {
          absl::StrAppend(&line,
                          node.kind == Node::Kind::kDict
                              ? "dict"
                              : absl::StrCat("stack along ", node.stack_dim),
                          " ", ShapeToString(node.batch_size));
        } else if (node.kind == Node::Kind::kTensor) {
          line += TypeString(node.array.dtype(), node.array.shape());
          if (node.array.tensor() != nullptr)
            tensors.push_back(*node.array.tensor());
          structure.has_stored_tensors |= tensors.empty();
        } else if (node.kind == Node::Kind::kNested) {
          TDICT_ASSIGN_OR_RETURN(tensors,
                                 node.leaf->As<NestedTensor>()->Unbind());
          line += "nested";
          for (const Tensor& component : tensors)
            absl::StrAppend(&line, " ", TypeString(component));
        } else {
          line += "not a tensor";
        }
        std::vector<Tensor>& of_line = entries[line];
        of_line.insert(of_line.end(), tensors.begin(), tensors.end());
        return absl::OkStatus();
      }));
  for (const auto& [line, tensors] : entries) {
    structure.lines.push_back(line);
    structure.tensors.insert(structure.tensors.end(), tensors.begin(),
                             tensors.end());
  }
  return structure;
}

absl::Status WriteReceived(const TensorDict& out, const TensorDict& received) {
  TDICT_ASSIGN_OR_RETURN(const Structure ours, Structure::Of(out));
  TDICT_ASSIGN_OR_RETURN(const Structure theirs, Structure::Of(received));
  if (ours.lines == theirs.lines) return out.Write(received);
  const auto [our, their] = std::ranges::mismatch(ours.lines, theirs.lines);
  constexpr size_t kShown = 200;
  if (their == theirs.lines.end() ||
      (our != ours.lines.end() && *our < *their)) {
    return Invalid("the dict that was sent lacks ", our->substr(0, kShown));
  }
  return Invalid("the dict that receives lacks ", their->substr(0, kShown));
}

}  // namespace tdict::internal
