#include "tdict/tools/cli/selection.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/episodes.h"
#include "tdict/io/internal/same_files.h"
#include "tdict/io/io.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backends/projection.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/lazy_cast.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/lost_attributes.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/source.h"

namespace tdict::cli {
namespace {

using internal::Annotate;

// The first size that all the tensors of `dict` share, or an error that names
// two which do not.
absl::StatusOr<int64_t> CommonRows(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(
      const std::vector<Key> keys,
      dict.Keys({.nested = true, .leaves_only = true, .tensors_only = true}));
  std::optional<int64_t> rows;
  for (const Key& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(key));
    if (info.shape.empty())
      return internal::Invalid(KeyText(key),
                               " has no rows; leave it out with --exclude");
    if (rows.value_or(info.shape[0]) != info.shape[0])
      return internal::Invalid(KeyText(key), " has ", info.shape[0],
                               " rows, but ", KeyText(keys[0]), " has ", *rows,
                               "; choose with --key or --exclude");
    rows = info.shape[0];
  }
  if (!rows) return internal::Invalid("there is no tensor to take rows of");
  return *rows;
}

// With `in_rows`, the result has a batch dimension.
absl::StatusOr<TensorDict> OpenSource(const Arguments& arguments,
                                      size_t position, bool in_rows) {
  TDICT_ASSIGN_OR_RETURN(const Entry root, OpenPath(arguments.Path(position)));
  const auto choose = [&]() -> absl::StatusOr<TensorDict> {
    TDICT_ASSIGN_OR_RETURN(TensorDict dict,
                           root.kind() == EntryKind::kDict
                               ? *root.As<TensorDict>()
                               : TensorDict::Create({}, {{"data", root}}));
    std::vector<Key> kept;
    std::vector<Key> dropped;
    for (const std::string_view text : arguments.All("key")) {
      TDICT_ASSIGN_OR_RETURN(kept.emplace_back(), FindKey(dict, text));
    }
    for (const std::string_view text : arguments.All("exclude")) {
      // A key that only some sources, or some members of a stack, have is a
      // good one to exclude.
      dropped.push_back(FindKey(dict, text).value_or(ParseKey(text)));
      if (arguments.operands().size() == 2 && !StackDim(dict))
        TDICT_RETURN_IF_ERROR(FindKey(dict, text).status());
    }
    if (!kept.empty()) {
      TDICT_ASSIGN_OR_RETURN(dict, dict.Select(kept));
    }
    if (!dropped.empty()) {
      TDICT_ASSIGN_OR_RETURN(dict, dict.Exclude(dropped));
    }
    if (!in_rows || dict.rank() > 0) return dict;
    TDICT_ASSIGN_OR_RETURN(const int64_t rows, CommonRows(dict));
    return internal::Project(dict, {.rows = rows});
  };
  return Annotate(choose(), arguments.Operand(position));
}

// The number of its source for each row of `joined`, under `name`.
absl::StatusOr<TensorDict> EpisodeNumbers(const TensorDict& joined,
                                          const std::string& name) {
  std::vector<int64_t> starts = *ConcatStarts(joined);
  starts.push_back(joined.batch_size()[0]);
  std::vector<TensorDict> episodes;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const Shape shape =
        internal::WithSize(joined.batch_size(), 0, starts[i + 1] - starts[i]);
    TDICT_ASSIGN_OR_RETURN(Tensor number,
                           internal::Repeated(DType::kInt64, shape, i));
    TDICT_ASSIGN_OR_RETURN(
        episodes.emplace_back(),
        TensorDict::Create(shape, {{name, std::move(number)}}));
  }
  return LazyConcat(std::move(episodes));
}

void WarnOfOrder(absl::Span<const std::string> names) {
  const auto late = std::ranges::is_sorted_until(names, internal::NaturalLess);
  if (late == names.end()) return;
  Complain(absl::StrCat("warning: the sources are joined as given, with ",
                        late[-1], " before ", *late,
                        "; --episodes takes a folder in natural order"));
}

// Warns once that the sources differ in their attributes.
class AttributeWatch {
 public:
  absl::Status See(const TensorDict& source, int64_t position,
                   std::string_view name) {
    // Only the first pass over the sources counts, which is on one thread.
    if (position != seen_) return absl::OkStatus();
    if (seen_++ == 0) first_ = source;
    TDICT_ASSIGN_OR_RETURN(const std::optional<std::string> label,
                           FindDifferingAttribute(first_, source));
    if (!label) return absl::OkStatus();
    seen_ = -1;
    Complain(absl::StrCat("warning: ", name, " differs in the attribute ",
                          *label,
                          ", and a join keeps only the first source's; "
                          "--episodes keeps those of each"));
    return absl::OkStatus();
  }

