// The tdict command. See docs/command.md.
#include <algorithm>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "tdict/base/internal/text.h"
#include "tdict/tools/cli/command.h"
#include "tdict/tools/cli/commands/convert.h"
#include "tdict/tools/cli/commands/diff.h"
#include "tdict/tools/cli/commands/inspect.h"
#include "tdict/tools/cli/commands/show.h"
#include "tdict/tools/cli/commands/verify.h"
#include "tdict/tools/cli/version.h"

namespace tdict::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

std::string Overview(absl::Span<const Command> commands) {
  std::string text = R"(usage: tdict COMMAND [OPTION...] OPERAND...

Works on memmap directories, consolidated files, .tdz archives, HDF5, safetensors,
.npz, .npy, torch.save files and Zarr, which it tells apart by their content.

)";
  for (const Command& command : commands)
    absl::StrAppendFormat(&text, "  %-9s %s\n", command.name, command.summary);
  return text + R"(
`tdict COMMAND --help` tells more, and `tdict --version` gives the version. The
status is 0, 1 for a failure or a difference, or 2 for wrong usage.

  tdict inspect runs/replay
  tdict show runs/replay next/obs :3
  tdict convert demos.hdf5 demos.mmap
)";
}

int Finish(const absl::Status& status, std::string_view usage = "") {
  if (status.ok()) return 0;
  Complain(status.message());
  if (!IsMisuse(status)) return kFailed;
  absl::FPrintF(stderr, "%s", usage);
  return kMisused;
}

int Run(const Command& command, absl::Span<const std::string_view> words) {
  const auto* const options_end = std::ranges::find(words, "--");
  if (std::any_of(words.begin(), options_end, [](std::string_view word) {
        return word == "--help" || word == "-h";
      }))
    return Finish(Print(Help(command)));
  const absl::StatusOr<Arguments> arguments = Arguments::Parse(command, words);
  const absl::StatusOr<Verdict> verdict =
      arguments.ok() ? command.run(*arguments) : arguments.status();
  if (verdict.ok()) return *verdict == Verdict::kGood ? 0 : kFailed;
  return Finish(verdict.status(), Usage(command));
}

int Main(absl::Span<const std::string_view> words) {
  const std::vector<Command> commands = {InspectCommand(), ShowCommand(),
                                         ConvertCommand(), DiffCommand(),
                                         VerifyCommand(),  SealCommand()};
  if (words.empty())
    return Finish(Misuse("a command is needed"), Overview(commands));
  if (words[0] == "--version")
    return Finish(Print(absl::StrCat("tdict ", kVersion, "\n")));
  const bool help =
      words[0] == "--help" || words[0] == "-h" || words[0] == "help";
  if (help && words.size() == 1) return Finish(Print(Overview(commands)));
  const std::string_view name = words[help ? 1 : 0];
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end())
    return Finish(
        Misuse(absl::StrCat("unknown command ", internal::Quote(name))),
        Overview(commands));
  return help ? Finish(Print(Help(*command))) : Run(*command, words.subspan(1));
}

}  // namespace

}  // namespace tdict::cli

int main(int argc, char** argv) {
  return tdict::cli::Main(std::vector<std::string_view>(argv + 1, argv + argc));
}
