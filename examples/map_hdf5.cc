// Preprocesses an HDF5 file into a memmap directory, on worker processes. Each
// worker reads its own rows of the file and writes its own rows of the result,
// so no data passes through the main process.
//
//   tools/bazel run //examples:map_hdf5 -- INPUT.h5 OUTPUT_DIRECTORY
//
// The input has a uint8 dataset `image`. If there is no such file, one is made.
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/parallel/map.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/h5_wire.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_cast.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/tensordict.h"

namespace {

using tdict::DType;
using tdict::Tensor;
using tdict::TensorDict;

// Scales the bytes of each image to floats from 0 to 1.
absl::StatusOr<TensorDict> Normalize(const tdict::MapTask& task) {
  TDICT_ASSIGN_OR_RETURN(TensorDict rows,
                         tdict::Cast(task.input, DType::kFloat32));
  TDICT_ASSIGN_OR_RETURN(const auto pixels, rows.GetSpan<float>("image"));
  for (float& pixel : pixels) pixel /= 255;
  return rows;
}

absl::Status MakeInput(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const Tensor image,
                         Tensor::Full(DType::kUInt8, {4096, 28, 28}, 51));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data,
                         TensorDict::Create({4096}, {{"image", image}}));
  return tdict::SaveH5(data, path, {}, {.gzip_level = 1});
}

absl::Status Run(const std::filesystem::path& from,
                 const std::filesystem::path& to) {
  if (!std::filesystem::exists(from)) TDICT_RETURN_IF_ERROR(MakeInput(from));
  TDICT_ASSIGN_OR_RETURN(const TensorDict file, tdict::OpenH5(from));
  TDICT_ASSIGN_OR_RETURN(const TensorDict input, file.Select({"image"}));
  if (input.rank() == 0)
    return absl::InvalidArgumentError("the datasets share no first dimension");

  // Only its shapes and dtypes are used, so nothing is read or converted.
  TDICT_ASSIGN_OR_RETURN(const TensorDict floats,
                         tdict::LazyCast(input, DType::kFloat32));
  TDICT_ASSIGN_OR_RETURN(const TensorDict out,
                         tdict::CreateDirectory(to, {}, floats));

  TDICT_ASSIGN_OR_RETURN(tdict::WorkerPool pool, tdict::WorkerPool::Start());
  const auto report = [](int64_t done, int64_t total) {
    std::cout << done << " of " << total << " chunks\n";
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(pool.MapInto("normalize", input, out,
                                     {.chunk_size = 1024, .progress = report}));
  TDICT_RETURN_IF_ERROR(out.Flush());
  std::cout << out << '\n';
  return tdict::SealDirectory(to);
}

}  // namespace

int main(int argc, char** argv) {
  tdict::ServeIfWorker({{"normalize", Normalize}}, {tdict::H5WireCodec()});
  if (argc != 3) {
    std::cerr << "usage: map_hdf5 INPUT.h5 OUTPUT_DIRECTORY\n";
    return 2;
  }
  // `bazel run` starts a program in another directory than the user's.
  const char* started_in = std::getenv("BUILD_WORKING_DIRECTORY");
  const std::filesystem::path base = started_in != nullptr ? started_in : "";
  const absl::Status status = Run(base / argv[1], base / argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
