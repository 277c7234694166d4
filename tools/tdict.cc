// The tdict command. See docs/command.md.
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "tdict/io/io.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tools/cli/manifest.h"
#include "tdict/tools/cli/tree.h"

namespace tdict::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

constexpr std::string_view kUsage =
    R"(usage: tdict inspect [--json] [--checksum] PATH

Lists what PATH holds. It may be a memmap directory, a consolidated file, a .tdz
archive, HDF5, safetensors, .npy or .npz, and is never changed.

  --json      print one JSON object in place of the table
  --checksum  read every tensor, and give its CRC-32
)";

struct Request {
  std::filesystem::path path;
  bool json = false;
  bool checksums = false;
};

absl::StatusOr<Request> Parse(absl::Span<const std::string_view> words) {
  if (words.empty()) return internal::Invalid("a command is needed");
  if (words[0] != "inspect")
    return internal::Invalid("unknown command ", internal::Quote(words[0]));
  Request request;
  std::vector<std::string_view> paths;
  bool options_ended = false;
  for (const std::string_view word : words.subspan(1)) {
    if (options_ended || !word.starts_with('-')) {
      paths.push_back(word);
    } else if (word == "--") {
      options_ended = true;
    } else if (word == "--json") {
      request.json = true;
    } else if (word == "--checksum") {
      request.checksums = true;
    } else {
      return internal::Invalid("unknown option ", internal::Quote(word));
    }
  }
  if (paths.size() != 1)
    return internal::Invalid("inspect takes one path, but got ", paths.size());
  // `bazel run` starts a program in a directory of its own.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  request.path =
      std::filesystem::path(directory != nullptr ? directory : "") / paths[0];
  return request;
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
      std::fflush(stdout) == 0)
    return absl::OkStatus();
  return internal::ErrnoError(errno, "write to", "standard output");
}

absl::Status Inspect(const Request& request) {
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(request.path));
  TDICT_ASSIGN_OR_RETURN(const Entry root, Open(request.path));
  TDICT_ASSIGN_OR_RETURN(const std::string text,
                         (request.json ? Manifest : Tree)(
                             root, FormatName(format), request.checksums));
  return Print(text);
}

int Run(const std::vector<std::string_view>& words) {
  const auto options_end = std::find(words.begin(), words.end(), "--");
  const bool help = std::any_of(
      words.begin(), options_end,
      [](std::string_view word) { return word == "--help" || word == "-h"; });
  const absl::StatusOr<Request> request = Parse(words);
  if (!help && !request.ok()) {
    absl::FPrintF(stderr, "tdict: %s\n%s", request.status().message(), kUsage);
    return kMisused;
  }
  const absl::Status status = help ? Print(kUsage) : Inspect(*request);
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "tdict: %s\n", internal::Printable(status.message()));
  return kFailed;
}

}  // namespace
}  // namespace tdict::cli

int main(int argc, char** argv) {
  return tdict::cli::Run({argv + 1, argv + argc});
}
