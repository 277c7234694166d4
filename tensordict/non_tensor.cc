#include "tdict/tensordict/non_tensor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict {

// What all the views of one NonTensor share. A write of another value to a part
// of a uniform one spreads it out, which its views then see.
struct NonTensor::Cells {
  Value uniform;
  std::optional<std::vector<Value>> each;
  int64_t count = 1;

  const Value& at(int64_t cell) const { return each ? (*each)[cell] : uniform; }
};

namespace {

using internal::Dims;
using internal::Invalid;

absl::Status CheckCount(Dims shape) {
  TDICT_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  // Nested lists cost memory for the dimensions before an empty one, too.
  const Dims listed =
      shape.first(std::find(shape.begin(), shape.end(), 0) - shape.begin());
  if (std::max(count, internal::Product(listed)) <= kMaxNonTensorElements)
    return absl::OkStatus();
  return internal::Exhausted(
      "shape ", ShapeToString(shape),
      " is too large for a non-tensor value per element; the limit is ",
      kMaxNonTensorElements);
}

bool Flatten(const Value& value, Dims shape, std::vector<Value>& values) {
  if (shape.empty()) {
    values.push_back(value);
    return true;
  }
  const auto* list = value.As<Value::List>();
  return list != nullptr && std::ssize(*list) == shape[0] &&
         std::all_of(list->begin(), list->end(), [&](const Value& item) {
           return Flatten(item, shape.subspan(1), values);
         });
}

Value Nest(const NonTensor& values, Dims shape, int64_t& next) {
  if (shape.empty()) return values.at(next++);
  Value::List list;
  list.reserve(shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i)
    list.push_back(Nest(values, shape.subspan(1), next));
  return list;
}

absl::Span<const int64_t> Elements(const Tensor& table) {
  return absl::MakeConstSpan(reinterpret_cast<const int64_t*>(table.data()),
                             table.numel());
}

}  // namespace

NonTensor::NonTensor(Value value)
    : cells_(std::make_shared<Cells>(Cells{.uniform = std::move(value)})) {}

absl::StatusOr<NonTensor> NonTensor::PerElement(std::vector<Value> values,
                                                const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const Shape inferred,
                         internal::InferShape(shape, {std::ssize(values)}));
  TDICT_RETURN_IF_ERROR(CheckCount(inferred));
  NonTensor result = internal::NonTensorAccess::Uniform(Value(), inferred);
  result.cells_->each = std::move(values);
  return result;
}

absl::StatusOr<NonTensor> NonTensor::FromLists(const Value& lists, int rank) {
  Shape shape;
  for (const Value* level = &lists; std::ssize(shape) < rank;) {
    const auto* list = level != nullptr ? level->As<Value::List>() : nullptr;
    shape.push_back(list != nullptr ? std::ssize(*list) : 0);
    level = shape.back() > 0 ? list->data() : nullptr;
  }
  std::vector<Value> values;
  if (!Flatten(lists, shape, values))
    return Invalid(lists, " is not ", rank,
                   " levels of lists of equal lengths");
  return PerElement(std::move(values), shape);
}

bool NonTensor::is_uniform() const { return !cells_->each; }

const Value& NonTensor::at(int64_t position) const {
  if (is_uniform()) return cells_->uniform;
  int64_t cell = offset_;
  for (size_t d = shape_.size(); d-- > 0; position /= shape_[d])
    cell += position % shape_[d] * strides_[d];
  return cells_->at(cell);
}

Value NonTensor::ToValue() const {
  int64_t next = 0;
  return is_uniform() ? at(0) : Nest(*this, shape_, next);
}

NonTensor NonTensor::AsReadOnly() const {
  NonTensor view = *this;
  view.read_only_ = true;
  return view;
}

