#include "tdict/tools/cli/commands/verify.h"

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/io.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/progress.h"

namespace tdict::cli {
namespace {

absl::StatusOr<Verification> VerifyWithProgress(
    const std::filesystem::path& path) {
  const ProgressBar bar("verifying", ProgressBar::Work::kReading);
  return Verify(path);
}

std::string Report(std::string_view path, const Verification& result) {
  const std::string shown = internal::Printable(path);
  if (result.integrity() == Integrity::kOk)
    return absl::StrCat(shown, ": ok\n");
  if (result.integrity() == Integrity::kUnchecked)
    return absl::StrCat(
        shown, ": unchecked: it opens, but has no current checksum for ",
        KeyText(result.unchecked[0]),
        result.unchecked.size() > 1
            ? absl::StrCat(" and ", result.unchecked.size() - 1, " more")
            : "",
        "\n");
  std::string text;
  for (const Key& key : result.differing)
    absl::StrAppend(&text, shown,
                    ": differs: ", key.empty() ? "the metadata" : KeyText(key),
                    "\n");
  return text;
}

absl::StatusOr<Verdict> VerifyAll(const Arguments& arguments) {
  const Integrity worst_allowed =
      arguments.Has("strict") ? Integrity::kOk : Integrity::kUnchecked;
  Verdict verdict = Verdict::kGood;
  for (size_t i = 0; i < arguments.operands().size(); ++i) {
    const absl::StatusOr<Verification> result =
        VerifyWithProgress(arguments.Path(i));
    if (!result.ok() || result->integrity() > worst_allowed)
      verdict = Verdict::kBad;
    if (result.ok()) {
      TDICT_RETURN_IF_ERROR(Print(Report(arguments.Operand(i), *result)));
    } else {
      Complain(result.status().message());
    }
  }
  return verdict;
}

absl::StatusOr<Verdict> SealAll(const Arguments& arguments) {
  const ProgressBar bar("sealing", ProgressBar::Work::kReading);
  for (size_t i = 0; i < arguments.operands().size(); ++i)
    TDICT_RETURN_IF_ERROR(Seal(arguments.Path(i)));
  return Verdict::kGood;
}

}  // namespace

Command VerifyCommand() {
  return {
      "verify",
      "Compare the data with its stored checksums.",
      "PATH...",
      1,
      kAnyNumber,
      {{"strict", "", "also fail for data that has no current checksum"}},
      R"(Prints ok, unchecked, or each leaf that differs. Other programs' files mostly have
no checksums, and opening for writing makes ours stale.

  tdict verify runs/*.mmap
)",
      VerifyAll};
}

Command SealCommand() {
  return {"seal",
          "Record checksums of the data as it is now.",
          "PATH...",
          1,
          kAnyNumber,
          {},
          R"(Run it when every writer has finished.

  tdict seal runs/log
)",
          SealAll};
}

}  // namespace tdict::cli
