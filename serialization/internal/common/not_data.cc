#include "tdict/serialization/internal/common/not_data.h"

#include <string_view>

#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

absl::Status IsTorchSave() {
  return Invalid(
      "this is a pickle from torch.save, which only Python can run; convert it "
      "there with TensorDict(torch.load(path), []).memmap(directory)");
}

}  // namespace

absl::Status CheckNotLfsPointer(std::string_view front, std::string_view path) {
  if (!front.starts_with("version https://git-lfs.")) return absl::OkStatus();
  return DataLoss(Printable(path),
                  " is a Git LFS pointer, not the data; run `git lfs pull`");
}

absl::Status CheckIsData(std::string_view front, std::string_view path) {
  if (front.starts_with("\x80\x02\x8a\x0a\x6c\xfc\x9c"))
    return Annotate(IsTorchSave(), Printable(path));
  return CheckNotLfsPointer(front, path);
}

absl::Status CheckNotTorchMember(std::string_view name) {
  return name.ends_with("/data.pkl") ? IsTorchSave() : absl::OkStatus();
}

bool IsLitter(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name == ".DS_Store" || name == "Thumbs.db" ||
         (path.starts_with("__MACOSX/") && name.starts_with("._"));
}

}  // namespace tdict::internal
