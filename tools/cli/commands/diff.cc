#include "tdict/tools/cli/commands/diff.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/mismatch.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/progress.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {
namespace {

std::string InWords(const EntryInfo& info) {
  if (info.kind == EntryKind::kTensor)
    return internal::TypeString(info.dtype, info.shape);
  if (info.kind == EntryKind::kNested)
    return absl::StrCat(info.shape[0], " nested components of ", info.dtype);
  return std::string(internal::KindName(info.kind));
}

class Differ {
 public:
  Differ(const Arguments& arguments, Tolerance tolerance, int64_t total_bytes)
      : arguments_(arguments),
        tolerance_(tolerance),
        total_bytes_(total_bytes) {}

  absl::Status Compare(const Place& a, const Place& b, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo first, a.Describe());
    TDICT_ASSIGN_OR_RETURN(const EntryInfo second, b.Describe());
    if (first.kind != EntryKind::kDict && second.kind != EntryKind::kDict)
      TDICT_RETURN_IF_ERROR(
          CompareAttributes(a.parent, a.name, b.parent, b.name, key));
    const bool dense = first.kind == EntryKind::kTensor;
    if (first.kind != second.kind ||
        (first.dtype != second.dtype && !arguments_.Has("any-dtype")) ||
        (dense && first.shape != second.shape) ||
        (first.kind == EntryKind::kNested && first.shape[0] != second.shape[0]))
      return Note(key, InWords(first), " against ", InWords(second));
    if (dense) {
      TDICT_ASSIGN_OR_RETURN(const internal::Array x, a.AsArray());
      TDICT_ASSIGN_OR_RETURN(const internal::Array y, b.AsArray());
      return CompareArrays(x, y, key);
    }
    TDICT_ASSIGN_OR_RETURN(const Entry x, a.Get());
    TDICT_ASSIGN_OR_RETURN(const Entry y, b.Get());
    if (first.kind == EntryKind::kDict)
      return CompareDicts(*x.As<TensorDict>(), *y.As<TensorDict>(), key);
    if (first.kind == EntryKind::kNested)
      return CompareNested(*x.As<NestedTensor>(), *y.As<NestedTensor>(), key);
    if (first.kind == EntryKind::kOpaque)
      return CompareOpaque(*x.As<Opaque>(), *y.As<Opaque>(), key);
    return CompareValues(*x.As<NonTensor>(), *y.As<NonTensor>(), key);
  }

  const std::string& text() const { return text_; }

 private:
  template <typename... Pieces>
  absl::Status Note(const Key& key, const Pieces&... pieces) {
    absl::StrAppend(&text_, KeyText(key), ": ", pieces..., "\n");
    return absl::OkStatus();
  }

