#include "tdict/tools/cli/commands/show.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/output/statistics.h"
#include "tdict/tools/cli/output/strict_json.h"
#include "tdict/tools/cli/output/values.h"
#include "tdict/tools/cli/progress.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {
namespace {

// `place`, narrowed by `index`. A dense leaf is still not read.
absl::StatusOr<Place> Narrow(const Place& place, IndexSpan index) {
  if (index.empty()) return place;
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, place.Describe());
  if (info.kind == EntryKind::kTensor) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict isolated,
                           place.parent.backend().Isolate(place.name));
    TDICT_ASSIGN_OR_RETURN(TensorDict view, isolated.Index(index));
    return Place{std::move(view), place.name};
  }
  // Once a component of a nested leaf is chosen, the rest indexes a tensor.
  const bool in_steps = info.kind == EntryKind::kNested &&
                        std::holds_alternative<int64_t>(index[0].variant());
  TDICT_ASSIGN_OR_RETURN(
      const Entry part,
      place.parent.GetAt(place.name, in_steps ? index.first(1) : index));
  TDICT_ASSIGN_OR_RETURN(const Place held, Place::Holding(part));
  return in_steps ? Narrow(held, index.subspan(1)) : held;
}

// Called with a leaf, its key, and the number of batch dimensions of the
// outermost dict around it that has any.
using LeafVisitor =
    absl::FunctionRef<absl::Status(const Place&, const Key&, int)>;

absl::Status ForEachLeaf(const Place& place, const Key& key, int batch_rank,
                         LeafVisitor visit) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, place.Describe());
  if (info.kind != EntryKind::kDict)
    return internal::Annotate(visit(place, key, batch_rank), KeyText(key));
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                         place.parent.GetDict(place.name));
  if (const std::optional<int> dim = StackDim(dict)) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                           dict.Unbind(*dim));
    for (size_t i = 0; i < members.size(); ++i) {
      TDICT_ASSIGN_OR_RETURN(const Place member, Place::Holding(members[i]));
      TDICT_RETURN_IF_ERROR(
          ForEachLeaf(member, key.Child(absl::StrCat(i)), 0, visit));
    }
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  for (const std::string& name : names)
    TDICT_RETURN_IF_ERROR(ForEachLeaf({dict, name}, key.Child(name),
                                      batch_rank > 0 ? batch_rank : dict.rank(),
                                      visit));
  return absl::OkStatus();
}

bool IsNumeric(const EntryInfo& info) {
  return info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested;
}

// The key of a leaf, and its type if it is numeric.
std::string Heading(const Key& key, const EntryInfo& info) {
  const std::string type = absl::StrReplaceAll(
      internal::TypeString(info.dtype, info.shape), {{"-1", "*"}});
  return absl::StrCat(KeyText(key), "  ", IsNumeric(info) ? type : "");
}

absl::StatusOr<std::string> LeafText(const Place& place, const EntryInfo& info,
                                     int64_t most) {
  if (info.kind == EntryKind::kTensor) return ElementsText(place, most);
  TDICT_ASSIGN_OR_RETURN(const Entry entry, place.Get());
  if (const auto* values = entry.As<NonTensor>())
    return values->ToValue().ToString(std::max<int64_t>(most, 4000));
  if (const auto* opaque = entry.As<Opaque>())
    return "opaque: " + internal::Printable(opaque->description);

  const NestedTensor& nested = *entry.As<NestedTensor>();
  std::vector<std::string> lines;
  for (int64_t i = 0; i < nested.size(); ++i) {
    if (i == 3 && nested.size() > 6 &&
        std::max(nested.numel(), nested.size()) > most) {
      lines.emplace_back("...");
      i = nested.size() - 3;
    }
    TDICT_ASSIGN_OR_RETURN(const Tensor component, nested.Component(i));
    TDICT_ASSIGN_OR_RETURN(const Place held, Place::Holding(component));
    TDICT_ASSIGN_OR_RETURN(const std::string elements,
                           ElementsText(held, most));
    lines.push_back(
        absl::StrCat(i, component.rank() > 1 ? ":\n" : ": ", elements));
  }
  return absl::StrJoin(lines, "\n");
}

absl::StatusOr<std::string> ValuesText(const Place& place, const Key& top,
                                       int64_t most) {
  std::string text;
  TDICT_RETURN_IF_ERROR(
      ForEachLeaf(place, top, 0, [&](const Place& leaf, const Key& key, int) {
        TDICT_ASSIGN_OR_RETURN(const EntryInfo info, leaf.Describe());
        TDICT_ASSIGN_OR_RETURN(const std::string body,
                               LeafText(leaf, info, most));
        const std::string_view gap = info.shape.empty() ? "  " : "\n";
        absl::StrAppend(&text, Heading(key, info), IsNumeric(info) ? gap : "",
                        body, "\n");
        return absl::OkStatus();
      }));
  return text;
}

