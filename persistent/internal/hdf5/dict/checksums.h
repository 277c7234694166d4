// The CRC-32C of each leaf, which is an attribute of its dataset or group, and
// that of the metadata of each of our groups.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_CHECKSUMS_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_CHECKSUMS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/serialization/verification.h"

namespace tdict::internal::h5 {

// Continues `crc` over the elements of `tensor`, in row-major order.
absl::Status ExtendChecksum(const Tensor& tensor, uint32_t& crc);

// Of a nested or non-tensor leaf.
absl::StatusOr<uint32_t> ChecksumOf(const Entry& entry);

// The checksum of a group's metadata is the sum of those of the group and of
// its members that tdict wrote. `name` is empty for the group itself. Needs the
// library lock.
absl::StatusOr<uint32_t> MetadataChecksum(std::string_view name, hid_t object);

// For a leaf that is about to change.
absl::Status DropChecksum(const Group& group, std::string_view name,
                          const Leaf& leaf);

absl::StatusOr<Verification> VerifyGroup(Group& group);
absl::Status SealGroup(Group& group);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_CHECKSUMS_H_
