#include "tdict/tools/cli/commands/convert.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/formats.h"
#include "tdict/io/io.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tools/cli/lost_attributes.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/progress.h"
#include "tdict/tools/cli/selection.h"
#include "tdict/tools/cli/unsupported.h"

namespace tdict::cli {
namespace {

absl::StatusOr<Format> ChooseFormat(const Arguments& arguments,
                                    const std::filesystem::path& target) {
  const std::optional<std::string_view> name = arguments.Last("format");
  return name ? internal::FormatNamed(*name) : FormatOfName(target);
}

absl::Status SaveWithProgress(const TensorDict& dict,
                              const std::filesystem::path& target,
                              Format format, SaveOptions options) {
  ProgressBar bar("writing", ProgressBar::Work::kSaving);
  options.progress = [&](int64_t done, int64_t total) {
    return bar.Report(done, total);
  };
  return Save(dict, target, format, options);
}

absl::StatusOr<TensorDict> SelectWithProgress(const Arguments& arguments) {
  // A warning about a single source would break into the line.
  std::optional<ProgressBar> bar;
  if (arguments.operands().size() > 2)
    bar.emplace("opening", ProgressBar::Work::kReading);
  return SelectSources(arguments);
}

absl::StatusOr<Verdict> Convert(const Arguments& arguments) {
  const std::filesystem::path target =
      arguments.Path(arguments.operands().size() - 1);
  TDICT_ASSIGN_OR_RETURN(const Format format,
                         AsMisuse(ChooseFormat(arguments, target)));
  const bool compress = arguments.Has("compress");
  if (compress && !internal::RowOf(format).compresses)
    return Misuse(absl::StrCat("only ",
                               internal::ListExtensions([](const auto& row) {
                                 return row.compresses;
                               }),
                               " can be compressed"));
  SaveOptions options{
      .if_exists =
          arguments.Has("overwrite") ? IfExists::kReplace : IfExists::kFail,
      .compression = compress ? Compression::kDeflate : Compression::kNone};
  if (arguments.Has("zstd")) {
    if (format != Format::kHdf5 && format != Format::kZarr)
      return Misuse("only .h5 and .zarr can be compressed with zstd");
    options.compression = Compression::kZstd;
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, SelectWithProgress(arguments));

  // Whatever keeps these from being listed, the save reports better.
  const std::vector<std::string> losses =
      ListLosses(dict, format).value_or(std::vector<std::string>());
  absl::Status status = SaveWithProgress(dict, target, format, options);
  if (absl::IsInvalidArgument(status) || absl::IsUnimplemented(status)) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<Unsupported> unsupported,
                           FindUnsupported(dict, format));
    if (unsupported.empty()) return status;
    const bool skip = arguments.Has("skip-unsupported");
    std::vector<Key> keys;
    for (const auto& [key, reason] : unsupported) {
      Complain(absl::StrCat(skip ? "skipped: " : "", reason));
      keys.push_back(key);
    }
    if (!skip)
      return internal::Invalid(
          "nothing was written; --skip-unsupported leaves out what is listed "
          "above");
    TDICT_ASSIGN_OR_RETURN(dict, dict.Exclude(keys));
    status = SaveWithProgress(dict, target, format, options);
  }
  if (absl::IsAlreadyExists(status))
    return internal::AlreadyExists(target.native(),
                                   " already exists; --overwrite replaces it");
  TDICT_RETURN_IF_ERROR(status);
  for (const std::string& loss : losses) Complain("warning: " + loss);
  return Verdict::kGood;
}

}  // namespace

Command ConvertCommand() {
  return {
      "convert",
      "Copy to another format, or join several sources.",
      "SRC... DST",
      2,
      kAnyNumber,
      {{"format", "NAME",
        "memmap, consolidated, tdz, hdf5, safetensors, npz, npy, torch or "
        "zarr"},
       {"overwrite", "", "replace DST if it exists"},
       {"key", "KEY", "take only this; may be repeated"},
       {"exclude", "KEY", "leave this out; may be repeated"},
       {"rows", "INDEX", "take only these rows, such as :1000 or ::10"},
       {"cast", "[KEY=]DTYPE",
        "convert the tensors at KEY, or all floats; may be repeated"},
       {"compress", "", "deflate a .tdz, .h5 or .npz"},
       {"zstd", "", "compress an .h5 with zstd, which is quicker to read"},
       {"skip-unsupported", "",
        "leave out what DST cannot hold, in place of failing"},
       {"episode-key", "NAME",
        "where a join puts each row's source number; by default episode"},
       {"episodes", "PATTERN",
        "join the groups of SRC, or its files, that match, such as 'data/*'"},
       {"only", "KEY",
        "with --episodes, take those that the leaf at KEY lists"},
       {"steps", "KEY",
        "with --episodes, a leaf that has one row for each step"}},
      R"(The extension of DST picks the format: .mmap, .tdz, .h5, .safetensors, .npz, .npy,
.pt, .zarr, or none for a memmap directory. DST appears whole or not at all. Several
sources are joined along their first dimension, in the order given. With --episodes,
DST gets the children steps, episodes (a row for each) and other (the rest of SRC).

  tdict convert demos.hdf5 demos --episodes 'data/*' --only mask/train
  tdict convert --cast float16 --rows :1000 --exclude next/pixels runs/replay small.tdz
  tdict convert episodes/*.h5 all.mmap
)",
      Convert};
}

}  // namespace tdict::cli
