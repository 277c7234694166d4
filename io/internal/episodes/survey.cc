#include "tdict/io/internal/episodes/survey.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"

namespace tdict::internal {
namespace {

// Each of these keeps a mapping, of which a process has about 65,000.
constexpr size_t kMostMappedFiles = 4096;

constexpr std::string_view kRemedy = "; leave it out with `exclude`";

std::optional<DType> NumberType(const Value& value) {
  if (value.As<bool>() != nullptr) return DType::kBool;
  if (value.As<int64_t>() != nullptr) return DType::kInt64;
  if (value.As<double>() != nullptr) return DType::kFloat64;
  return std::nullopt;
}

std::string InWords(EntryKind kind, DType dtype, const Shape& shape) {
  return kind == EntryKind::kTensor ? TypeString(dtype, shape)
                                    : std::string(KindName(kind));
}

// Moves the attributes in which the next episode differs to the columns.
void NoteAttributes(const Attributes& next, bool is_first, Field& field) {
  if (is_first) field.attributes = next;
  std::erase_if(field.attributes, [&](const auto& shared) {
    const Attribute* own = FindAttribute(next, shared->name);
    if (!field.key.empty() && own != nullptr && own->value == shared->value)
      return false;
    field.columns[shared->name].dtype = NumberType(shared->value);
    return true;
  });
  for (const auto& own : next) {
    if (FindAttribute(field.attributes, own->name) == nullptr)
      field.columns.try_emplace(own->name);
  }
  for (auto& [name, column] : field.columns) {
    const Attribute* own = FindAttribute(next, name);
    if (own == nullptr || NumberType(own->value) != column.dtype)
      column.dtype.reset();
  }
}

class Surveyor {
 public:
  Surveyor(Survey& survey, absl::Span<const Key> keys,
           absl::Span<const Key> exclude)
      : survey_(survey), keys_(keys), exclude_(exclude) {}

  absl::Status Add(int64_t episode) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict dict,
                           survey_.sources.open(episode));
    episode_ = episode;
    seen_.assign(survey_.fields.size(), false);
    TDICT_RETURN_IF_ERROR(AddChild(dict, {}));
    if (const auto missing = std::ranges::find(seen_, false);
        missing != seen_.end())
      return Invalid("it lacks ", survey_.fields[missing - seen_.begin()].key,
                     ", which ", FirstName(), " has", kRemedy);
    for (const Key& key : keys_) {
      if (!positions_.contains(key)) return NotFound("there is no key ", key);
    }
    return absl::OkStatus();
  }

 private:
  std::string FirstName() const { return Quote(survey_.sources.names[0]); }

  bool IsWanted(const Key& key) const {
    const auto covers = [&](const Key& prefix) {
      return IsWithin(key, prefix);
    };
    const auto leads_to = [&](const Key& end) { return IsWithin(end, key); };
    return std::ranges::none_of(exclude_, covers) &&
           (keys_.empty() || std::ranges::any_of(keys_, covers) ||
            std::ranges::any_of(keys_, leads_to));
  }

  // The field at `key`, which the first episode adds and the others must fit.
  absl::StatusOr<Field*> FieldFor(const Key& key, const EntryInfo& info) {
    if (episode_ == 0) {
      positions_[key] = survey_.fields.size();
      return &survey_.fields.emplace_back(Field{key, info.kind, info.dtype});
    }
    const auto position = positions_.find(key);
    if (position == positions_.end())
      return Invalid("it has ", key, ", which ", FirstName(), " lacks",
                     kRemedy);
    seen_[position->second] = true;
    Field& field = survey_.fields[position->second];
    const Shape first = field.items.empty() ? Shape() : field.items[0].shape;
    if (info.kind == field.kind && info.dtype == field.dtype &&
        info.shape.size() == first.size())
      return &field;
    return Invalid(key, " is ", InWords(info.kind, info.dtype, info.shape),
                   ", but in ", FirstName(), " it is ",
                   InWords(field.kind, field.dtype, first), kRemedy);
  }

  absl::Status AddChild(const TensorDict& dict, const Key& key) {
    TDICT_ASSIGN_OR_RETURN(Field * field,
                           FieldFor(key, {.kind = EntryKind::kDict}));
    TDICT_ASSIGN_OR_RETURN(const Attributes attributes,
                           dict.backend().GetAttributes(kDictItself));
    NoteAttributes(attributes, episode_ == 0, *field);
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           dict.backend().Keys());
    for (const std::string& name : names) {
      const Key below = key.Child(name);
      if (!IsWanted(below)) continue;
      TDICT_ASSIGN_OR_RETURN(Found found, FindEntry(dict, name));
      TDICT_RETURN_IF_ERROR(found.child
                                ? AddChild(*found.child, below)
                                : AddLeaf(dict, below, std::move(found.view)));
    }
    return absl::OkStatus();
  }

  absl::Status AddLeaf(const TensorDict& parent, const Key& key,
                       std::optional<Tensor> view) {
    const std::string& name = key.names().back();
    TDICT_ASSIGN_OR_RETURN(EntryInfo info, parent.Describe(name));
    TDICT_ASSIGN_OR_RETURN(Field * field, FieldFor(key, info));
    TDICT_ASSIGN_OR_RETURN(const Attributes attributes,
                           parent.backend().GetAttributes(name));
    NoteAttributes(attributes, episode_ == 0, *field);
    // A file in another format may have been inflated into memory.
    if (const EpisodeSources& sources = survey_.sources;
        sources.are_files && (sources.names.size() > kMostMappedFiles ||
                              !parent.backend().capabilities().in_one_file))
      view.reset();
    field->items.reserve(survey_.count());
    field->items.push_back({std::move(info.shape), std::move(view)});
    return absl::OkStatus();
  }

  Survey& survey_;
  absl::Span<const Key> keys_;
  absl::Span<const Key> exclude_;
  absl::flat_hash_map<Key, size_t> positions_;
  int64_t episode_ = 0;
  std::vector<bool> seen_;  // For each field, in this episode.
};

}  // namespace

bool Field::VariesFrom(size_t dim) const {
  return std::ranges::any_of(items, [&](const Item& item) {
    return Dims(item.shape).subspan(dim) != Dims(items[0].shape).subspan(dim);
  });
}

absl::StatusOr<Survey> TakeSurvey(EpisodeSources sources,
                                  absl::Span<const Key> keys,
                                  absl::Span<const Key> exclude) {
  Survey survey{.sources = std::move(sources)};
  Surveyor surveyor(survey, keys, exclude);
  for (int64_t i = 0; i < survey.count(); ++i) {
    if (const absl::Status status = surveyor.Add(i); !status.ok())
      return Annotate(status, Quote(survey.sources.names[i]));
  }
  return survey;
}

absl::StatusOr<TensorDict> OpenedEpisode::Child(const Key& key) {
  if (const auto known = children_.find(key); known != children_.end())
    return known->second;
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict, key.empty() ? sources_.open(position_) : ParentOf(key));
  if (!key.empty()) {
    TDICT_ASSIGN_OR_RETURN(dict, FindChild(dict, key.names().back()));
  }
  return children_.emplace(key, std::move(dict)).first->second;
}

}  // namespace tdict::internal
