#include "tdict/tools/cli/notation.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::cli {
namespace {

using internal::Invalid;
using internal::Quote;

absl::StatusOr<int64_t> ParseInteger(std::string_view text,
                                     std::optional<int64_t> if_empty) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() && if_empty) return *if_empty;
  if (int64_t value = 0; absl::SimpleAtoi(text, &value)) return value;
  return Invalid(Quote(text),
                 " is not an integer, a slice such as 1:5, ... or None");
}

absl::StatusOr<IndexItem> ParseItem(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text == "...") return kEllipsis;
  if (text == "None") return kNewAxis;
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(':', 2));
  if (parts.size() == 1) return ParseInteger(text, std::nullopt);
  TDICT_ASSIGN_OR_RETURN(const int64_t step,
                         ParseInteger(parts.size() == 3 ? parts[2] : "", 1));
  if (step == 0) return Invalid("the step of a slice cannot be 0");
  TDICT_ASSIGN_OR_RETURN(const int64_t start,
                         ParseInteger(parts[0], step > 0 ? kBegin : kEnd));
  TDICT_ASSIGN_OR_RETURN(const int64_t stop,
                         ParseInteger(parts[1], step > 0 ? kEnd : kBegin));
  return Slice(start, stop, step);
}

}  // namespace

Key ParseKey(std::string_view text) {
  std::vector<std::string> names(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '/') {
      names.emplace_back();
    } else {
      names.back() +=
          text[i] == '\\' && i + 1 < text.size() ? text[++i] : text[i];
    }
  }
  std::erase(names, "");
  return Key(names);
}

std::string KeyText(const Key& key) {
  if (key.empty()) return "/";
  return absl::StrJoin(
      key.names(), "/", [](std::string* text, const std::string& name) {
        *text += absl::StrReplaceAll(internal::Printable(name), {{"/", "\\/"}});
      });
}

absl::StatusOr<Key> FindKey(const TensorDict& dict, std::string_view text) {
  Key key = ParseKey(text);
  if (dict.Contains(key)) return key;
  if (dict.Contains(text)) return Key(text);

  Key parent = key;
  while (!dict.GetDict(parent).ok())
    parent = Key(parent.names().first(parent.size() - 1));
  TDICT_ASSIGN_OR_RETURN(const TensorDict nearest, dict.GetDict(parent));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, nearest.Keys());
  constexpr size_t kMostListed = 12;
  const std::string listed = absl::StrJoin(
      absl::MakeConstSpan(keys).subspan(0, kMostListed), ", ",
      [](std::string* out, const Key& one) { *out += KeyText(one); });
  return internal::NotFound("there is no key ", Quote(text), "; ",
                            parent.empty() ? "the root" : KeyText(parent),
                            " has ", keys.empty() ? "none" : listed,
                            keys.size() > kMostListed ? ", ..." : "");
}

absl::StatusOr<std::vector<IndexItem>> ParseIndex(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.starts_with('[') && text.ends_with(']'))
    text = text.substr(1, text.size() - 2);
  if (text.ends_with(',')) text.remove_suffix(1);
  std::vector<IndexItem> items;
  if (text.empty()) return items;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    TDICT_ASSIGN_OR_RETURN(const IndexItem item,
                           internal::Annotate(ParseItem(part), "in the index"));
    items.push_back(item);
  }
  return items;
}

}  // namespace tdict::cli
