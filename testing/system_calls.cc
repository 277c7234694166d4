#include "tdict/testing/system_calls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"

namespace tdict {
namespace {

volatile std::sig_atomic_t count = 0;

// A sanitizer's _exit() would make calls of its own.
[[noreturn]] void Exit(int code) {
  syscall(SYS_exit_group, code);
  std::abort();
}

void Count(int /*signal*/) {
  count = count + 1;
  if (count == 100) Exit(count);
}

}  // namespace

void ExitWithSystemCallCount(absl::FunctionRef<void()> work) {
  std::fflush(nullptr);
  if (::testing::Test::HasFailure()) Exit(101);
  std::array<sock_filter, 5> filter = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{.len = filter.size(), .filter = filter.data()};
  std::signal(SIGSYS, Count);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    std::perror("seccomp");
    std::abort();
  }
  work();
  Exit(count);
}

}  // namespace tdict
