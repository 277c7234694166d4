#include "tdict/io/internal/episodes/steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/episodes/frames.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backends/projection.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/lazy_concat.h"

namespace tdict::internal {
namespace {

constexpr std::string_view kNext = "next";

// How one leaf of the steps is made from each episode.
struct Recipe {
  // Whether the episode's leaf is read from its file, and not from a view.
  bool NeedsFile(int64_t episode) const {
    const std::optional<Tensor>& view = field->items[episode].view;
    return !view || (conversion != nullptr && view->dtype() != field->dtype);
  }

  const Field* field;
  int64_t first_row = 0;
  std::shared_ptr<const Conversion> conversion;
};

// The rows of `recipe` in one episode, alone in a dict.
absl::StatusOr<TensorDict> RowsInFile(const Recipe& recipe, int64_t position,
                                      int64_t length, OpenedEpisode& episode) {
  const Field& field = *recipe.field;
  const std::string& name = field.key.names().back();
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent, episode.ParentOf(field.key));
  TDICT_ASSIGN_OR_RETURN(TensorDict alone, field.kind == EntryKind::kTensor
                                               ? parent.backend().Isolate(name)
                                               : parent.Select({Key(name)}));
  TDICT_RETURN_IF_ERROR(alone.SetBatchSize({field.items[position].shape[0]}));
  return alone.Index({Slice(recipe.first_row, recipe.first_row + length)});
}

// Null if the rows of `field` can be joined as they are.
absl::StatusOr<std::shared_ptr<const Conversion>> ConversionFor(
    const Field& field, const Survey& survey) {
  if (field.kind == EntryKind::kNested)
    return field.items[0].shape.size() == 2 ? ToComponents() : nullptr;
  if (field.kind == EntryKind::kTensor && field.VariesFrom(1))
    return ToComponents();
  const auto first = std::ranges::find_if(
      field.items, [](const Field::Item& item) { return item.shape[0] > 0; });
  const bool may_be_frames =
      field.kind == EntryKind::kNonTensor ||
      (field.dtype == DType::kUInt8 && field.items[0].shape.size() == 2);
  if (first == field.items.end() || !may_be_frames) return nullptr;
  const int64_t position = first - field.items.begin();
  OpenedEpisode episode(survey.sources, position);
  TDICT_ASSIGN_OR_RETURN(const TensorDict alone,
                         RowsInFile({&field}, position, 1, episode));
  TDICT_ASSIGN_OR_RETURN(const Entry row, alone.Get(field.key.names().back()));
  return StartsWithFrame(row) ? ToComponents() : nullptr;
}

// Makes the steps of any one episode.
class StepMaker {
 public:
  static absl::StatusOr<StepMaker> Create(
      std::shared_ptr<const Survey> survey) {
    StepMaker maker;
    maker.survey_ = std::move(survey);
    for (const auto role : {Field::Role::kSteps, Field::Role::kStepsAndNext}) {
      for (const Field& field : maker.survey_->fields)
        TDICT_RETURN_IF_ERROR(Annotate(maker.Add(field, role), field.key));
    }
    MemoryBackend::Of(maker.model_)
        ->PutAttributes(kDictItself, maker.survey_->sources.parent_attributes);
    return maker;
  }

  // The most leaves of one episode that are read from its file.
  int64_t CountLeavesInFile() const {
    int64_t most = 0;
    for (int64_t i = 0; i < survey_->count(); ++i) {
      most = std::max<int64_t>(
          most, std::ranges::count_if(recipes_, [&](const Recipe& recipe) {
            return recipe.NeedsFile(i);
          }));
    }
    return most;
  }

  absl::StatusOr<TensorDict> operator()(int64_t position) const {
    OpenedEpisode episode(survey_->sources, position);
    return MakeLevel(*MemoryBackend::Of(model_), position, episode);
  }

 private:
  // Adds `field` under its own key, or with kStepsAndNext under "next".
  absl::Status Add(const Field& field, Field::Role pass) {
    const bool next = pass == Field::Role::kStepsAndNext;
    if (field.key.empty() ||
        (next ? field.role != pass : field.role == Field::Role::kTable))
      return absl::OkStatus();
    Key key = next ? Key(kNext) : Key();
    for (const std::string& name : field.key.names()) key = key.Child(name);
    if (model_.Contains(key))
      return Invalid(
          "it has a row more than there are steps, which would give ", key,
          ", but the episodes have that key already");
    if (field.kind == EntryKind::kDict) {
      TDICT_RETURN_IF_ERROR(model_.Set(key, TensorDict()));
    } else {
      TDICT_ASSIGN_OR_RETURN(auto conversion, ConversionFor(field, *survey_));
      TDICT_RETURN_IF_ERROR(model_.Set(key, Value(recipes_.size())));
      recipes_.push_back({&field, int64_t{next}, std::move(conversion)});
    }
    return SetAttributesAt(model_, key, field.attributes);
  }

