// Counts system calls.

#ifndef TDICT_TESTING_SYSTEM_CALLS_H_
#define TDICT_TESTING_SYSTEM_CALLS_H_

#include "absl/functional/function_ref.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict {

// For the end of a Child. Runs `work`, in which every system call of this
// thread is counted and then fails, and exits with the count. Exits at once
// with 100 when it reaches that, and with 101 if the test has failed before.
[[noreturn]] void ExitWithSystemCallCount(absl::FunctionRef<void()> work);

}  // namespace tdict

#endif  // TDICT_TESTING_SYSTEM_CALLS_H_
