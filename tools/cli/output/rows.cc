#include "tdict/tools/cli/output/rows.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "tdict/base/internal/text.h"
#include "tdict/tools/cli/progress.h"

namespace tdict::cli {
namespace {

constexpr size_t kFewestToFold = 4;
constexpr std::string_view kVaries = "varies";

// `text` with "*" in the place of each run of digits from `from` on.
std::string WithoutNumbers(std::string_view text, size_t from = 0) {
  std::string result(text.substr(0, from));
  for (const char c : text.substr(result.size())) {
    if (!absl::ascii_isdigit(c)) {
      result += c;
    } else if (!result.ends_with('*')) {
      result += '*';
    }
  }
  return result;
}

// Appends what rows must share in order to be alike.
void AppendOutline(const Row& row, std::string& outline) {
  absl::StrAppend(&outline, WithoutNumbers(row.type, row.type.find('[')), "\n");
  for (const Row& child : row.children) {
    absl::StrAppend(&outline, child.name, "\n");
    AppendOutline(child, outline);
  }
  absl::StrAppend(&outline, row.hidden_outline, "\t");
}

std::string MergeTypes(std::string_view a, std::string_view b) {
  const size_t open = a.find('[') + 1;
  const size_t close = a.find(']');
  if (a == b || close == std::string_view::npos) return std::string(a);
  std::vector<std::string_view> sizes =
      absl::StrSplit(a.substr(open, close - open), ", ");
  const std::vector<std::string_view> others =
      absl::StrSplit(b.substr(open, b.find(']') - open), ", ");
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != others[d]) sizes[d] = "*";
  }
  return absl::StrCat(a.substr(0, open), absl::StrJoin(sizes, ", "),
                      a.substr(close));
}

void Merge(const Row& other, Row& row) {
  row.type = MergeTypes(row.type, other.type);
  if (row.note != other.note) row.note = kVaries;
  if (row.stored_bytes || other.stored_bytes)
    row.stored_bytes = row.stored_bytes.value_or(row.bytes.value_or(0)) +
                       other.stored_bytes.value_or(other.bytes.value_or(0));
  if (row.bytes) *row.bytes += other.bytes.value_or(0);
  for (size_t i = 0; i < row.children.size(); ++i)
    Merge(other.children[i], row.children[i]);
}

// Counts characters, not the bytes that continue one.
size_t Width(std::string_view text) {
  return std::count_if(text.begin(), text.end(),
                       [](char c) { return (c & 0xc0) != 0x80; });
}

// Appends `row` and those below it, each with its indented name.
void List(const Row& row, const std::string& indent,
          std::vector<std::pair<std::string, const Row*>>& lines) {
  lines.emplace_back(indent + row.name, &row);
  for (const Row& child : row.children) List(child, indent + "  ", lines);
}

}  // namespace

void Fold(std::vector<Row>& siblings) {
  absl::flat_hash_map<std::string, std::vector<Row*>> sets;
  for (Row& row : siblings) {
    if (!row.type.starts_with("dict")) continue;
    std::string outline = WithoutNumbers(row.name) + "\n";
    AppendOutline(row, outline);
    sets[outline].push_back(&row);
  }
  for (auto& [outline, rows] : sets) {
    if (rows.size() < kFewestToFold) continue;
    const auto [first, last] =
        std::ranges::minmax(rows, internal::NaturalLess, &Row::name);
    std::string name = absl::StrCat(first->name, " to ", last->name, " (",
                                    rows.size(), " alike)");
    for (Row* other : absl::MakeSpan(rows).subspan(1)) {
      Merge(*other, *rows[0]);
      *other = Row();
    }
    rows[0]->name = std::move(name);
  }
  std::erase_if(siblings, [](const Row& row) {
    return row.name.empty() && row.type.empty();
  });
}

void HideEntries(Row& dict) {
  std::vector<Row> attributes;
  for (Row& child : dict.children) {
    // Only an attribute has no type.
    if (child.type.empty()) {
      attributes.push_back(std::move(child));
    } else {
      absl::StrAppend(&dict.hidden_outline, child.name, "\n");
      AppendOutline(child, dict.hidden_outline);
    }
  }
  dict.children = std::move(attributes);
}

std::string Tabulate(const Row& root) {
  std::vector<std::pair<std::string, const Row*>> lines;
  List(root, "", lines);
  // One very long key must not push every other row off the screen.
  constexpr size_t kWidest = 48;
  size_t name_width = 0;
  size_t type_width = 0;
  for (const auto& [name, row] : lines) {
    name_width = std::max(name_width, std::min(Width(name), kWidest));
    type_width = std::max(type_width, std::min(row->type.size(), kWidest));
  }
  std::string text;
  for (const auto& [name, row] : lines) {
    absl::StrAppendFormat(
        &text, "%s%*s  %-*s  %10s  %s", name,
        name_width - std::min(Width(name), name_width), "", type_width,
        row->type, row->bytes ? SizeInWords(*row->bytes) : "", row->note);
    if (row->stored_bytes)
      absl::StrAppend(&text, row->note.empty() ? "" : ", ",
                      SizeInWords(*row->stored_bytes), " stored");
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace tdict::cli
