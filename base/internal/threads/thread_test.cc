#include "tdict/base/internal/threads/thread.h"

#include <pthread.h>

#include <csignal>
#include <cstddef>
#include <future>
#include <memory>

#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict::internal {
namespace {

bool IsBlocked(int signal) {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  return sigismember(&blocked, signal) == 1;
}

TEST(ThreadTest, BlocksTheHostsSignalsButNotItsOwnFaults) {
  const bool was_blocked = IsBlocked(SIGINT);
  bool ran = false;
  {
    Thread thread;
    ASSERT_OK(thread.Start([&] {
      EXPECT_TRUE(IsBlocked(SIGINT));
      EXPECT_FALSE(IsBlocked(SIGBUS));
      ran = true;
    }));
    EXPECT_EQ(IsBlocked(SIGINT), was_blocked);
  }
  EXPECT_TRUE(ran);
}

TEST(ThreadTest, AFailureToStartIsAnErrorThatLeavesNothingToJoin) {
  EXPECT_EQ(RunInChild([] {
              // No thread can have a stack of this size.
              pthread_attr_t attributes;
              pthread_attr_init(&attributes);
              pthread_attr_setstacksize(&attributes, size_t{1} << 60);
              ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
              Thread thread;
              EXPECT_ERROR(kResourceExhausted, "thread", thread.Start([] {}));
              EXPECT_FALSE(thread.joinable());
              EXPECT_ERROR(kResourceExhausted, "thread",
                           Thread::StartDetached([] {}));
            }),
            0);
}

TEST(ThreadTest, ADetachedThreadOutlivesTheCallThatStartedIt) {
  std::promise<void> returned;
  const auto ended = std::make_shared<std::promise<void>>();
  const std::future<void> end = ended->get_future();
  ASSERT_OK(Thread::StartDetached([go = returned.get_future().share(), ended] {
    go.wait();
    ended->set_value();
  }));
  returned.set_value();
  end.wait();
}

}  // namespace
}  // namespace tdict::internal
