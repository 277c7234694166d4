// Early returns for absl::Status and absl::StatusOr:
//
//   // Returns from the enclosing function unless the status is OK.
//   TDICT_RETURN_IF_ERROR(dict.Flush());
//
//   // Declares or assigns `obs`, or returns the error. Expands to several
//   // statements, so it needs braces as the body of an `if` or a loop.
//   TDICT_ASSIGN_OR_RETURN(Tensor obs, dict.GetTensor("obs"));

#ifndef TDICT_TENSOR_STATUS_MACROS_H_
#define TDICT_TENSOR_STATUS_MACROS_H_

#include "tdict/base/internal/status_macros.h"  // IWYU pragma: export

#endif  // TDICT_TENSOR_STATUS_MACROS_H_