  absl::Status CompareDicts(const TensorDict& a, const TensorDict& b,
                            const Key& key) {
    if (a.batch_size() != b.batch_size()) {
      TDICT_RETURN_IF_ERROR(Note(key, "batch size ",
                                 ShapeToString(a.batch_size()), " against ",
                                 ShapeToString(b.batch_size())));
      if (StackDim(a) || StackDim(b)) return absl::OkStatus();
    } else if (a.names() != b.names()) {
      TDICT_RETURN_IF_ERROR(Note(key, "the names of the dimensions differ"));
    }
    // Only its members show the keys that a lazy stack has in some of them.
    if (const std::optional<int> dim = StackDim(a) ? StackDim(a) : StackDim(b))
      return CompareMembers(a, b, *dim, key);
    TDICT_RETURN_IF_ERROR(CompareAttributes(a, {}, b, {}, key));
    TDICT_RETURN_IF_ERROR(CompareEpisodes(a, b, key));

    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> in_a,
                           a.backend().Keys());
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> in_b,
                           b.backend().Keys());
    for (const std::string& name : in_a)
      TDICT_RETURN_IF_ERROR(b.Contains(name)
                                ? Compare({a, name}, {b, name}, key.Child(name))
                                : OnlyIn(0, key.Child(name)));
    for (const std::string& name : in_b) {
      if (!a.Contains(name)) TDICT_RETURN_IF_ERROR(OnlyIn(1, key.Child(name)));
    }
    return absl::OkStatus();
  }

  absl::Status CompareAttributes(const TensorDict& a, const Key& in_a,
                                 const TensorDict& b, const Key& in_b,
                                 const Key& key) {
    if (!arguments_.Has("attrs")) return absl::OkStatus();
    std::array<internal::Attributes, 2> lists;
    TDICT_ASSIGN_OR_RETURN(lists[0], internal::AttributesAt(a, in_a));
    TDICT_ASSIGN_OR_RETURN(lists[1], internal::AttributesAt(b, in_b));
    for (size_t side = 0; side < lists.size(); ++side) {
      for (const auto& own : lists[side]) {
        const internal::Attribute* other =
            internal::FindAttribute(lists[1 - side], own->name);
        const std::string label = "attribute " + internal::Quote(own->name);
        if (other == nullptr) {
          TDICT_RETURN_IF_ERROR(
              Note(key, label, " only in ",
                   internal::Printable(arguments_.Operand(side))));
        } else if (side == 0 && (own->is_opaque || other->is_opaque)) {
          TDICT_RETURN_IF_ERROR(Note(key, label, " cannot be compared"));
        } else if (side == 0 && own->value != other->value) {
          TDICT_RETURN_IF_ERROR(
              Note(key, label, " is ", own->value, " against ", other->value));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status CompareEpisodes(const TensorDict& a, const TensorDict& b,
                               const Key& key) {
    if (!arguments_.Has("attrs")) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> x, a.GetEpisodeStarts());
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> y, b.GetEpisodeStarts());
    if (x == y) return absl::OkStatus();
    return Note(key, "episodes start at ",
                Value(Value::List(x.begin(), x.end())), " against ",
                Value(Value::List(y.begin(), y.end())));
  }

  absl::Status OnlyIn(size_t side, const Key& key) {
    return Note(key, "only in ", internal::Printable(arguments_.Operand(side)));
  }

  absl::Status CompareMembers(const TensorDict& a, const TensorDict& b, int dim,
                              const Key& key) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> first, a.Unbind(dim));
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> second, b.Unbind(dim));
    for (size_t i = 0; i < first.size(); ++i)
      TDICT_RETURN_IF_ERROR(
          CompareDicts(first[i], second[i], key.Child(absl::StrCat(i))));
    return absl::OkStatus();
  }

  absl::Status CompareArrays(const internal::Array& a, const internal::Array& b,
                             const Key& key) {
    if (a.shape() != b.shape())
      return Note(key, "shape ", ShapeToString(a.shape()), " against ",
                  ShapeToString(b.shape()));
    Mismatch mismatch(tolerance_);
    TDICT_RETURN_IF_ERROR(
        ForEachPiece({a, b}, [&](absl::Span<const Tensor> pieces) {
          TDICT_RETURN_IF_ERROR(
              bar_.Report(done_bytes_ += pieces[0].nbytes(), total_bytes_));
          return mismatch.Add(pieces[0], pieces[1]);
        }));
    return mismatch.found() ? Note(key, mismatch.Text(a.shape()))
                            : absl::OkStatus();
  }

  absl::Status CompareNested(const NestedTensor& a, const NestedTensor& b,
                             const Key& key) {
    for (int64_t i = 0; i < a.size(); ++i) {
      TDICT_ASSIGN_OR_RETURN(const Tensor x, a.Component(i));
      TDICT_ASSIGN_OR_RETURN(const Tensor y, b.Component(i));
      TDICT_RETURN_IF_ERROR(CompareArrays(
          internal::Array(x), internal::Array(y), key.Child(absl::StrCat(i))));
    }
    return absl::OkStatus();
  }

  absl::Status CompareOpaque(const Opaque& a, const Opaque& b, const Key& key) {
    if (a.description != b.description ||
        a.bytes.has_value() != b.bytes.has_value())
      return Note(key, "different opaque values");
    if (a.bytes)
      return CompareArrays(internal::Array(*a.bytes), internal::Array(*b.bytes),
                           key);
    // Saying nothing would pass it for equal.
    return Note(key,
                "cannot be compared: ", internal::Printable(a.description));
  }

  absl::Status CompareValues(const NonTensor& a, const NonTensor& b,
                             const Key& key) {
    const bool uniform = a.is_uniform() && b.is_uniform();
    if (!uniform && a.shape() != b.shape())
      return Note(key, "shape ", ShapeToString(a.shape()), " against ",
                  ShapeToString(b.shape()));
    for (int64_t i = 0; i < (uniform ? 1 : internal::Product(a.shape())); ++i) {
      if (a.at(i) != b.at(i))
        return Note(key, a.at(i), " against ", b.at(i),
                    uniform ? "" : " at " + PositionText(i, a.shape()));
    }
    return absl::OkStatus();
  }

  const Arguments& arguments_;
  Tolerance tolerance_;
  int64_t total_bytes_;
  int64_t done_bytes_ = 0;
  ProgressBar bar_{"comparing", ProgressBar::Work::kReading};
  std::string text_;
};

