// Builds the statuses that the library returns.

#ifndef TDICT_BASE_INTERNAL_ERRORS_H_
#define TDICT_BASE_INTERNAL_ERRORS_H_

#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Out of line and cold, which keeps error paths out of hot code.
[[gnu::cold]] absl::Status MakeError(
    absl::StatusCode code, std::initializer_list<std::string_view> pieces);
[[gnu::cold]] absl::Status Prefix(
    const absl::Status& status, std::initializer_list<std::string_view> pieces);

template <absl::StatusCode kCode>
struct ErrorFactory {
  template <typename... Pieces>
  absl::Status operator()(const Pieces&... pieces) const {
    return MakeError(kCode, {absl::AlphaNum(pieces).Piece()...});
  }
};

// Each joins its arguments as absl::StrCat does.
// NOLINTBEGIN(readability-identifier-naming): these are used as functions.
inline constexpr ErrorFactory<absl::StatusCode::kAlreadyExists> AlreadyExists;
inline constexpr ErrorFactory<absl::StatusCode::kDataLoss> DataLoss;
inline constexpr ErrorFactory<absl::StatusCode::kResourceExhausted> Exhausted;
inline constexpr ErrorFactory<absl::StatusCode::kInvalidArgument> Invalid;
inline constexpr ErrorFactory<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorFactory<absl::StatusCode::kOutOfRange> OutOfRange;
inline constexpr ErrorFactory<absl::StatusCode::kFailedPrecondition>
    Precondition;
inline constexpr ErrorFactory<absl::StatusCode::kUnimplemented> Unimplemented;
// NOLINTEND(readability-identifier-naming)

// Puts "CONTEXT: " before the message of an error. OK passes through.
template <typename... Pieces>
absl::Status Annotate(const absl::Status& status, const Pieces&... context) {
  if (status.ok()) return status;
  return Prefix(status, {absl::AlphaNum(context).Piece()...});
}

template <typename T, typename... Pieces>
absl::StatusOr<T> Annotate(absl::StatusOr<T> result, const Pieces&... context) {
  if (result.ok()) return result;
  return Annotate(result.status(), context...);
}

// "cannot ACTION PATH: REASON", with the code that suits `error_number`.
absl::Status ErrnoError(int error_number, std::string_view action,
                        std::string_view path);

// An argument that came from a file or message is damage, not a caller's slip.
absl::Status AsDataLoss(const absl::Status& status);

template <typename T>
absl::StatusOr<T> AsDataLoss(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return AsDataLoss(result.status());
}

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_ERRORS_H_
