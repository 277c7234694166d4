// Early returns for absl::Status and absl::StatusOr.

#ifndef TDICT_BASE_INTERNAL_STATUS_MACROS_H_
#define TDICT_BASE_INTERNAL_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "tdict/base/internal/cxx20.h"

// Evaluates an absl::Status, and returns it from the enclosing function unless
// it is OK.
#define TDICT_RETURN_IF_ERROR(...)                                       \
  TDICT_INTERNAL_RETURN(TDICT_INTERNAL_JOIN(tdict_status_, __COUNTER__), \
                        __VA_ARGS__)

// Evaluates an absl::StatusOr. On an error, returns its status from the
// enclosing function. Otherwise moves its value to `lhs`, which may be a
// declaration. Expands to several statements, so it needs braces under an `if`
// or a loop.
#define TDICT_ASSIGN_OR_RETURN(lhs, ...)                                      \
  TDICT_INTERNAL_ASSIGN(TDICT_INTERNAL_JOIN(tdict_result_, __COUNTER__), lhs, \
                        __VA_ARGS__)

#define TDICT_INTERNAL_JOIN_TOKENS(a, b) a##b
#define TDICT_INTERNAL_JOIN(a, b) TDICT_INTERNAL_JOIN_TOKENS(a, b)
#define TDICT_INTERNAL_RETURN(status, ...)                                  \
  do {                                                                      \
    if (::absl::Status status = (__VA_ARGS__); !status.ok()) [[unlikely]] { \
      return status;                                                        \
    }                                                                       \
  } while (false)
#define TDICT_INTERNAL_ASSIGN(result, lhs, ...) \
  auto result = (__VA_ARGS__);                  \
  if (!result.ok()) [[unlikely]] {              \
    return std::move(result).status();          \
  }                                             \
  lhs = *std::move(result)

#endif  // TDICT_BASE_INTERNAL_STATUS_MACROS_H_
