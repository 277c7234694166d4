#ifndef TDICT_TOOLS_CLI_OUTPUT_LISTING_H_
#define TDICT_TOOLS_CLI_OUTPUT_LISTING_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"

namespace tdict::cli {

// What `tdict inspect` is asked for, in either of its forms.
struct Listing {
  std::string_view format;
  bool checksums = false;
  // The levels of entries to list.
  int64_t depth = 0;
  // Told of each run of bytes that is read for a checksum.
  std::function<void(int64_t)> on_read;
  bool attributes = false;
  // Whether the tree shows siblings that are alike as one.
  bool fold = true;
  // Of a zip file whose members are deflated.
  std::optional<internal::Compressed> whole_file;
};

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_LISTING_H_
