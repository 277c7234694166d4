// Counts allocations. Linking it replaces the program's operator new.
#ifndef TDICT_TESTING_ALLOCATIONS_H_
#define TDICT_TESTING_ALLOCATIONS_H_

#include <cstdint>

namespace tdict {

// How often the calling thread has called operator new.
int64_t AllocationCount();

}  // namespace tdict

#endif  // TDICT_TESTING_ALLOCATIONS_H_