  // An entry that is in memory, or else one that is read when it is needed.
  using Made = std::variant<Entry, ProjectedEntry>;

  absl::StatusOr<Made> MakeLeaf(const Recipe& recipe, int64_t position,
                                OpenedEpisode& episode) const {
    const Field& field = *recipe.field;
    const std::string& name = field.key.names().back();
    const int64_t length = survey_->lengths[position];
    if (recipe.NeedsFile(position)) {
      TDICT_ASSIGN_OR_RETURN(TensorDict alone,
                             RowsInFile(recipe, position, length, episode));
      return ProjectedEntry{name, std::move(alone), recipe.conversion};
    }
    const Tensor& view = *field.items[position].view;
    const Tensor rows =
        ViewOf(view, Window::Narrow(view.shape(), 0, recipe.first_row, length));
    const auto conversion = view.dtype() != field.dtype ? FromBytes(field.dtype)
                                                        : recipe.conversion;
    if (conversion == nullptr) return Entry(rows);
    TDICT_ASSIGN_OR_RETURN(TensorDict alone,
                           TensorDict::Create({length}, {{name, rows}}));
    return ProjectedEntry{name, std::move(alone), conversion};
  }

  absl::StatusOr<TensorDict> MakeLevel(const MemoryBackend& model,
                                       int64_t position,
                                       OpenedEpisode& episode) const {
    const Shape batch_size = {survey_->lengths[position]};
    std::vector<Made> made;
    for (size_t i = 0; i < model.size(); ++i) {
      if (const auto* child = model.entry(i).As<TensorDict>()) {
        TDICT_ASSIGN_OR_RETURN(
            TensorDict level,
            MakeLevel(*MemoryBackend::Of(*child), position, episode));
        made.emplace_back(Entry(std::move(level)));
        continue;
      }
      const Value& number = model.entry(i).As<NonTensor>()->at(0);
      TDICT_ASSIGN_OR_RETURN(
          Made leaf,
          MakeLeaf(recipes_[*number.As<int64_t>()], position, episode));
      made.push_back(std::move(leaf));
    }
    if (std::ranges::none_of(made, &Made::index))
      return model.Derive(batch_size, {},
                          [&](size_t i) { return std::get<Entry>(made[i]); });
    std::vector<ProjectedEntry> entries;
    for (size_t i = 0; i < model.size(); ++i) {
      if (const Entry* entry = std::get_if<Entry>(&made[i])) {
        TDICT_ASSIGN_OR_RETURN(
            TensorDict alone,
            TensorDict::Create(batch_size, {{model.name(i), *entry}}));
        made[i] = ProjectedEntry{model.name(i), std::move(alone)};
      }
      entries.push_back(std::get<ProjectedEntry>(std::move(made[i])));
    }
    TDICT_ASSIGN_OR_RETURN(AttributeTable attributes, model.AllAttributes());
    return Assemble(batch_size, std::move(entries), std::move(attributes));
  }

  std::shared_ptr<const Survey> survey_;
  std::vector<Recipe> recipes_;
  // The keys and attributes of the steps. Each leaf is its recipe's position.
  TensorDict model_;
};

}  // namespace

absl::StatusOr<TensorDict> OpenSteps(
    const std::shared_ptr<const Survey>& survey) {
  TDICT_ASSIGN_OR_RETURN(const StepMaker make, StepMaker::Create(survey));
  const int64_t leaves_in_file = make.CountLeavesInFile();
  if (leaves_in_file == 0) {
    std::vector<TensorDict> episodes;
    for (int64_t i = 0; i < survey->count(); ++i) {
      TDICT_ASSIGN_OR_RETURN(episodes.emplace_back(), make(i));
    }
    return LazyConcat(std::move(episodes));
  }
  // An open leaf takes about 20 KiB, and an open file a descriptor.
  constexpr int64_t kMostOpenLeaves = 8192;
  constexpr int64_t kMostOpenFiles = 128;
  int64_t max_open = std::max<int64_t>(kMostOpenLeaves / leaves_in_file, 2);
  if (survey->sources.are_files) max_open = std::min(max_open, kMostOpenFiles);
  TDICT_ASSIGN_OR_RETURN(TensorDict steps,
                         LazyConcat(survey->count(), make,
                                    {.max_open = max_open,
                                     .lengths = survey->lengths,
                                     .labels = survey->sources.names}));
  std::vector<int64_t> starts;
  for (int64_t start = 0; const int64_t length : survey->lengths) {
    if (length > 0) starts.push_back(std::exchange(start, start + length));
  }
  TDICT_RETURN_IF_ERROR(steps.SetEpisodeStarts(starts));
  return steps;
}

}  // namespace tdict::internal
