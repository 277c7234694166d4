#ifndef TDICT_TENSOR_INTERNAL_BACKING_H_
#define TDICT_TENSOR_INTERNAL_BACKING_H_

#include <cstddef>
#include <cstdint>

#include "tdict/base/internal/files/file_id.h"
#include "tdict/tensor/internal/prefetch.h"

namespace tdict::internal {

// Owns the bytes of a Storage. The destructor of a subclass releases them.
struct Backing {
  enum class Kind : uint8_t {
    kHeap,
    kBorrowed,
    // The next two are made in //memmap.
    kPrivateMapping,
    kSharedMapping,
  };

  explicit Backing(Kind how) : kind(how) {}
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  std::byte* data = nullptr;
  int64_t size = 0;
  Kind kind;
  bool read_only = false;
  // Of a mapping. Two mappings of one file overlap, though their addresses do
  // not.
  FileId file;
  // Whether this maps a file, whose pages may have to be read from a disk.
  bool on_disk = false;
  // For gathers from a tensor by itself. A dict has its own.
  Prefetcher prefetcher;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSOR_INTERNAL_BACKING_H_
