#include "tdict/serialization/internal/common/not_data.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {

absl::Status CheckNotLfsPointer(std::string_view front, std::string_view path) {
  if (!front.starts_with("version https://git-lfs.")) return absl::OkStatus();
  return DataLoss(Printable(path),
                  " is a Git LFS pointer, not the data; run `git lfs pull`");
}

bool IsTorchPickle(std::string_view name) {
  return name.substr(std::min(name.find('/'), name.size())) == "/data.pkl";
}

bool IsLitter(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name == ".DS_Store" || name == "Thumbs.db" ||
         (path.starts_with("__MACOSX/") && name.starts_with("._"));
}

}  // namespace tdict::internal
