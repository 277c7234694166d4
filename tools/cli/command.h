// A subcommand, and the words that it was given.
#ifndef TDICT_TOOLS_CLI_COMMAND_H_
#define TDICT_TOOLS_CLI_COMMAND_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tdict::cli {

struct Option {
  std::string_view name;   // Without the dashes.
  std::string_view value;  // What the help calls it. Empty for a switch.
  std::string_view help;
};

class Arguments;

// What a command that ran to its end found.
enum class Verdict : uint8_t { kGood, kBad };

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view operands;
  size_t least_operands;
  size_t most_operands;
  std::vector<Option> options;
  std::string_view details;  // Lines of text, and then of examples.
  absl::StatusOr<Verdict> (*run)(const Arguments&);
};

inline constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

std::string Usage(const Command& command);
std::string Help(const Command& command);

// An error in the command line itself, which has an exit status of its own.
absl::Status Misuse(std::string_view message);
bool IsMisuse(const absl::Status& status);

template <typename T>
absl::StatusOr<T> AsMisuse(absl::StatusOr<T> result) {
  return result.ok() ? std::move(result) : Misuse(result.status().message());
}

class Arguments {
 public:
  // Options may stand anywhere before `--`, as `--name value` or
  // `--name=value`.
  static absl::StatusOr<Arguments> Parse(
      const Command& command, absl::Span<const std::string_view> words);

  const std::vector<std::string_view>& operands() const { return operands_; }
  // Empty if there are not that many.
  std::string_view Operand(size_t position) const {
    return position < operands_.size() ? operands_[position] : "";
  }
  std::filesystem::path Path(size_t position) const;

  bool Has(std::string_view option) const { return !All(option).empty(); }
  std::vector<std::string_view> All(std::string_view option) const;
  std::optional<std::string_view> Last(std::string_view option) const;
  // Neither is negative.
  absl::StatusOr<int64_t> Integer(std::string_view option,
                                  int64_t otherwise) const;
  absl::StatusOr<double> Number(std::string_view option) const;

 private:
  std::vector<std::string_view> operands_;
  std::vector<std::pair<std::string_view, std::string_view>> options_;
};

// To standard output.
absl::Status Print(std::string_view text);
// "tdict: TEXT" to standard error.
void Complain(std::string_view text);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMAND_H_
