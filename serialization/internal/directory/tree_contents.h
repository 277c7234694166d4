// Which of the files in a directory belong to the dict that is saved there.

#ifndef TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CONTENTS_H_
#define TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CONTENTS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/file.h"

namespace tdict::internal {

// What TorchRL puts beside the meta.json of a replay storage.
inline constexpr const char* kTorchRlMetadata = "storage_metadata.json";
// What it puts around that, in a checkpoint of a whole replay buffer.
inline constexpr const char* kTorchRlBufferMetadata = "buffer_metadata.json";
inline constexpr const char* kTorchRlStorageFolder = "storage";
inline constexpr const char* kTorchRlWriterMetadata = "writer/metadata.json";

// The control data of our replay buffer.
inline constexpr const char* kReplayControlFile = ".tdict-replay";

// Refuses a directory that holds any file which its metadata does not list.
// First waits for the changes within it that are under way.
absl::Status CheckHoldsOnlyADict(const std::string& path);

// Records that `names` are about to move from `from` to the dict's folder `to`,
// where they count only once its meta.json lists them. If that never happens,
// the record tells them from a user's files.
absl::Status RecordAdditions(const std::string& from,
                             absl::Span<const std::string> names,
                             const File& to);

// Removes what was recorded and is still not listed, and then the record.
absl::Status SettleAdditions(const File& folder);

// What a folder without a meta.json holds, in a few words for a message.
std::string DescribeContents(const File& folder);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_DIRECTORY_TREE_CONTENTS_H_
