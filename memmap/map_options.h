#ifndef TDICT_MEMMAP_MAP_OPTIONS_H_
#define TDICT_MEMMAP_MAP_OPTIONS_H_

#include <cstdint>

#include "tdict/tensor/storage.h"

namespace tdict {

// How the bytes of a file get into memory.
enum class Loading : uint8_t {
  // Mapped, and read as they are touched. If the file system refuses to map,
  // and the access is not read-write, as kRead.
  kMap,
  // Read into the heap on opening. Immune to a later truncation of the file,
  // and faster where mappings are slow. Cannot be read-write.
  kRead,
};

struct MapOptions {
  Access access = Access::kReadOnly;
  Loading loading = Loading::kMap;
};

enum class IfExists : uint8_t {
  kFail,
  // A new file takes the name, atomically. Who has the old one mapped keeps it.
  kReplace,
};

}  // namespace tdict

#endif  // TDICT_MEMMAP_MAP_OPTIONS_H_
