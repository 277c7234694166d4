// What an HDF5 dict can tell about how its entries are stored.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_INSPECTION_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_INSPECTION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// An entry of an HDF5 dict, found at the least cost.
struct H5Entry {
  // Of a child: the child with no batch dimensions. Unlike with Get(), its
  // entries have not been opened, and its parent does not keep it open.
  std::optional<TensorDict> child;
  // Of a dense leaf that lies in one piece in a file that this process only
  // reads: its bytes, as a view of the mapped file. They may be unaligned.
  std::optional<Tensor> bytes;
};

// `dict` is an HDF5 dict, and not a view.
absl::StatusOr<H5Entry> FindH5Entry(const TensorDict& dict,
                                    std::string_view name);

// How a leaf is compressed.
struct Compressed {
  // The names of its filters, such as "shuffle, gzip".
  std::string filters;
  int64_t stored_bytes = 0;
};

// Absent unless `dict` is an HDF5 dict, and its leaf `name` has filters.
std::optional<Compressed> FindH5Compression(const TensorDict& dict,
                                            std::string_view name);

}  // namespace tdict::internal

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_H5_INSPECTION_H_
