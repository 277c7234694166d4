#include "tdict/python/binding/threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/python/binding/errors.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::python {
namespace {

using internal::MemoryBackend;

constexpr absl::Duration kSlice = absl::Milliseconds(50);

// The calls that read a dict without the GIL. The GIL guards both counts.
int released_calls = 0;
thread_local int own_released_calls = 0;

absl::flat_hash_set<BackgroundReader*>& Readers() {
  static absl::NoDestructor<absl::flat_hash_set<BackgroundReader*>> readers;
  return *readers;
}

// Infinity for what is not simply in memory.
double BytesOf(const Entry& entry) {
  if (const auto* tensor = entry.As<Tensor>())
    return static_cast<double>(tensor->nbytes());
  if (const auto* nested = entry.As<NestedTensor>())
    return static_cast<double>(nested->values().nbytes());
  if (entry.kind() != EntryKind::kDict) return 0;
  const MemoryBackend* memory = MemoryBackend::Of(*entry.As<TensorDict>());
  if (memory == nullptr) return std::numeric_limits<double>::infinity();
  double bytes = 0;
  for (size_t i = 0; i < memory->size(); ++i)
    bytes += BytesOf(memory->entry(i));
  return bytes;
}

// While Python exits, it ends a daemon thread that asks for the GIL by
// unwinding its stack. Our callers' destructors would then touch Python objects
// without the GIL, so the thread sleeps until the process ends, as in
// Python 3.14.
void TakeGil(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

}  // namespace

bool IsLong(const TensorDict& dict, double fraction) {
  return IsLong(BytesOf(dict) * fraction);
}

bool IsInMemory(const TensorDict& dict) { return !std::isinf(BytesOf(dict)); }

bool IsPlain(const Entry& entry) {
  if (entry.kind() != EntryKind::kDict)
    return entry.kind() != EntryKind::kNonTensor;
  const MemoryBackend* memory = MemoryBackend::Of(*entry.As<TensorDict>());
  for (size_t i = 0; memory != nullptr && i < memory->size(); ++i) {
    if (!IsPlain(memory->entry(i))) return false;
  }
  return memory != nullptr;
}

Entry Snapshot(const Entry& entry) {
  const auto* dict = entry.As<TensorDict>();
  return dict != nullptr ? Snapshot(*dict) : entry;
}

TensorDict Snapshot(const TensorDict& dict) {
  // Every change to one of these awaits sole access.
  if (dict.backend().capabilities().in_one_file) return dict;
  // This drops any lock, so what Python saves or sends can be changed.
  return Unwrap(dict.ShallowCopy());
}

Released::Released(Work work)
    : reads_(work == Work::kReading ? 1 : 0), next_check_(kSlice) {
  // The calls of other threads do not go on in a forked child.
  [[maybe_unused]] static const int registered = pthread_atfork(
      nullptr, nullptr, [] { released_calls = own_released_calls; });
  released_calls += reads_;
  own_released_calls += reads_;
  state_ = PyEval_SaveThread();
}

Released::~Released() {
  TakeGil(state_);
  released_calls -= reads_;
  own_released_calls -= reads_;
}

absl::Status Released::CheckSignals() {
  if (pthread_equal(owner_, pthread_self()) == 0 || gettid() != getpid() ||
      next_check_.left() > absl::ZeroDuration())
    return absl::OkStatus();
  TakeGil(state_);
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  state_ = PyEval_SaveThread();
  if (raised) return absl::CancelledError("interrupted");
  next_check_ = internal::Deadline(kSlice);
  return absl::OkStatus();
}

void RaiseIfInterrupted() {
  if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

absl::Status WaitInSlices(
    std::optional<double> seconds,
    absl::FunctionRef<absl::Status(absl::Duration)> attempt) {
  if (seconds && std::isnan(*seconds))
    Raise(PyExc_ValueError, "the timeout is NaN");
  const internal::Deadline deadline(seconds ? absl::Seconds(*seconds)
                                            : absl::InfiniteDuration());
  while (true) {
    absl::Status status = attempt(std::min(deadline.left(), kSlice));
    if (!absl::IsDeadlineExceeded(status)) return status;
    RaiseIfInterrupted();
    if (deadline.left() == absl::ZeroDuration())
      return absl::DeadlineExceededError(
          absl::StrCat("timed out after ", seconds.value_or(0), " s"));
  }
}

BackgroundReader::BackgroundReader() { Readers().insert(this); }
BackgroundReader::~BackgroundReader() { Readers().erase(this); }

void AwaitSoleAccess() {
  if (own_released_calls > 0)
    Raise(
        PyExc_RuntimeError,
        "a signal handler cannot make this change while its thread is saving");
  while (released_calls > 0) {
    Waiting([] { absl::SleepFor(absl::Microseconds(100)); });
    RaiseIfInterrupted();
  }
  for (BackgroundReader* reader : Readers()) reader->Pause();
}

}  // namespace tdict::python
