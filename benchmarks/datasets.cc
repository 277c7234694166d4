#include "tdict/benchmarks/datasets.h"

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() {
    std::string name =
        (fs::temp_directory_path() / "tdict-benchmark-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) {
      std::perror(name.c_str());
      std::exit(1);
    }
    path = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

// Integers below 2^`bits`.
template <typename T>
absl::StatusOr<Tensor> Random(const Shape& shape, int bits,
                              std::mt19937_64& random) {
  TDICT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(DTypeOf<T>(), shape));
  TDICT_ASSIGN_OR_RETURN(const absl::Span<T> elements, tensor.AsSpan<T>());
  uint64_t pool = 0;
  int left = 0;
  for (T& element : elements) {
    if (left < bits) {
      pool = random();
      left = 64;
    }
    element = static_cast<T>(pool & ((1U << bits) - 1));
    pool >>= bits;
    left -= bits;
  }
  return tensor;
}

std::vector<Key> TransitionKeys() {
  return {"obs", {"next", "obs"}, "action", "reward", "done"};
}

absl::StatusOr<TensorDict> MakeTransitions(Observations observations) {
  const bool pixels = observations == Observations::kPixels;
  const int64_t rows = pixels ? 20'000 : 1'000'000;
  std::mt19937_64 random(rows);
  const auto observe = [&] {
    return pixels ? Random<uint8_t>({rows, 4, 84, 84}, 2, random)
                  : Random<float>({rows, 17}, 2, random);
  };
  const std::vector<absl::StatusOr<Tensor>> leaves = {
      observe(), observe(), Random<float>({rows, 6}, 16, random),
      Random<float>({rows}, 16, random), Random<bool>({rows}, 1, random)};
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, TensorDict::Create({rows}));
  for (size_t i = 0; i < leaves.size(); ++i) {
    TDICT_RETURN_IF_ERROR(leaves[i].status());
    TDICT_RETURN_IF_ERROR(dict.Set(TransitionKeys()[i], *leaves[i]));
  }
  return dict;
}

}  // namespace

const fs::path& ScratchDirectory() {
  static const Scratch scratch;
  return scratch.path;
}

fs::path DatasetPath(std::string_view name) {
  const char* given = std::getenv("TDICT_BENCHMARK_DATA");
  return (given != nullptr ? fs::path(given) : ScratchDirectory()) / name;
}

absl::StatusOr<TensorDict> RandomLeaves(int count, int64_t bytes_each) {
  std::mt19937_64 random(count);
  TensorDict dict;
  for (int i = 0; i < count; ++i) {
    TDICT_ASSIGN_OR_RETURN(Tensor leaf,
                           Random<float>({bytes_each / 4}, 16, random));
    TDICT_RETURN_IF_ERROR(dict.Set(absl::StrCat("leaf", i), std::move(leaf)));
  }
  return dict;
}

absl::StatusOr<fs::path> Transitions(Observations observations) {
  fs::path path =
      DatasetPath(observations == Observations::kPixels ? "pixels" : "vector");
  if (fs::exists(path)) return path;
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, MakeTransitions(observations));
  TDICT_RETURN_IF_ERROR(SaveDirectory(dict, path));
  return path;
}

absl::Status CheckRows(const TensorDict& found, const fs::path& directory,
                       absl::Span<const int64_t> rows) {
  for (const Key& key : TransitionKeys()) {
    TDICT_ASSIGN_OR_RETURN(Tensor leaf, found.GetTensor(key));
    TDICT_ASSIGN_OR_RETURN(leaf, leaf.Contiguous());
    const int64_t width = leaf.nbytes() / std::ssize(rows);
    std::ifstream file(
        directory / (absl::StrJoin(key.names(), "/") + ".memmap"),
        std::ios::binary);
    std::string expected(width, '\0');
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (width == 0 ||
          !file.seekg(rows[i] * width).read(expected.data(), width) ||
          std::memcmp(expected.data(), leaf.data() + i * width, width) != 0) {
        return absl::InternalError(
            absl::StrCat("row ", rows[i], " of ", key, " is wrong"));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckIdentical(const absl::StatusOr<TensorDict>& found,
                            const TensorDict& expected) {
  TDICT_RETURN_IF_ERROR(found.status());
  TDICT_ASSIGN_OR_RETURN(const bool same, Identical(*found, expected));
  return same ? absl::OkStatus()
              : absl::InternalError("the result differs from its source");
}

}  // namespace tdict::benchmarks