 private:
  TensorDict first_;
  int64_t seen_ = 0;
};

absl::StatusOr<TensorDict> Join(const Arguments& arguments, int64_t count) {
  LazyConcatOptions options;
  options.labels.assign(arguments.operands().begin(),
                        arguments.operands().end() - 1);
  WarnOfOrder(options.labels);
  std::vector<std::filesystem::path> paths(count);
  for (size_t i = 0; i < paths.size(); ++i) paths[i] = arguments.Path(i);
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict joined,
      LazyConcat(
          count,
          [arguments, watch = std::make_shared<AttributeWatch>(),
           same = internal::SameFiles(paths, /*written=*/false)](
              int64_t i) -> absl::StatusOr<TensorDict> {
            TDICT_ASSIGN_OR_RETURN(TensorDict source,
                                   OpenSource(arguments, i, true));
            TDICT_RETURN_IF_ERROR(same.Check(i));
            TDICT_RETURN_IF_ERROR(watch->See(source, i, arguments.Operand(i)));
            return source;
          },
          options));
  const std::string name(arguments.Last("episode-key").value_or("episode"));
  if (joined.Contains(name))
    return internal::AlreadyExists("the sources already have the key ",
                                   internal::Quote(name),
                                   "; choose another with --episode-key");
  TDICT_ASSIGN_OR_RETURN(const TensorDict numbers,
                         EpisodeNumbers(joined, name));
  return internal::Project(joined, {.added = {{name, numbers}}});
}

absl::StatusOr<TensorDict> JoinEpisodes(const Arguments& arguments) {
  if (arguments.operands().size() > 2)
    return Misuse(
        "--episodes takes one source; put its pattern in quotes, so that the "
        "shell leaves it alone");
  if (arguments.Has("rows") || arguments.Has("episode-key"))
    return Misuse("--episodes cannot be combined with --rows or --episode-key");
  EpisodesOptions options{
      .only = ParseKey(arguments.Last("only").value_or("")),
      .steps = ParseKey(arguments.Last("steps").value_or(""))};
  for (const std::string_view text : arguments.All("key"))
    options.keys.push_back(ParseKey(text));
  for (const std::string_view text : arguments.All("exclude"))
    options.exclude.push_back(ParseKey(text));
  absl::StatusOr<TensorDict> dataset =
      OpenEpisodes(arguments.Path(0), *arguments.Last("episodes"), options);
  if (dataset.ok()) return dataset;
  return absl::Status(dataset.status().code(),
                      absl::StrReplaceAll(dataset.status().message(),
                                          {{"`steps`", "--steps"},
                                           {"`exclude`", "--exclude"}}));
}

absl::StatusOr<TensorDict> JoinOrOpen(const Arguments& arguments,
                                      bool in_rows) {
  if (arguments.Has("episodes")) return JoinEpisodes(arguments);
  if (arguments.Has("only") || arguments.Has("steps"))
    return Misuse("--only and --steps need --episodes");
  const int64_t count = std::ssize(arguments.operands()) - 1;
  return count > 1 || arguments.Has("episode-key")
             ? Join(arguments, count)
             : OpenSource(arguments, 0, in_rows);
}

absl::StatusOr<TensorDict> Cast(const TensorDict& dict,
                                absl::Span<const std::string_view> requests) {
  // Each applies to the tensors at and below its key, or without one to all
  // floats.
  std::vector<std::pair<std::optional<Key>, DType>> rules;
  for (const std::string_view request : requests) {
    const size_t equals = request.rfind('=');
    TDICT_ASSIGN_OR_RETURN(const DType dtype,
                           AsMisuse(ParseDType(request.substr(equals + 1))));
    rules.emplace_back(std::nullopt, dtype);
    if (equals == std::string_view::npos) continue;
    TDICT_ASSIGN_OR_RETURN(rules.back().first,
                           FindKey(dict, request.substr(0, equals)));
  }
  return LazyCast(dict, [&](const Key& key, DType own) {
    DType dtype = own;
    for (const auto& [prefix, wanted] : rules) {
      if (prefix ? internal::IsWithin(key, *prefix) : IsFloating(own))
        dtype = wanted;
    }
    return dtype;
  });
}

}  // namespace

absl::StatusOr<TensorDict> SelectSources(const Arguments& arguments) {
  TDICT_ASSIGN_OR_RETURN(
      const std::vector<IndexItem> rows,
      AsMisuse(ParseIndex(arguments.Last("rows").value_or(""))));
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, JoinOrOpen(arguments, !rows.empty()));
  if (!rows.empty()) {
    TDICT_ASSIGN_OR_RETURN(dict, Annotate(dict.Index(rows), "--rows"));
  }
  return arguments.Has("cast") ? Cast(dict, arguments.All("cast")) : dict;
}

}  // namespace tdict::cli
