#include "tdict/io/internal/episodes/roles.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// A size for each episode.
using Sizes = std::vector<int64_t>;

// Empty if the field has no such dimension.
Sizes SizesAlong(size_t dim, const Field& field) {
  Sizes sizes;
  for (const Field::Item& item : field.items) {
    if (dim < item.shape.size()) sizes.push_back(item.shape[dim]);
  }
  return sizes;
}

bool IsOneMore(const Sizes& larger, const Sizes& smaller) {
  return std::ranges::equal(larger, smaller,
                            [](int64_t a, int64_t b) { return a - 1 == b; });
}

// The tensors that have the same number of rows as each other in every episode.
struct Candidate {
  bool is_constant() const {
    return std::ranges::count(rows, rows[0]) == std::ssize(rows);
  }

  // Whether its leaves have the steps of `other` as their second dimension,
  // such as a length for each camera and step.
  bool IsTransposeOf(const Candidate& other) const {
    return is_constant() && rows[0] < other.rows[0] &&
           leaves.size() < other.leaves.size() &&
           std::ranges::all_of(
               leaves,
               [&](const Field* leaf) {
                 return SizesAlong(1, *leaf) == other.rows;
               });
  }

  Sizes rows;
  std::vector<const Field*> leaves;
};

std::vector<Candidate> ListCandidates(const Survey& survey) {
  std::vector<Candidate> candidates;
  absl::flat_hash_map<Sizes, size_t> positions;
  for (const Field& field : survey.fields) {
    const Sizes rows = SizesAlong(0, field);
    if (rows.empty() || field.kind == EntryKind::kNonTensor) continue;
    const auto [position, is_new] =
        positions.try_emplace(rows, positions.size());
    if (is_new) candidates.push_back({rows});
    candidates[position->second].leaves.push_back(&field);
  }
  return candidates;
}

// Whether `candidate` is plainly about whole episodes, and `other` about steps.
bool YieldsTo(const Candidate& candidate, const Candidate& other) {
  if (!candidate.is_constant()) return false;
  // One row is an initial state, unless it could be the one step before two.
  if (candidate.rows[0] == 1) return other.rows[0] > 2 || !other.is_constant();
  if (!other.is_constant() && candidate.leaves.size() <= other.leaves.size())
    return true;
  return candidate.IsTransposeOf(other);
}

absl::StatusOr<Sizes> InferLengths(const Survey& survey) {
  constexpr size_t kMostCandidates = 64;
  const std::vector<Candidate> all = ListCandidates(survey);
  if (all.empty()) return Invalid("the episodes have no tensor with rows");
  std::vector<Candidate> left = all;
  std::erase_if(left, [&](const Candidate& candidate) {
    return all.size() <= kMostCandidates &&
           std::ranges::any_of(all, std::bind_front(YieldsTo, candidate));
  });
  std::ranges::sort(left, {}, &Candidate::rows);
  if (left.size() == 1 ||
      (left.size() == 2 && IsOneMore(left[1].rows, left[0].rows) &&
       !(left[0].is_constant() && left[0].rows[0] == 1)))
    return left[0].rows;
  // The message shows an episode in which the first two differ.
  const auto shown = static_cast<size_t>(
      std::ranges::mismatch(left[0].rows, left[1].rows).in1 -
      left[0].rows.begin());
  std::vector<std::string> counts;
  for (const Candidate& candidate : absl::MakeSpan(left).subspan(0, 4))
    counts.push_back(absl::StrCat(candidate.leaves[0]->key, " has ",
                                  candidate.rows[shown], " rows"));
  return Invalid("the number of steps is in doubt: in ",
                 Quote(survey.sources.names[shown]), ", ",
                 absl::StrJoin(counts, " and "),
                 "; name a leaf with one row for each step in `steps`");
}

absl::StatusOr<Sizes> LengthsOf(const Key& key, const Survey& survey) {
  const auto field = std::ranges::find(survey.fields, key, &Field::key);
  if (field == survey.fields.end())
    return NotFound("`steps` is ", key, ", which the episodes do not have");
  Sizes rows = SizesAlong(0, *field);
  if (rows.empty())
    return Invalid("`steps` is ", key, ", which is not a leaf with rows");
  return rows;
}

}  // namespace

absl::Status AssignRoles(const Key& steps, Survey& survey) {
  TDICT_ASSIGN_OR_RETURN(survey.lengths, steps.empty()
                                             ? InferLengths(survey)
                                             : LengthsOf(steps, survey));
  for (Field& field : survey.fields) {
    const Sizes rows = SizesAlong(0, field);
    if (field.kind == EntryKind::kDict || rows == survey.lengths) continue;
    field.role = IsOneMore(rows, survey.lengths) ? Field::Role::kStepsAndNext
                                                 : Field::Role::kTable;
  }
  // A child goes to the table if it has entries, and they all go there.
  absl::flat_hash_map<Key, bool> has_steps;
  for (auto field = survey.fields.rbegin(); !field->key.empty(); ++field) {
    if (const auto known = has_steps.find(field->key);
        known != has_steps.end() && !known->second)
      field->role = Field::Role::kTable;
    const auto names = field->key.names();
    has_steps[Key(names.first(names.size() - 1))] |=
        field->role != Field::Role::kTable;
  }
  return absl::OkStatus();
}

}  // namespace tdict::internal
