// Large copies, gathers and saves share one pool of threads. It starts on first
// use, and starts afresh in a forked child.

#ifndef TDICT_TENSOR_THREADS_H_
#define TDICT_TENSOR_THREADS_H_

namespace tdict {

// The most threads that one operation uses, the caller's included. The default
// is $TDICT_MAX_THREADS, or else the CPUs that the process may use within the
// quota of its cgroup, up to 16.
int MaxThreads();

// With 1 or less, all work stays on the caller's thread. Thread-safe.
void SetMaxThreads(int count);

}  // namespace tdict

#endif  // TDICT_TENSOR_THREADS_H_
