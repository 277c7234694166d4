#ifndef TDICT_TOOLS_CLI_OUTPUT_LISTING_H_
#define TDICT_TOOLS_CLI_OUTPUT_LISTING_H_

#include <cstdint>
#include <functional>
#include <string_view>

namespace tdict::cli {

// What `tdict inspect` is asked for, in either of its forms.
struct Listing {
  std::string_view format;
  bool checksums = false;
  // The levels of entries to list.
  int64_t depth = 0;
  // Told of each run of bytes that is read for a checksum.
  std::function<void(int64_t)> on_read;
};

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_LISTING_H_
