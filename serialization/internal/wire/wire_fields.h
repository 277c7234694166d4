// Messages that both the wire and its codecs use.

#ifndef TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FIELDS_H_
#define TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FIELDS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "google/protobuf/arena.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Its first block holds the header of a dict of about a hundred leaves.
inline google::protobuf::ArenaOptions HeaderArena() {
  google::protobuf::ArenaOptions options;
  options.start_block_size = size_t{32} << 10;
  return options;
}

using DimNameMessages = google::protobuf::RepeatedPtrField<wire::DimName>;

void EncodeNames(const DimNames& names, DimNameMessages& out);
DimNames DecodeNames(const DimNameMessages& messages);

void EncodeFile(const std::string& path, FileId id, int64_t birth_time,
                wire::File& out);

// Refuses a path that is relative, or that a system call would cut short.
absl::Status CheckPath(const wire::File& sent);

// Refuses a file at that path that is not the one which the sender has.
absl::Status CheckSameFile(const wire::File& sent, const FileInfo& found);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_WIRE_WIRE_FIELDS_H_