namespace internal {

NonTensor NonTensorAccess::Uniform(Value value, const Shape& shape) {
  NonTensor result(std::move(value));
  result.shape_ = shape;
  result.strides_ = RowMajorStrides(shape);
  result.cells_->count = Product(shape);
  return result;
}

NonTensor NonTensorAccess::View(const NonTensor& base, const Window& window) {
  NonTensor view = base;
  view.shape_.clear();
  view.strides_.clear();
  view.offset_ +=
      window.Apply(base.shape_, base.strides_, view.shape_, view.strides_);
  return view;
}

NonTensor NonTensorAccess::Clone(const NonTensor& source) {
  if (source.is_uniform()) return Uniform(source.at(0), source.shape_);
  NonTensor copy = Uniform(Value(), source.shape_);
  std::vector<Value>& values = copy.cells_->each.emplace();
  ForEachOffset(source.shape_, source.strides_, [&](int64_t cell) {
    values.push_back(source.cells_->at(source.offset_ + cell));
  });
  return copy;
}

NonTensor NonTensorAccess::Reshape(const NonTensor& source,
                                   const Shape& shape) {
  std::optional<Shape> strides =
      ViewStrides(source.shape_, source.strides_, shape);
  if (!strides) return Reshape(Clone(source).AsReadOnly(), shape);
  NonTensor view = source;
  view.shape_ = shape;
  view.strides_ = *std::move(strides);
  return view;
}

absl::StatusOr<Tensor> NonTensorAccess::Positions(const NonTensor& values,
                                                  const Rows* rows) {
  const Shape shape = rows != nullptr
                          ? WithSize(values.shape_, rows->dim(), rows->size())
                          : values.shape_;
  TDICT_RETURN_IF_ERROR(CheckCount(shape));
  const Shape strides = rows != nullptr
                            ? WithSize(values.strides_, rows->dim(), 0)
                            : values.strides_;
  const int64_t inner =
      rows != nullptr ? Product(Dims(shape).subspan(rows->dim() + 1)) : 1;
  std::vector<int64_t> cells;
  ForEachOffset(shape, strides, [&](int64_t cell) {
    if (rows != nullptr)
      cell += rows->positions()[std::ssize(cells) / inner % rows->size()] *
              values.strides_[rows->dim()];
    cells.push_back(values.offset_ + cell);
  });
  return Tensor::FromValues<int64_t>(cells, shape);
}

absl::StatusOr<NonTensor> NonTensorAccess::Gather(const NonTensor& source,
                                                  const Rows& rows) {
  if (source.is_uniform())
    return Uniform(source.at(0),
                   WithSize(source.shape_, rows.dim(), rows.size()));
  TDICT_ASSIGN_OR_RETURN(const Tensor cells, Positions(source, &rows));
  std::vector<Value> values;
  values.reserve(cells.numel());
  for (const int64_t cell : Elements(cells))
    values.push_back(source.cells_->at(cell));
  return NonTensor::PerElement(std::move(values), cells.shape());
}

absl::StatusOr<NonTensor> NonTensorAccess::Joined(
    absl::Span<const NonTensor* const> parts, Join join, int dim) {
  const NonTensor& first = *parts[0];
  const bool stacking = join == Join::kStack;
  Shape shape = first.shape_;
  if (stacking) shape.insert(shape.begin() + dim, 0);
  shape[dim] = 0;
  bool uniform = true;
  for (const NonTensor* part : parts) {
    if (part->shape_.size() != first.shape_.size() ||
        part->shape_ !=
            (stacking ? first.shape_
                      : WithSize(first.shape_, dim, part->shape_[dim]))) {
      return Invalid("cannot join non-tensor values of shapes ",
                     ShapeToString(first.shape_), " and ",
                     ShapeToString(part->shape_));
    }
    shape[dim] += stacking ? 1 : part->shape_[dim];
    uniform = uniform && part->is_uniform() && part->at(0) == first.at(0);
  }
  if (uniform) return Uniform(first.at(0), shape);
  TDICT_RETURN_IF_ERROR(CheckCount(shape));
  std::vector<Value> values;
  const int64_t outer = Product(Dims(shape).first(dim));
  for (int64_t i = 0; i < outer; ++i) {
    for (const NonTensor* part : parts) {
      const int64_t inner = Product(Dims(part->shape_).subspan(dim));
      for (int64_t j = 0; j < inner; ++j)
        values.push_back(part->at(i * inner + j));
    }
  }
  return NonTensor::PerElement(std::move(values), shape);
}

absl::Status NonTensorAccess::CheckWrite(const NonTensor& to, const Rows* rows,
                                         const NonTensor& source) {
  if (to.is_uniform() && source.is_uniform() && to.at(0) == source.at(0))
    return absl::OkStatus();
  const Shape shape = rows != nullptr
                          ? WithSize(to.shape_, rows->dim(), rows->size())
                          : to.shape_;
  if (!source.is_uniform() && source.shape_ != shape) {
    return Invalid("cannot write non-tensor values of shape ",
                   ShapeToString(source.shape_), " to ", ShapeToString(shape));
  }
  if (!to.read_only_ && !IsBroadcast(to.shape_, to.strides_))
    return CheckCount({to.cells_->count});
  TDICT_ASSIGN_OR_RETURN(const Tensor cells, Positions(to, rows));
  int64_t position = 0;
  for (const int64_t cell : Elements(cells)) {
    if (to.cells_->at(cell) != source.at(position++)) {
      return Precondition(
          "cannot change non-tensor values that are expanded, or came from a "
          "file or another process; Set() new ones");
    }
  }
  return absl::OkStatus();
}

absl::Status NonTensorAccess::Write(const NonTensor& to, const Rows* rows,
                                    const NonTensor& source) {
  NonTensor::Cells& cells = *to.cells_;
  if (to.read_only_) return absl::OkStatus();
  if (to.is_uniform() && source.is_uniform()) {
    if (to.at(0) == source.at(0)) return absl::OkStatus();
    if (rows == nullptr && Product(to.shape_) == cells.count) {
      cells.uniform = source.at(0);
      return absl::OkStatus();
    }
  }
  const NonTensor from = source.cells_ == to.cells_ ? Clone(source) : source;
  TDICT_ASSIGN_OR_RETURN(const Tensor positions, Positions(to, rows));
  int64_t position = 0;
  for (const int64_t cell : Elements(positions)) {
    const Value& value = from.at(position++);
    if (cells.at(cell) == value) continue;
    if (!cells.each) cells.each.emplace(cells.count, cells.uniform);
    (*cells.each)[cell] = value;
  }
  return absl::OkStatus();
}

bool NonTensorAccess::Equal(const NonTensor& a, const NonTensor& b) {
  if (a.is_uniform() && b.is_uniform()) return a.at(0) == b.at(0);
  if (!a.is_uniform() && !b.is_uniform() && a.shape_ != b.shape_) return false;
  const int64_t count = Product((a.is_uniform() ? b : a).shape_);
  for (int64_t i = 0; i < count; ++i) {
    if (a.at(i) != b.at(i)) return false;
  }
  return true;
}

}  // namespace internal

}  // namespace tdict
