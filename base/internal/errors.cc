#include "tdict/base/internal/errors.h"

#include <cerrno>
#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {

absl::Status MakeError(absl::StatusCode code,
                       std::initializer_list<std::string_view> pieces) {
  return {code, absl::StrJoin(pieces, "")};
}

absl::Status Prefix(const absl::Status& status,
                    std::initializer_list<std::string_view> pieces) {
  return {status.code(),
          absl::StrCat(absl::StrJoin(pieces, ""), ": ", status.message())};
}

absl::Status ErrnoError(int error_number, std::string_view action,
                        std::string_view path) {
  absl::Status status = absl::ErrnoToStatus(
      error_number, absl::StrCat("cannot ", action, " ", Printable(path)));
  if (error_number == EFBIG) return Exhausted(status.message());
  if (error_number == EMFILE)
    return Exhausted(status.message(), " (the limit is `ulimit -n`)");
  return status;
}

absl::Status AsDataLoss(const absl::Status& status) {
  const bool argument = absl::IsInvalidArgument(status) ||
                        absl::IsOutOfRange(status) ||
                        absl::IsAlreadyExists(status);
  return argument ? DataLoss(status.message()) : status;
}

}  // namespace tdict::internal
