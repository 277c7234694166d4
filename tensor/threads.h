// Large copies, gathers and saves share one pool of threads. The pool starts on
// first use, and a forked child starts its own.

#ifndef TDICT_TENSOR_THREADS_H_
#define TDICT_TENSOR_THREADS_H_

namespace tdict {

// The most threads that one operation uses, including the calling thread. The
// default is $TDICT_MAX_THREADS if that is set. Otherwise it is the number of
// CPUs that the process may use, within its cgroup's quota, and at most 16.
int MaxThreads();

// Sets MaxThreads() for the whole process. With 1 or less, all work stays on
// the calling thread. Thread-safe.
void SetMaxThreads(int count);

}  // namespace tdict

#endif  // TDICT_TENSOR_THREADS_H_
