#include "tdict/io/internal/episodes/table.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/lazy_concat.h"

namespace tdict::internal {
namespace {

// Adds what one episode has of `field` to a dict of one row.
using AddCells = absl::Status (*)(const Field& field, OpenedEpisode& episode,
                                  TensorDict& row);

absl::StatusOr<Entry> OneValue(const Value& value) {
  return NonTensor::PerElement(std::vector<Value>(1, value));
}

absl::StatusOr<Entry> AsCell(const Value& value, std::optional<DType> dtype) {
  if (!dtype) return OneValue(value);
  if (const auto* flag = value.As<bool>())
    return Tensor::Full(*dtype, {1}, *flag);
  if (const auto* integer = value.As<int64_t>())
    return Tensor::Full(*dtype, {1}, *integer);
  if (const auto* real = value.As<double>())
    return Tensor::Full(*dtype, {1}, *real);
  return Precondition("an attribute has changed since the file was opened");
}

absl::Status AddAttributes(const Field& field, OpenedEpisode& episode,
                           TensorDict& row) {
  if (field.columns.empty()) return absl::OkStatus();
  const bool leaf = field.kind != EntryKind::kDict;
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict keeper,
      leaf ? episode.ParentOf(field.key) : episode.Child(field.key));
  TDICT_ASSIGN_OR_RETURN(
      const Attributes attributes,
      keeper.backend().GetAttributes(leaf ? Owner(field.key.names().back())
                                          : kDictItself));
  for (const auto& [name, column] : field.columns) {
    const Attribute* attribute = FindAttribute(attributes, name);
    TDICT_ASSIGN_OR_RETURN(
        Entry cell, AsCell(attribute != nullptr ? attribute->value : Value(),
                           column.dtype));
    TDICT_RETURN_IF_ERROR(row.Set(field.key.Child(name), ReadOnlyEntry(cell)));
  }
  return absl::OkStatus();
}

// All of `leaf` as the one row of a column.
absl::StatusOr<Entry> AsRow(const Entry& leaf, const Field& field) {
  if (const auto* values = leaf.As<NonTensor>())
    return OneValue(values->ToValue());
  if (leaf.kind() == EntryKind::kNested)
    return Invalid(
        "it is nested, and has no row for each step; leave it out with "
        "`exclude`");
  const auto* tensor = leaf.As<Tensor>();
  if (tensor == nullptr) return leaf;
  if (field.VariesFrom(0)) return NestedTensor::FromComponents({*tensor});
  return tensor->Unsqueeze(0);
}

absl::Status AddData(const Field& field, OpenedEpisode& episode,
                     TensorDict& row) {
  if (field.role != Field::Role::kTable) return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(Entry cell, TensorDict::Create({1}));
  if (field.kind != EntryKind::kDict) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict parent,
                           episode.ParentOf(field.key));
    TDICT_ASSIGN_OR_RETURN(cell, parent.Get(field.key.names().back()));
    TDICT_ASSIGN_OR_RETURN(cell, AsRow(cell, field));
  }
  TDICT_RETURN_IF_ERROR(row.Set(field.key, ReadOnlyEntry(cell)));
  return SetAttributesAt(row, field.key, field.attributes);
}

// Adds the child `name`, unless it would be empty. Each of its rows is read
// when it is needed, since an attribute can be a whole robot model.
absl::Status AddColumns(const std::shared_ptr<const Survey>& survey,
                        std::string_view name, AddCells add,
                        TensorDict& table) {
  const auto open = [survey,
                     add](int64_t position) -> absl::StatusOr<TensorDict> {
    OpenedEpisode episode(survey->sources, position);
    TDICT_ASSIGN_OR_RETURN(TensorDict row, TensorDict::Create({1}));
    for (const Field& field : survey->fields)
      TDICT_RETURN_IF_ERROR(Annotate(add(field, episode, row), field.key));
    return row;
  };
  TDICT_ASSIGN_OR_RETURN(
      TensorDict columns,
      LazyConcat(survey->count(), open,
                 {.lengths = std::vector<int64_t>(survey->count(), 1),
                  .labels = survey->sources.names}));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, columns.Keys());
  if (keys.empty()) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(columns.SetEpisodeStarts({}));
  return table.Set(name, std::move(columns));
}

}  // namespace

absl::StatusOr<TensorDict> OpenTable(
    const std::shared_ptr<const Survey>& survey) {
  const std::vector<std::string>& names = survey->sources.names;
  TDICT_ASSIGN_OR_RETURN(const NonTensor name,
                         NonTensor::PerElement({names.begin(), names.end()}));
  TDICT_ASSIGN_OR_RETURN(const Tensor length,
                         Tensor::FromVector(survey->lengths));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict table,
      TensorDict::Create({survey->count()}, {{"name", name.AsReadOnly()},
                                             {"length", length.AsReadOnly()}}));
  TDICT_RETURN_IF_ERROR(AddColumns(survey, "attributes", AddAttributes, table));
  TDICT_RETURN_IF_ERROR(AddColumns(survey, "data", AddData, table));
  return table;
}

}  // namespace tdict::internal
