#ifndef TDICT_BASE_INTERNAL_FILES_FILE_ID_H_
#define TDICT_BASE_INTERNAL_FILES_FILE_ID_H_

#include <compare>
#include <cstdint>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Names a file for as long as it is open or mapped.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  friend auto operator<=>(const FileId&, const FileId&) = default;
};

}  // namespace tdict::internal

#endif  // TDICT_BASE_INTERNAL_FILES_FILE_ID_H_
