#include "tdict/tools/cli/command.h"

#include <cerrno>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict::cli {
namespace {

constexpr std::string_view kMisuseMark = "tdict.misuse";

// A negative index is not an option.
bool IsOption(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && !absl::ascii_isdigit(word[1]);
}

}  // namespace

std::string Usage(const Command& command) {
  return absl::StrCat("usage: tdict ", command.name,
                      command.options.empty() ? " " : " [OPTION...] ",
                      command.operands, "\n");
}

std::string Help(const Command& command) {
  std::string text =
      absl::StrCat(Usage(command), "\n", command.summary, "\n\n");
  for (const Option& option : command.options)
    absl::StrAppendFormat(&text, "  %-21s %s\n",
                          absl::StrCat("--", option.name, " ", option.value),
                          option.help);
  return absl::StrCat(text, command.options.empty() ? "" : "\n",
                      command.details);
}

absl::Status Misuse(std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kMisuseMark, absl::Cord());
  return status;
}

bool IsMisuse(const absl::Status& status) {
  return status.GetPayload(kMisuseMark).has_value();
}

absl::StatusOr<Arguments> Arguments::Parse(
    const Command& command, absl::Span<const std::string_view> words) {
  Arguments arguments;
  bool options_ended = false;
  for (size_t i = 0; i < words.size(); ++i) {
    if (options_ended || !IsOption(words[i])) {
      arguments.operands_.push_back(words[i]);
      continue;
    }
    options_ended = words[i] == "--";
    if (options_ended) continue;
    const size_t equals = words[i].find('=');
    const std::string_view spelled = words[i].substr(0, equals);
    const auto option =
        std::ranges::find_if(command.options, [&](const Option& known) {
          return spelled == absl::StrCat("--", known.name);
        });
    if (option == command.options.end())
      return Misuse(absl::StrCat("unknown option ", internal::Quote(spelled)));
    std::string_view value;
    if (equals != std::string_view::npos) {
      if (option->value.empty())
        return Misuse(absl::StrCat(spelled, " takes no value"));
      value = words[i].substr(equals + 1);
    } else if (!option->value.empty()) {
      if (++i == words.size())
        return Misuse(absl::StrCat(spelled, " needs ", option->value));
      value = words[i];
    }
    arguments.options_.emplace_back(option->name, value);
  }
  const size_t count = arguments.operands_.size();
  if (count < command.least_operands || count > command.most_operands)
    return Misuse(absl::StrCat(command.name, " takes ", command.operands,
                               ", but got ", count,
                               count == 1 ? " operand" : " operands"));
  return arguments;
}

std::filesystem::path Arguments::Path(size_t position) const {
  // `bazel run` starts a program in a directory of its own.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  if (directory == nullptr || operands_[position].empty())
    return operands_[position];
  return std::filesystem::path(directory) / operands_[position];
}

std::vector<std::string_view> Arguments::All(std::string_view option) const {
  std::vector<std::string_view> values;
  for (const auto& [name, value] : options_) {
    if (name == option) values.push_back(value);
  }
  return values;
}

std::optional<std::string_view> Arguments::Last(std::string_view option) const {
  const std::vector<std::string_view> values = All(option);
  return values.empty() ? std::nullopt : std::optional(values.back());
}

absl::StatusOr<int64_t> Arguments::Integer(std::string_view option,
                                           int64_t otherwise) const {
  const std::optional<std::string_view> text = Last(option);
  int64_t value = otherwise;
  if (!text || (absl::SimpleAtoi(*text, &value) && value >= 0)) return value;
  return Misuse(absl::StrCat("--", option,
                             " needs a whole number from 0 up, not ",
                             internal::Quote(*text)));
}

absl::StatusOr<double> Arguments::Number(std::string_view option) const {
  const std::string_view text = Last(option).value_or("0");
  if (double value = 0;
      absl::SimpleAtod(text, &value) && value >= 0 && std::isfinite(value))
    return value;
  return Misuse(absl::StrCat("--", option, " needs a number from 0 up, not ",
                             internal::Quote(text)));
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
      std::fflush(stdout) == 0)
    return absl::OkStatus();
  return internal::ErrnoError(errno, "write to", "standard output");
}

void Complain(std::string_view text) {
  absl::FPrintF(stderr, "tdict: %s\n", internal::Printable(text));
}

}  // namespace tdict::cli