// The only leaf at or below `place`, or else `place`.
Place OnlyLeaf(const Place& place) {
  const absl::StatusOr<TensorDict> dict = place.parent.GetDict(place.name);
  const std::vector<Key> keys = dict.ok()
                                    ? dict->Keys().value_or(std::vector<Key>())
                                    : std::vector<Key>();
  return keys.size() == 1 ? OnlyLeaf({*dict, keys[0].names()[0]}) : place;
}

absl::StatusOr<std::string> Differences(const Arguments& arguments) {
  Tolerance tolerance;
  TDICT_ASSIGN_OR_RETURN(tolerance.absolute, arguments.Number("atol"));
  TDICT_ASSIGN_OR_RETURN(tolerance.relative, arguments.Number("rtol"));
  std::array<Place, 2> sides;
  std::array<bool, 2> bare{};
  for (size_t i = 0; i < sides.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Entry root, OpenPath(arguments.Path(i)));
    bare[i] = root.kind() != EntryKind::kDict;
    TDICT_ASSIGN_OR_RETURN(
        sides[i],
        internal::Annotate(Locate(root, bare[i] ? "" : arguments.Operand(2)),
                           arguments.Operand(i)));
  }
  // As in a conversion, a bare tensor stands for the only leaf of a dict.
  if (bare[0] != bare[1])
    sides[size_t{bare[0]}] = OnlyLeaf(sides[size_t{bare[0]}]);
  Differ differ(arguments, tolerance, DenseBytes(sides[0]));
  TDICT_RETURN_IF_ERROR(
      differ.Compare(sides[0], sides[1], ParseKey(arguments.Operand(2))));
  return differ.text();
}

absl::StatusOr<Verdict> Diff(const Arguments& arguments) {
  TDICT_ASSIGN_OR_RETURN(const std::string text, Differences(arguments));
  TDICT_RETURN_IF_ERROR(Print(text));
  return text.empty() ? Verdict::kGood : Verdict::kBad;
}

}  // namespace

Command DiffCommand() {
  return {
      "diff",
      "Compare two datasets, in any formats.",
      "A B [KEY]",
      2,
      3,
      {{"atol", "X", "the absolute tolerance; by default 0"},
       {"rtol", "X", "the relative tolerance; by default 0"},
       {"any-dtype", "", "compare the values of leaves whose dtypes differ"},
       {"attrs", "", "compare the attributes and episode boundaries too"}},
      R"(Prints a line for each difference, and nothing if there is none. Elements are
equal if |a - b| <= atol + rtol * |b|, or both are NaN. Key order does not count.

  tdict diff runs/replay replay.h5
  tdict diff --any-dtype --rtol 1e-3 full.safetensors half.safetensors
)",
      Diff};
}

}  // namespace tdict::cli
