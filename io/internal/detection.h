// Recognizes formats by their content. The table in formats.cc gives the order
// in which they are asked.

#ifndef TDICT_IO_INTERNAL_DETECTION_H_
#define TDICT_IO_INTERNAL_DETECTION_H_

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/storage.h"

namespace tdict::internal {

// What is at a path whose format is not known yet.
struct Candidate {
  // Maps the file at `path`, unless a directory is there. Refuses a file that
  // is empty, or is known to be something else than data.
  static absl::StatusOr<Candidate> At(const std::filesystem::path& path);

  // The error for a candidate that no format recognizes.
  absl::Status Unrecognized() const;

  std::string path;  // Absolute.
  bool is_directory = false;
  Storage content;
};

absl::StatusOr<bool> DetectDirectory(const Candidate& candidate);
absl::StatusOr<bool> DetectConsolidated(const Candidate& candidate);
absl::StatusOr<bool> DetectNpy(const Candidate& candidate);
absl::StatusOr<bool> DetectZarr(const Candidate& candidate);
absl::StatusOr<bool> DetectTorch(const Candidate& candidate);
absl::StatusOr<bool> DetectArchive(const Candidate& candidate);
// Returns an error for a zip file that has no array, so it comes after the
// other formats that are zip files.
absl::StatusOr<bool> DetectNpz(const Candidate& candidate);
absl::StatusOr<bool> DetectSafetensors(const Candidate& candidate);
absl::StatusOr<bool> DetectHdf5(const Candidate& candidate);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_DETECTION_H_
