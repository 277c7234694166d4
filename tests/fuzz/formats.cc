#include "tdict/tests/fuzz/formats.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/zarr.h"
#include "tdict/serialization/archive.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/numpy.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/serialization/torch_file.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostTouched = 1 << 16;

// Read into the heap, where the sanitizer sees every access past the end.
const OpenOptions& Options() {
  static const absl::NoDestructor<OpenOptions> options(
      OpenOptions{.loading = Loading::kRead, .max_inflated_bytes = 1 << 24});
  return *options;
}

class Scratch {
 public:
  Scratch()
      : path_(fs::temp_directory_path() /
              absl::StrCat("tdict-fuzz-", getpid())) {
    fs::create_directories(path_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(path_); }

  static const fs::path& Path() {
    static const Scratch scratch;
    return scratch.path_;
  }

 private:
  fs::path path_;
};

fs::path Store(std::string_view input, const fs::path& name = "input") {
  fs::path path = Scratch::Path() / name;
  const internal::File file =
      internal::File::Open(path.string(), O_WRONLY | O_CREAT).value();
  if (!file.WriteAt(0, internal::BytesOf(input)).ok() ||
      !file.Resize(std::ssize(input)).ok())
    std::abort();
  return path;
}

void Touch(const Tensor& tensor) {
  // A few bytes can describe a huge view of one element.
  if (tensor.numel() > 0 && tensor.numel() < kMostTouched &&
      !Identical(tensor, tensor.Clone().value()))
    std::abort();
}

void Touch(const absl::StatusOr<TensorDict>& dict) {
  if (!dict.ok()) return;
  if (dict->ToString().empty()) std::abort();
  dict->Index({-1}).IgnoreError();
  absl::StatusOr<internal::Node> root = internal::Outline(*dict);
  if (!root.ok()) std::abort();
  internal::ForEachNode(*root, [](const internal::Node& node,
                                  absl::Span<const std::string>) {
    Touch(*node.array.tensor());
    if (node.kind != internal::Node::Kind::kNested) return absl::OkStatus();
    const NestedTensor& nested = *node.leaf->As<NestedTensor>();
    for (int64_t i = 0; i < std::min<int64_t>(nested.size(), 100); ++i)
      Touch(nested.Component(i).value());
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace

void Consolidated(std::string_view input) {
  const fs::path path = Store(input);
  const absl::StatusOr<TensorDict> dict = OpenConsolidated(path, Options());
  Touch(dict);
  if (dict.ok() && !VerifyConsolidated(path).ok()) std::abort();
}

void Archive(std::string_view input) {
  Touch(OpenArchive(Store(input), Options()));
}

void Safetensors(std::string_view input) {
  const fs::path path = Store(input);
  const absl::StatusOr<TensorDict> dict = OpenSafetensors(path, Options());
  Touch(dict);
  if (dict.ok() && !VerifySafetensors(path).ok()) std::abort();
}

void Numpy(std::string_view input) {
  const fs::path path = Store(input);
  if (input.starts_with("PK")) return Touch(OpenNpz(path, Options()));
  if (const absl::StatusOr<Tensor> tensor = OpenNpy(path, Options());
      tensor.ok())
    Touch(*tensor);
}

void TorchFile(std::string_view input) {
  const fs::path path = Store(input);
  const absl::StatusOr<Entry> entry = OpenTorchFile(path, Options());
  if (!entry.ok()) return;
  Touch(TensorDict::Create({}, {{"root", *entry}}));
  VerifyTorchFile(path).IgnoreError();
}

void Zarr(std::string_view input) {
  fs::path path = Scratch::Path() / "store";
  if (input.starts_with("PK")) {
    path = Store(input);
  } else {
    fs::create_directories(path / "x/c/0");
    fs::remove(path / "x/zarr.json");
    const std::string_view json = input.substr(0, input.find('\0'));
    Store(R"({"zarr_format": 3, "node_type": "group"})", "store/zarr.json");
    Store(json, absl::StrContains(json, "node_type") ? "store/x/zarr.json"
                                                     : "store/x/.zarray");
    for (const char* chunk : {"store/x/c/0/0", "store/x/0.0"})
      Store(input.substr(std::min(json.size() + 1, input.size())), chunk);
  }
  const absl::StatusOr<TensorDict> dict = OpenZarr(path, Options());
  if (!dict.ok()) return;
  if (dict->ToString().empty()) std::abort();
  absl::StatusOr<internal::Node> root = internal::Outline(*dict);
  if (!root.ok()) std::abort();
  internal::ForEachNode(*root, [](const internal::Node& node,
                                  absl::Span<const std::string>) {
    // Each element may be a chunk, for which a file is looked up.
    if (node.array.nbytes() < 1024) node.array.Read().IgnoreError();
    return absl::OkStatus();
  }).IgnoreError();
  // The last element of an array of any size.
  if (const auto ends =
          dict->Index(std::vector<IndexItem>(dict->rank(), Slice(-1, kEnd)));
      ends.ok() && root->children.size() == 1 &&
      root->children[0].array.shape() == dict->batch_size())
    ends->Clone().IgnoreError();
}

void Directory(std::string_view input) {
  const fs::path path = Scratch::Path() / "directory";
  if (!fs::exists(path))
    fs::copy("tests/fixtures/v1/data", path, fs::copy_options::recursive);
  fs::remove(path / "meta.json");
  Store(input, "directory/meta.json");
  Touch(OpenDirectory(path, Options()));
}

}  // namespace tdict::fuzz
