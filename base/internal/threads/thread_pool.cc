#include "tdict/base/internal/threads/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "tdict/base/internal/threads/cgroup.h"
#include "tdict/base/internal/threads/thread.h"

namespace tdict::internal {
namespace {

int DefaultLimit() {
  int limit = 0;
  const char* text = std::getenv("TDICT_MAX_THREADS");
  if (text != nullptr && absl::SimpleAtoi(text, &limit))
    return std::max(limit, 1);
  // Memory bandwidth runs out long before the cores of a large machine do.
  constexpr int kMostByDefault = 16;
  cpu_set_t cpus;
  const bool known = sched_getaffinity(0, sizeof(cpus), &cpus) == 0;
  return CgroupCpuLimit(known ? std::clamp(CPU_COUNT(&cpus), 1, kMostByDefault)
                              : kMostByDefault);
}

class Pool {
 public:
  // Returns false, having run nothing, if the pool is in use.
  bool TryRun(int64_t count, int helpers,
              absl::FunctionRef<void(int64_t)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    Job job{.task = task, .count = count};
    {
      const std::lock_guard lock(mutex_);
      while (threads_ < helpers && StartThread()) ++threads_;
      job_ = &job;
      seats_ = helpers;
    }
    for (int i = 0; i < helpers; ++i) wake_.notify_one();
    job.Drain();
    {
      std::unique_lock lock(mutex_);
      seats_ = 0;
      job_ = nullptr;
      if (working_ > 0) AwaitHelpers(lock);
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  struct Job {
    absl::FunctionRef<void(int64_t)> task;
    int64_t count;
    std::atomic<int64_t> next = 0;

    void Drain() {
      for (int64_t i = next++; i < count; i = next++) task(i);
    }
  };

  void AwaitHelpers(std::unique_lock<std::mutex>& lock) {
    // The last task usually ends sooner than a sleep and a wake-up would.
    constexpr int kYields = 200;
    lock.unlock();
    for (int i = 0; i < kYields && working_ > 0; ++i) std::this_thread::yield();
    lock.lock();
    done_.wait(lock, [&] { return working_ == 0; });
  }

  bool StartThread() {
    return Thread::StartDetached([this] { Serve(); }).ok();
  }

  [[noreturn]] void Serve() {
    pthread_setname_np(pthread_self(), "tdict");
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return seats_ > 0; });
      --seats_;
      ++working_;
      Job* job = job_;
      lock.unlock();
      job->Drain();
      lock.lock();
      if (--working_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> busy_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable done_;
  Job* job_ = nullptr;
  int threads_ = 0;
  int seats_ = 0;  // Helpers that may still join the job.
  std::atomic<int> working_ = 0;
};

Pool& ThePool() {
  // Never destroyed, since its threads run until the process ends.
  static Pool* const pool = [] {
    // A forked child has none of the threads, and perhaps a held mutex.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(pool); });
    return new Pool;
  }();
  return *pool;
}

// Made before main, so that no fork can find it half made.
[[maybe_unused]] const Pool& early_pool = ThePool();

std::atomic<int> thread_limit = 0;

}  // namespace

int ThreadLimit() {
  int limit = thread_limit.load(std::memory_order_relaxed);
  if (limit == 0) {
    limit = DefaultLimit();
    thread_limit.store(limit, std::memory_order_relaxed);
  }
  return limit;
}

void SetThreadLimit(int limit) {
  thread_limit.store(std::max(limit, 1), std::memory_order_relaxed);
}

void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  const int helpers =
      static_cast<int>(std::min<int64_t>(ThreadLimit(), count)) - 1;
  if (helpers > 0 && ThePool().TryRun(count, helpers, task)) return;
  for (int64_t i = 0; i < count; ++i) task(i);
}

absl::Status ParallelTry(int64_t count,
                         absl::FunctionRef<absl::Status(int64_t)> task) {
  std::mutex mutex;
  std::atomic<int64_t> lowest_failed = count;
  absl::Status error;
  ParallelFor(count, [&](int64_t i) {
    if (i > lowest_failed) return;
    absl::Status status = task(i);
    if (status.ok()) return;
    const std::lock_guard lock(mutex);
    if (i < lowest_failed) {
      lowest_failed = i;
      error = std::move(status);
    }
  });
  return error;
}

void ParallelRanges(int64_t count, int64_t bytes,
                    absl::FunctionRef<void(int64_t, int64_t)> task) {
  if (bytes < kParallelBytes || count < 2 || ThreadLimit() == 1) {
    task(0, count);
    return;
  }
  // Many tasks let a late thread take a fair share. Few enough keep the
  // threads on different huge pages of a large destination.
  const int64_t tasks = std::min(
      {count, bytes / (kParallelBytes / 4), int64_t{16} * ThreadLimit()});
  const int64_t each = count / tasks;
  const int64_t extra = count % tasks;
  const auto start = [&](int64_t i) { return i * each + std::min(i, extra); };
  ParallelFor(tasks, [&](int64_t i) { task(start(i), start(i + 1)); });
}

}  // namespace tdict::internal
