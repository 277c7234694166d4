#include "tdict/tools/cli/lost_attributes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/formats.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/notation.h"

namespace tdict::cli {
namespace {

using internal::Attribute;
using Visitor = absl::FunctionRef<void(const Key&, const Attribute&)>;
using StackVisitor = absl::FunctionRef<absl::Status(const TensorDict&)>;

std::string Label(const Key& key, const Attribute& attribute) {
  return absl::StrCat(internal::Quote(attribute.name), " of ", KeyText(key));
}

// Visits every attribute at and below `dict`, and every lazy stack.
absl::Status Walk(const TensorDict& dict, const Key& key, Visitor visit,
                  StackVisitor visit_stack) {
  if (const std::optional<int> dim = StackDim(dict)) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                           dict.Unbind(*dim));
    for (size_t i = 0; i < members.size(); ++i)
      TDICT_RETURN_IF_ERROR(
          Walk(members[i], key.Child(absl::StrCat(i)), visit, visit_stack));
    return visit_stack(dict);
  }
  TDICT_ASSIGN_OR_RETURN(const internal::AttributeTable table,
                         dict.backend().AllAttributes());
  for (const auto& attribute : table.Of(internal::kDictItself))
    visit(key, *attribute);
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names) {
    for (const auto& attribute : table.Of(name))
      visit(key.Child(name), *attribute);
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(name));
    if (info.kind != EntryKind::kDict) continue;
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
    TDICT_RETURN_IF_ERROR(Walk(child, key.Child(name), visit, visit_stack));
  }
  return absl::OkStatus();
}

// The value of every attribute, by its label.
absl::StatusOr<std::map<std::string, Value>> ByLabel(const TensorDict& dict) {
  std::map<std::string, Value> values;
  TDICT_RETURN_IF_ERROR(Walk(
      dict, {},
      [&](const Key& key, const Attribute& attribute) {
        values[Label(key, attribute)] = attribute.value;
      },
      [](const TensorDict&) { return absl::OkStatus(); }));
  return values;
}

// Adds the label of an attribute in which the members of `stack` differ.
absl::Status AddDiffering(const TensorDict& stack,
                          std::vector<std::string>& labels) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                         stack.Unbind(*StackDim(stack)));
  for (const TensorDict& member : members) {
    TDICT_ASSIGN_OR_RETURN(const std::optional<std::string> label,
                           FindDifferingAttribute(members[0], member));
    if (!label) continue;
    labels.push_back(*label);
    break;
  }
  return absl::OkStatus();
}

std::string Some(const std::vector<std::string>& labels) {
  return labels.size() == 1
             ? absl::StrCat("the attribute ", labels[0])
             : absl::StrCat(labels.size(), " attributes, such as ", labels[0]);
}

}  // namespace

absl::StatusOr<std::optional<std::string>> FindDifferingAttribute(
    const TensorDict& a, const TensorDict& b) {
  TDICT_ASSIGN_OR_RETURN(const auto first, ByLabel(a));
  TDICT_ASSIGN_OR_RETURN(const auto second, ByLabel(b));
  const auto [x, y] = std::ranges::mismatch(first, second);
  if (x == first.end() && y == second.end()) return std::nullopt;
  if (x == first.end() || y == second.end())
    return x == first.end() ? y->first : x->first;
  return std::min(x->first, y->first);
}

absl::StatusOr<std::vector<std::string>> ListLosses(const TensorDict& dict,
                                                    Format format) {
  const internal::FormatRow& row = internal::RowOf(format);
  const bool has_room = row.check_holds != nullptr;
  std::vector<std::string> lost;
  std::vector<std::string> differing;
  TDICT_RETURN_IF_ERROR(Walk(
      dict, {},
      [&](const Key& key, const Attribute& attribute) {
        const bool copied = format == Format::kHdf5 && attribute.stored;
        if (!has_room || (attribute.is_opaque && !copied))
          lost.push_back(Label(key, attribute));
      },
      [&](const TensorDict& stack) {
        return row.holds_lazy_stacks ? absl::OkStatus()
                                     : AddDiffering(stack, differing);
      }));
  std::vector<std::string> losses;
  if (!lost.empty())
    losses.push_back(absl::StrCat(
        has_room ? "cannot decode or copy " : "a .npy file has no room for ",
        Some(lost)));
  if (!differing.empty())
    losses.push_back(absl::StrCat("the members of a lazy stack differ in ",
                                  Some(differing),
                                  "; only the first's are kept"));
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> starts,
                         dict.GetEpisodeStarts());
  if (!has_room && !starts.empty() && starts.back() > 0)
    losses.emplace_back("a .npy file has no room for the episode boundaries");
  return losses;
}

}  // namespace tdict::cli
