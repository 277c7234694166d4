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

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/notation.h"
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

class Viewer {
 public:
  Viewer(bool statistics, bool all, int64_t total_bytes)
      : statistics_(statistics),
        most_(all ? std::numeric_limits<int64_t>::max() : 1000),
        total_bytes_(total_bytes) {}

  absl::Status Add(const Place& place, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, place.Describe());
    if (info.kind == EntryKind::kDict) return AddDict(place, key);
    const bool numeric =
        info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested;
    if (statistics_ && !numeric) return absl::OkStatus();
    const std::string type = absl::StrReplaceAll(
        internal::TypeString(info.dtype, info.shape), {{"-1", "*"}});
    absl::StrAppend(&text_, KeyText(key), "  ", numeric ? type : "");
    TDICT_ASSIGN_OR_RETURN(
        const std::string body,
        internal::Annotate(
            statistics_ ? StatisticsText(place,
                                         [&](int64_t bytes) {
                                           bar_.Report(done_bytes_ += bytes,
                                                       total_bytes_)
                                               .IgnoreError();
                                         })
                        : LeafText(place, info),
            KeyText(key)));
    const bool own_lines = !statistics_ && !info.shape.empty();
    absl::StrAppend(&text_,
                    !numeric    ? ""
                    : own_lines ? "\n"
                                : "  ",
                    body, "\n");
    return absl::OkStatus();
  }

  const std::string& text() const { return text_; }

 private:
  absl::Status AddDict(const Place& place, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                           place.parent.GetDict(place.name));
    if (const std::optional<int> dim = StackDim(dict)) {
      TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                             dict.Unbind(*dim));
      for (size_t i = 0; i < members.size(); ++i) {
        TDICT_ASSIGN_OR_RETURN(const Place member, Place::Holding(members[i]));
        TDICT_RETURN_IF_ERROR(Add(member, key.Child(absl::StrCat(i))));
      }
      return absl::OkStatus();
    }
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           dict.backend().Keys());
    for (const std::string& name : names)
      TDICT_RETURN_IF_ERROR(Add({dict, name}, key.Child(name)));
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> LeafText(const Place& place,
                                       const EntryInfo& info) const {
    if (info.kind == EntryKind::kTensor) return ElementsText(place, most_);
    TDICT_ASSIGN_OR_RETURN(const Entry entry, place.Get());
    if (const auto* values = entry.As<NonTensor>())
      return values->ToValue().ToString(std::max<int64_t>(most_, 4000));
    if (const auto* opaque = entry.As<Opaque>())
      return "opaque: " + internal::Printable(opaque->description);

    const NestedTensor& nested = *entry.As<NestedTensor>();
    std::vector<std::string> lines;
    for (int64_t i = 0; i < nested.size(); ++i) {
      if (i == 3 && nested.size() > 6 &&
          std::max(nested.numel(), nested.size()) > most_) {
        lines.emplace_back("...");
        i = nested.size() - 3;
      }
      TDICT_ASSIGN_OR_RETURN(const Tensor component, nested.Component(i));
      TDICT_ASSIGN_OR_RETURN(const Place held, Place::Holding(component));
      TDICT_ASSIGN_OR_RETURN(const std::string elements,
                             ElementsText(held, most_));
      lines.push_back(
          absl::StrCat(i, component.rank() > 1 ? ":\n" : ": ", elements));
    }
    return absl::StrJoin(lines, "\n");
  }

  bool statistics_;
  int64_t most_;
  int64_t total_bytes_;
  int64_t done_bytes_ = 0;
  ProgressBar bar_{"reading", ProgressBar::Work::kReading};
  std::string text_;
};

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

  const bool statistics = arguments.Has("stats");
  Viewer viewer(statistics, arguments.Has("all"),
                statistics ? DenseBytes(place) : 0);
  TDICT_RETURN_IF_ERROR(viewer.Add(place, ParseKey(key)));
  if (statistics && viewer.text().empty())
    return internal::Invalid(KeyText(ParseKey(key)),
                             " holds no tensor to take statistics of");
  return viewer.text();
}

absl::StatusOr<Verdict> Show(const Arguments& arguments) {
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
        "print the min, max, mean and NaN count in place of the values"},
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
