// Consolidating, saving and opening a few large leaves, and many small ones.
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/torch_file.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

struct Format {
  std::string name;
  absl::Status (*save)(const TensorDict&, const fs::path&, const SaveOptions&);
  absl::StatusOr<TensorDict> (*open)(const fs::path&, const OpenOptions&);
};

using Source = absl::StatusOr<TensorDict> (*)();

absl::StatusOr<TensorDict> Large() {
  return RandomLeaves(8, int64_t{128} << 20);
}
absl::StatusOr<TensorDict> Many() { return RandomLeaves(2000, 4096); }

absl::StatusOr<Workload> ConsolidateLarge() {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, Large());
  const auto result = std::make_shared<TensorDict>();
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(*result, Consolidate(dict));
            return absl::OkStatus();
          },
      .check = [=] { return CheckIdentical(*result, dict); },
      .reset = [=] { *result = TensorDict(); },
  };
}

absl::StatusOr<Workload> Save(Source source, const Format& format,
                              const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, source());
  const fs::path path = ScratchDirectory() / "saved";
  return Workload{
      .run = [=] { return format.save(dict, path, options); },
      .check = [=] { return CheckIdentical(format.open(path, {}), dict); },
      .reset = [=] { fs::remove_all(path); },
  };
}

absl::StatusOr<Workload> OpenMany(const Format& format) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, Many());
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict.Keys());
  const fs::path path = ScratchDirectory() / format.name;
  TDICT_RETURN_IF_ERROR(format.save(dict, path, {}));
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(const TensorDict opened,
                                   format.open(path, {}));
            for (const Key& key : keys)
              TDICT_RETURN_IF_ERROR(opened.GetTensor(key).status());
            return absl::OkStatus();
          },
      .check = [=] { return CheckIdentical(format.open(path, {}), dict); },
  };
}

// In a comparison, torch.save has written the file.
absl::StatusOr<Workload> OpenTorch() {
  const fs::path path = DatasetPath("many.pt");
  const fs::path copy = DatasetPath("many_as_directory");
  if (!fs::exists(path)) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict many, Many());
    TDICT_RETURN_IF_ERROR(SaveTorchFile(many, path));
    TDICT_RETURN_IF_ERROR(SaveDirectory(many, copy));
  }
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, OpenDirectory(copy));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict.Keys());
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(const Entry opened, OpenTorchFile(path));
            for (const Key& key : keys)
              TDICT_RETURN_IF_ERROR(
                  opened.As<TensorDict>()->GetTensor(key).status());
            return absl::OkStatus();
          },
      .check =
          [=] {
            TDICT_ASSIGN_OR_RETURN(const Entry opened, OpenTorchFile(path));
            return CheckIdentical(*opened.As<TensorDict>(), dict);
          },
  };
}

void RegisterSaves(const std::string& id, Source source, const Format& format) {
  // The peers neither sync nor checksum.
  Register(id, [=] {
    return Save(source, format, {.sync = false, .checksums = false});
  });
  Register(id + "_defaults", [=] { return Save(source, format, {}); });
}

void RegisterAll() {
  Register("consolidate_large", ConsolidateLarge);
  for (const Format& format :
       {Format{"directory", SaveDirectory, OpenDirectory},
        Format{"file", SaveConsolidated, OpenConsolidated}}) {
    RegisterSaves("save_large_" + format.name, Large, format);
    RegisterSaves("save_many_" + format.name, Many, format);
    Register("open_many_" + format.name, [=] { return OpenMany(format); });
  }
  Register("open_torch_file", OpenTorch);
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
