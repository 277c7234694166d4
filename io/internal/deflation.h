#ifndef TDICT_IO_INTERNAL_DEFLATION_H_
#define TDICT_IO_INTERNAL_DEFLATION_H_

#include <filesystem>
#include <optional>

#include "tdict/io/internal/formats.h"
#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"

namespace tdict::internal {

// How the file at `path`, which is in `format`, is compressed as a whole.
// Absent unless it is a zip file with a deflated member.
std::optional<Compressed> FindDeflation(const std::filesystem::path& path,
                                        Format format);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_DEFLATION_H_
