// Sampling from HDF5 files, contiguous and compressed.
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/sampling.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Workload> SampleH5(Observations observations, bool gzip) {
  TDICT_ASSIGN_OR_RETURN(const fs::path directory, Transitions(observations));
  const fs::path path = directory.string() + (gzip ? "_gzip.h5" : ".h5");
  if (!fs::exists(path)) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict source, OpenDirectory(directory));
    const H5DatasetOptions compressed = {
        .gzip_level = 1,
        .chunk_rows = observations == Observations::kPixels ? 0 : 1024};
    TDICT_RETURN_IF_ERROR(
        SaveH5(source, path, {}, gzip ? compressed : H5DatasetOptions()));
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenH5(path));
  if (!gzip) TDICT_RETURN_IF_ERROR(TouchAllRows(data));
  return Sampling(data, directory);
}

void RegisterAll() {
  for (const bool gzip : {false, true}) {
    const std::string suffix = gzip ? "_gzip" : "";
    Register("h5_vector" + suffix,
             [=] { return SampleH5(Observations::kVector, gzip); });
    Register("h5_pixels" + suffix,
             [=] { return SampleH5(Observations::kPixels, gzip); });
  }
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
