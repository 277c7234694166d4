#ifndef TDICT_MEMMAP_MAP_OPTIONS_H_
#define TDICT_MEMMAP_MAP_OPTIONS_H_

#include <cstdint>

#include "tdict/tensor/storage.h"

namespace tdict {

// How the bytes of a file get into memory.
enum class Loading : uint8_t {
  // Map the file, so that pages are read when they are first touched. Falls
  // back to kRead if the file system cannot map it and the access is not
  // kReadWrite.
  kMap,
  // Read the file into the heap on opening. This is safe against a later
  // truncation of the file, and faster where mappings are slow. It cannot be
  // combined with Access::kReadWrite.
  kRead,
};

// How MapTensor() and MapStorage() open existing bytes.
struct MapOptions {
  Access access = Access::kReadOnly;
  Loading loading = Loading::kMap;
};

// What to do when the path to create already exists.
enum class IfExists : uint8_t {
  // Return an error, and leave the existing data alone.
  kFail,
  // Atomically put a new file in its place. Existing mappings keep the old
  // data.
  kReplace,
};

}  // namespace tdict

#endif  // TDICT_MEMMAP_MAP_OPTIONS_H_
