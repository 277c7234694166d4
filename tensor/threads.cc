#include "tdict/tensor/threads.h"

#include "tdict/base/internal/threads/thread_pool.h"

namespace tdict {

int MaxThreads() { return internal::ThreadLimit(); }

void SetMaxThreads(int count) { internal::SetThreadLimit(count); }

}  // namespace tdict
