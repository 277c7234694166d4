#include "tdict/serialization/internal/common/saving.h"

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/annotations.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {
namespace {

absl::Status CheckSavable(const Node& node) {
  if (!IsUtf8(node.name)) return Invalid("the key is not UTF-8");
  for (const std::optional<std::string>& name : node.names) {
    if (name && !IsUtf8(*name)) return Invalid("a dimension name is not UTF-8");
  }
  for (const auto& attribute : node.attributes)
    TDICT_RETURN_IF_ERROR(CheckJson(ToRecord(*attribute)));
  if (node.kind == Node::Kind::kTensor || node.kind == Node::Kind::kNested) {
    const DType dtype =
        node.leaf ? node.leaf->Describe().dtype : node.array.dtype();
    if (Carrier(dtype) != dtype)
      return Invalid(dtype, " has no stored form; use ViewAs(", Carrier(dtype),
                     ")");
  } else if (node.kind == Node::Kind::kNonTensor) {
    const NonTensor& values = *node.leaf->As<NonTensor>();
    const int64_t count = values.is_uniform() ? 1 : Product(values.shape());
    for (int64_t i = 0; i < count; ++i)
      TDICT_RETURN_IF_ERROR(CheckJson(values.at(i)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SaveFile(const std::filesystem::path& path,
                      const SaveOptions& options,
                      absl::FunctionRef<absl::Status(const File&)> write) {
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path,
                         {.replace = options.if_exists == IfExists::kReplace,
                          .sync = options.sync}));
  TDICT_ASSIGN_OR_RETURN(File file, replacement.CreateStaged());
  TDICT_RETURN_IF_ERROR(write(file));
  if (options.sync) TDICT_RETURN_IF_ERROR(file.Sync());
  TDICT_RETURN_IF_ERROR(file.Close());
  return replacement.Commit();
}

absl::Status CheckUncompressed(const SaveOptions& options,
                               std::string_view format) {
  if (options.compression == Compression::kNone) return absl::OkStatus();
  return Invalid(
      format,
      " cannot be compressed; an archive, an .npz file, HDF5 and Zarr can");
}

absl::StatusOr<Node> OutlineToSave(const TensorDict& dict, Stacks stacks) {
  TDICT_ASSIGN_OR_RETURN(Node root, Outline(dict, stacks));
  int64_t count = 0;
  int64_t bytes = 0;
  TDICT_RETURN_IF_ERROR(ForEachNode(
      root, [&](const Node& node, absl::Span<const std::string> key) {
        if (++count > kMaxEntries)
          return Exhausted("the dict has more than ", kMaxEntries,
                           " entries, which is the limit");
        // An expanded tensor can be of any size. Below this bound no offset
        // overflows.
        if (bytes += node.array.nbytes();
            bytes > std::numeric_limits<int64_t>::max() / 4)
          return Exhausted("the dict is too large to save");
        const absl::Status status = CheckSavable(node);
        return status.ok() ? status
                           : Annotate(status, Key(key), " cannot be saved");
      }));
  return root;
}

absl::Status CannotHold(absl::Span<const std::string> key,
                        std::string_view format, std::string_view reason) {
  return Invalid(Key(key), " cannot be saved in ", format, ": ", reason);
}

}  // namespace tdict::internal