// `batch_rank` is as for ForEachLeaf().
absl::StatusOr<std::string> StatisticsText(const Arguments& arguments,
                                           const Place& place, const Key& top,
                                           int batch_rank, int64_t most) {
  ProgressBar bar("reading", ProgressBar::Work::kReading);
  const int64_t total_bytes = DenseBytes(place);
  int64_t done_bytes = 0;
  const auto on_read = [&](int64_t bytes) {
    bar.Report(done_bytes += bytes, total_bytes).IgnoreError();
  };
  std::string text;
  internal::JsonWriter json;
  json.BeginObject().Name("leaves").BeginList();
  const auto add = [&](const Place& leaf, const Key& key, int rank) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, leaf.Describe());
    if (!IsNumeric(info)) return absl::OkStatus();
    const size_t first_kept_dim =
        arguments.Has("per-element") ? std::max(rank, 1) : info.shape.size();
    TDICT_ASSIGN_OR_RETURN(const Statistics statistics,
                           Statistics::Of(leaf, first_kept_dim, on_read));
    TDICT_ASSIGN_OR_RETURN(const std::string body, statistics.Text(most));
    absl::StrAppend(&text, Heading(key, info), body, "\n");
    if (!arguments.Has("json")) return absl::OkStatus();
    json.BeginObject().Name("key").Any(
        Value::List(key.names().begin(), key.names().end()));
    json.Name("dtype").String(DTypeName(info.dtype));
    json.Name("shape").Integers(info.shape);
    TDICT_RETURN_IF_ERROR(statistics.WriteMembers(json));
    json.EndObject();
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(ForEachLeaf(place, top, batch_rank, add));
  if (text.empty())
    return internal::Invalid(KeyText(top),
                             " holds no tensor to take statistics of");
  return arguments.Has("json") ? FinishLine(json.EndList().EndObject()) : text;
}

absl::StatusOr<std::string> Text(const Arguments& arguments) {
  TDICT_ASSIGN_OR_RETURN(const Entry root,
                         OpenPath(arguments.Path(0), Purpose::kStored));
  // A bare tensor has no key, so its index may stand in the place of one.
  const bool keyless = root.kind() != EntryKind::kDict &&
                       arguments.operands().size() == 2 &&
                       ParseIndex(arguments.Operand(1)).ok();
  const std::string_view key = keyless ? "" : arguments.Operand(1);
  TDICT_ASSIGN_OR_RETURN(
      const std::vector<IndexItem> index,
      AsMisuse(ParseIndex(arguments.Operand(keyless ? 1 : 2))));
  TDICT_ASSIGN_OR_RETURN(const Place whole, Locate(root, key));
  TDICT_ASSIGN_OR_RETURN(const Place place, Narrow(whole, index));

  const int64_t most =
      arguments.Has("all") ? std::numeric_limits<int64_t>::max() : 1000;
  if (!arguments.Has("stats")) return ValuesText(place, ParseKey(key), most);
  return StatisticsText(arguments, place, ParseKey(key),
                        index.empty() ? whole.parent.rank() : 0, most);
}

absl::StatusOr<Verdict> Show(const Arguments& arguments) {
  if (!arguments.Has("stats") &&
      (arguments.Has("json") || arguments.Has("per-element")))
    return Misuse("--json and --per-element need --stats");
  TDICT_ASSIGN_OR_RETURN(const std::string text, Text(arguments));
  TDICT_RETURN_IF_ERROR(Print(text));
  return Verdict::kGood;
}

}  // namespace

Command ShowCommand() {
  return {
      "show",
      "Print values, or statistics of them.",
      "PATH [KEY [INDEX]]",
      1,
      3,
      {{"stats", "",
        "print the min, max, mean, std and counts, not the values"},
       {"per-element", "",
        "with --stats, over the batch for each trailing element"},
       {"json", "", "with --stats, print one JSON object"},
       {"all", "", "print every element, even of more than 1000"}},
      R"(INDEX is as in NumPy. For a dict, it indexes the batch dimensions of every leaf.
The KEY of the root is /.

  tdict show runs/replay next/obs '-3:, :4'
  tdict show runs/replay / 17
  tdict show --stats model.safetensors
)",
      Show};
}

}  // namespace tdict::cli
