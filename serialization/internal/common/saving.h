// The first and last steps of a save, which the formats share.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_SAVING_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_SAVING_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Builds a file with `write`, and gives it the name `path` atomically.
absl::Status SaveFile(const std::filesystem::path& path,
                      const SaveOptions& options,
                      absl::FunctionRef<absl::Status(const File&)> write);

// For the formats that cannot compress.
absl::Status CheckUncompressed(const SaveOptions& options,
                               std::string_view format);

// Outlines `dict`, and refuses what no format holds: text that is not UTF-8,
// quantized dtypes, and more than kMaxEntries.
absl::StatusOr<Node> OutlineToSave(const TensorDict& dict,
                                   Stacks stacks = Stacks::kLazy);

// "KEY cannot be saved in FORMAT: REASON".
absl::Status CannotHold(absl::Span<const std::string> key,
                        std::string_view format, std::string_view reason);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_SAVING_H_
