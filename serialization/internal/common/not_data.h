// Recognizes files that turn up where data is expected, and are something else.

#ifndef TDICT_SERIALIZATION_INTERNAL_COMMON_NOT_DATA_H_
#define TDICT_SERIALIZATION_INTERNAL_COMMON_NOT_DATA_H_

#include <string_view>

#include "absl/status/status.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Returns DataLoss if `front`, the start of a file, is a Git LFS pointer.
absl::Status CheckNotLfsPointer(std::string_view front, std::string_view path);

// Whether a zip member with this name makes its file a torch.save file.
bool IsTorchPickle(std::string_view name);

// Whether `path`, which is relative, names a file that a file manager or an
// archiver leaves behind, such as .DS_Store.
bool IsLitter(std::string_view path);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_COMMON_NOT_DATA_H_
