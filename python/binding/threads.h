// Keeps Python's threads from breaking the rules of the C++ API, under which a
// change of structure needs sole access to a dict.
//
// Most calls hold the GIL, and so exclude each other. A long call releases it,
// and works on a snapshot, which has the same leaves and a structure of its
// own. That leaves what snapshots do share: HDF5 groups, the members of lazy
// dicts, and non-tensor values. A change to those first waits for the long
// calls to end.

#ifndef TDICT_PYTHON_BINDING_THREADS_H_
#define TDICT_PYTHON_BINDING_THREADS_H_

#include <pthread.h>

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "nanobind/nanobind.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::python {

// Whether work on `fraction` of the dict is long enough to release the GIL for:
// it reads a file by calls, or copies much. Taking the GIL back from a busy
// thread costs more than a small gather does.
bool IsLong(const TensorDict& dict, double fraction = 1);

// Whether copying so many bytes is long enough to release the GIL for.
constexpr bool IsLong(double bytes) { return bytes >= 256 << 10; }

// Whether the dict and all its children are ordinary dicts in memory.
bool IsInMemory(const TensorDict& dict);

// Whether it is all in memory, and has no non-tensor values.
bool IsPlain(const Entry& entry);

// `entry`, with a structure of its own that no other thread can change.
Entry Snapshot(const Entry& entry);
TensorDict Snapshot(const TensorDict& dict);

// Releases the GIL while it lives. The code in its scope may use snapshots.
class Released {
 public:
  // Whether the code in the scope reads a dict, or only waits.
  enum class Work : uint8_t { kReading, kWaiting };

  // The work of copying `entry` into a message. Its non-tensor values and HDF5
  // groups are shared with other threads, even in a snapshot.
  static Work WorkFor(const Entry& entry) {
    return IsPlain(entry) ? Work::kWaiting : Work::kReading;
  }

  explicit Released(Work work = Work::kReading);
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released();

  // Runs Python's signal handlers, if this is the main thread, it released the
  // GIL, and they have not run lately. Returns Cancelled if one raised. The
  // caller must then end the scope, and call RaiseIfInterrupted().
  absl::Status CheckSignals();

 private:
  const pthread_t owner_ = pthread_self();
  const int reads_;
  PyThreadState* state_ = nullptr;
  internal::Deadline next_check_;
};

// Raises what a signal handler raised in Released::CheckSignals().
void RaiseIfInterrupted();

// Calls `work` without the GIL.
template <typename Work>
auto WithoutGil(const Work& work) {
  const Released released;
  return work();
}

// Calls `wait`, which reads no dict, without the GIL.
template <typename Wait>
auto Waiting(const Wait& wait) {
  const Released released(Released::Work::kWaiting);
  return wait();
}

// Calls `work` with `dict`, or if `is_long` with a snapshot and without the
// GIL.
template <typename Work>
auto Run(const TensorDict& dict, bool is_long, const Work& work) {
  if (!is_long) return work(dict);
  const TensorDict snapshot = Snapshot(dict);
  return WithoutGil([&] { return work(snapshot); });
}

// Calls `attempt` with short timeouts until it returns anything but
// DeadlineExceeded, or `seconds` have passed. Ctrl-C is seen between attempts.
// `attempt` is called with the GIL, and releases it itself.
absl::Status WaitInSlices(
    std::optional<double> seconds,
    absl::FunctionRef<absl::Status(absl::Duration)> attempt);

// Something that reads dicts on a thread of its own.
class BackgroundReader {
 public:
  BackgroundReader();
  BackgroundReader(const BackgroundReader&) = delete;
  BackgroundReader& operator=(const BackgroundReader&) = delete;
  virtual ~BackgroundReader();

  // Stops that thread until the reader is next used.
  virtual void Pause() = 0;
};

// Returns once nothing reads any dict without the GIL. The caller may then
// change what snapshots share, for as long as it runs no Python code.
void AwaitSoleAccess();

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_THREADS_H_
