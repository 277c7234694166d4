#include "tdict/tools/cli/commands/inspect.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tdict/io/internal/deflation.h"
#include "tdict/io/io.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/output/listing.h"
#include "tdict/tools/cli/output/manifest.h"
#include "tdict/tools/cli/output/tree.h"
#include "tdict/tools/cli/progress.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {
namespace {

absl::StatusOr<std::string> List(const Arguments& arguments) {
  TDICT_ASSIGN_OR_RETURN(
      const int64_t depth,
      arguments.Integer("depth", std::numeric_limits<int64_t>::max()));
  TDICT_ASSIGN_OR_RETURN(const Format format, DetectFormat(arguments.Path(0)));
  const bool checksums = arguments.Has("checksum");
  TDICT_ASSIGN_OR_RETURN(
      const Entry root,
      OpenPath(arguments.Path(0),
               checksums ? Purpose::kStored : Purpose::kListing));
  TDICT_ASSIGN_OR_RETURN(const Place place, Locate(root, arguments.Operand(1)));

  ProgressBar bar("reading", ProgressBar::Work::kReading);

  const int64_t total = checksums ? DenseBytes(place) : 0;
  int64_t done = 0;
  const Listing listing{
      .format = FormatName(format),
      .checksums = checksums,
      .depth = depth,
      .on_read =
          [&](int64_t bytes) {
            bar.Report(done += bytes, total).IgnoreError();
          },
      .attributes = arguments.Has("attrs"),
      .fold = !checksums && !arguments.Has("all"),
      .whole_file = ParseKey(arguments.Operand(1)).empty()
                        ? internal::FindDeflation(arguments.Path(0), format)
                        : std::nullopt};
  if (arguments.Has("json")) return Manifest(place, listing);
  return Tree(
      place,
      arguments.Operand(1).empty() ? listing.format : arguments.Operand(1),
      listing);
}

absl::StatusOr<Verdict> Inspect(const Arguments& arguments) {
  TDICT_ASSIGN_OR_RETURN(const std::string text, List(arguments));
  TDICT_RETURN_IF_ERROR(Print(text));
  return Verdict::kGood;
}

}  // namespace

Command InspectCommand() {
  return {
      "inspect",
      "List the keys, dtypes, shapes and sizes.",
      "PATH [KEY]",
      1,
      2,
      {{"json", "", "print one JSON object in place of the tree"},
       {"checksum", "", "read every tensor, and give its CRC-32"},
       {"depth", "N", "list only N levels of entries"},
       {"attrs", "", "list the attributes too"},
       {"all", "", "list each of many dicts that are alike"}},
      R"(With a KEY, lists only what is at and below it. Four or more dicts that are
alike, such as episodes, are listed as one.

  tdict inspect runs/replay
  tdict inspect --depth 1 demos.hdf5 data/demo_0
)",
      Inspect};
}

}  // namespace tdict::cli
