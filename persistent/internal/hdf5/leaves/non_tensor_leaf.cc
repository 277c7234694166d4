#include "tdict/persistent/internal/hdf5/leaves/non_tensor_leaf.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/values.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::string_view kJson = "json";

int64_t CountValues(const NonTensor& values) {
  return values.is_uniform() ? 1 : Product(values.shape());
}

bool IsAllPlainText(const NonTensor& values) {
  for (int64_t i = 0; i < CountValues(values); ++i) {
    if (!IsPlainText(values.at(i))) return false;
  }
  return true;
}

absl::Status CheckAllJson(const NonTensor& values) {
  for (int64_t i = 0; i < CountValues(values); ++i)
    TDICT_RETURN_IF_ERROR(CheckJson(values.at(i)));
  return absl::OkStatus();
}

template <typename T>
bool IsAll(absl::Span<const NonTensor> parts) {
  return std::ranges::all_of(parts, [](const NonTensor& values) {
    for (int64_t i = 0; i < CountValues(values); ++i) {
      if (values.at(i).As<T>() == nullptr) return false;
    }
    return true;
  });
}

// How a new dataset stores a value for each element.
struct Form {
  // One that holds all of `parts`: as Python would store them, or else as JSON.
  static absl::StatusOr<Form> For(absl::Span<const NonTensor> parts) {
    if (std::ranges::all_of(parts, IsAllPlainText)) return Form();
    if (IsAll<int64_t>(parts)) return Form{"<i8", sizeof(int64_t)};
    if (IsAll<double>(parts)) return Form{"<f8", sizeof(double)};
    if (IsAll<bool>(parts)) return Form{"|b1", sizeof(bool)};
    for (const NonTensor& values : parts)
      TDICT_RETURN_IF_ERROR(CheckAllJson(values));
    return Form{.json = true};
  }

  std::string_view numpy_code;  // Empty for strings.
  size_t item_size = 0;
  bool json = false;
};

absl::Status WriteValues(const Dataset& dataset, const Box& box,
                         const NonTensor& values, bool json) {
  std::vector<Value> encoded;
  for (int64_t i = 0; json && i < CountValues(values); ++i) {
    TDICT_ASSIGN_OR_RETURN(encoded.emplace_back(), ToJson(values.at(i)));
  }
  std::string items;
  for (int64_t i = 0; i < Product(box.count); ++i) {
    const int64_t at = values.is_uniform() ? 0 : i;
    if (!EncodeValue(dataset.type(), json ? encoded[at] : values.at(at), items))
      return Invalid("the dataset's type cannot hold ", values.at(at));
  }
  return dataset.Write(box, reinterpret_cast<const std::byte*>(items.data()));
}

absl::Status MarkAsStack(const Dataset& dataset) {
  return dataset.session()->Modify(Session::Change::kContent, [&] {
    return WriteAttribute(dataset.id(), kStackAttribute,
                          ListOf(dataset.shape()));
  });
}

// It gets no filters, which would see only the addresses of strings.
absl::StatusOr<Id> CreateValues(const std::shared_ptr<Session>& session,
                                const NonTensor& values, Dims shape,
                                const Form& form, bool appendable) {
  const LibraryLock lock;
  const auto make_type = [&] {
    return form.numpy_code.empty() ? TextType()
                                   : NumpyType(form.numpy_code, form.item_size);
  };
  TDICT_ASSIGN_OR_RETURN(
      const Dataset dataset,
      Dataset::Create(session, make_type, shape, {.appendable = appendable}));
  TDICT_RETURN_IF_ERROR(!form.json
                            ? MarkAsStack(dataset)
                            : session->Modify(Session::Change::kContent, [&] {
                                return WriteAttribute(
                                    dataset.id(), kEncodingAttribute, kJson);
                              }));
  TDICT_RETURN_IF_ERROR(
      WriteValues(dataset, Box::Whole(shape), values, form.json));
  return Id::Share(dataset.id());
}

class NonTensorLeaf final : public Leaf {
 public:
  NonTensorLeaf(Dataset dataset, bool json, bool stack)
      : dataset_(std::move(dataset)),
        json_(json),
        stack_(stack),
        one_value_(dataset_.type().is_numpy() && !stack) {}

  hid_t object() const override { return dataset_.id(); }

  Dims preferred_extent() const override {
    return Dims(dataset_.shape()).first(one_value_ ? 0 : dataset_.space_rank());
  }

  absl::StatusOr<EntryInfo> Describe(const Part& part) const override {
    return EntryInfo{.kind = EntryKind::kNonTensor,
                     .shape = IsPerElement(part.batch_size)
                                  ? part.Show(dataset_.shape())
                                  : part.window.shape()};
  }

  absl::StatusOr<Entry> Read(const Part& part) const override {
    if (!IsPerElement(part.batch_size)) return ReadUniform(part.shape());
    TDICT_ASSIGN_OR_RETURN(const Selection selection, Select(part));
    TDICT_ASSIGN_OR_RETURN(NonTensor packed, ReadEach(selection.box));
    if (selection.arrangement.IsWhole(packed.shape())) return packed;
    return NonTensorAccess::Clone(
        NonTensorAccess::View(packed, selection.arrangement));
  }

  absl::StatusOr<Id> Write(const Part& part, const Entry& source,
                           CheckRewrite check, Phase phase) const override {
    TDICT_ASSIGN_OR_RETURN(const NonTensor values, CheckSource(source));
    // Other rows of the leaf may be read and written back.
    const LibraryLock lock;
    if (!IsPerElement(part.batch_size) || !CanHold(values))
      return Rewrite(part, values, check, phase);
    TDICT_ASSIGN_OR_RETURN(const Selection selection, Select(part));
    TDICT_ASSIGN_OR_RETURN(const NonTensor packed, ReadEach(selection.box));
    TDICT_RETURN_IF_ERROR(
        WriteEntry(NonTensorAccess::View(packed, selection.arrangement),
                   nullptr, source, part.window.axes.size(), phase));
    if (phase == Phase::kCommit)
      TDICT_RETURN_IF_ERROR(
          WriteValues(dataset_, selection.box, packed, json_));
    return Id();
  }

  absl::StatusOr<Id> PrepareAppend(Dims batch_size, const Entry& rows,
                                   CheckRewrite check,
                                   Phase phase) const override {
    TDICT_ASSIGN_OR_RETURN(const NonTensor added, CheckSource(rows));
    const bool per_element = IsPerElement(batch_size);
    const Shape shape = per_element ? dataset_.shape()
                                    : WithSize(added.shape(), 0, batch_size[0]);
    if (!added.is_uniform() && WithSize(added.shape(), 0, shape[0]) != shape)
      return Invalid("cannot append non-tensor values of shape ",
                     ShapeToString(added.shape()), " to ",
                     ShapeToString(shape));
    if (per_element && CanHold(added)) {
      if (dataset_.CanGrow(added.shape()[0])) return Id();
      TDICT_RETURN_IF_ERROR(check(/*keeps_type=*/true));
      return phase == Phase::kCheck ? Id() : dataset_.CopyAppendable();
    }
    TDICT_ASSIGN_OR_RETURN(
        const NonTensor old,
        per_element ? ReadEach(Box::Whole(shape)) : ReadUniform(shape));
    if (!per_element && added.is_uniform() && old.at(0) == added.at(0))
      return Id();
    TDICT_RETURN_IF_ERROR(CheckNewType(per_element, check));
    TDICT_ASSIGN_OR_RETURN(const Form form, Form::For({old, added}));
    if (phase == Phase::kCheck) return Id();
    return CreateValues(dataset_.session(), old, shape, form,
                        /*appendable=*/true);
  }

  absl::Status Append(Dims batch_size, const Entry& rows,
                      int64_t count) override {
    // A list stays one value, even if the rows come to be as many as its items.
    one_value_ = !IsPerElement(batch_size);
    if (one_value_) return absl::OkStatus();
    const Box added = Box::Range(dataset_.shape(), batch_size[0], count);
    TDICT_RETURN_IF_ERROR(dataset_.Grow(count));
    if (stack_) TDICT_RETURN_IF_ERROR(MarkAsStack(dataset_));
    return WriteValues(dataset_, added, *rows.As<NonTensor>(), json_);
  }

 private:
  bool IsPerElement(Dims batch_size) const {
    return !one_value_ &&
           dataset_.space_rank() >= std::max<size_t>(batch_size.size(), 1) &&
           StartsWith(dataset_.shape(), batch_size);
  }

  bool CanHold(const NonTensor& values) const {
    if (json_) return dataset_.type().variable_length;
    for (int64_t i = 0; i < CountValues(values); ++i) {
      if (std::string item; !EncodeValue(dataset_.type(), values.at(i), item))
        return false;
    }
    return true;
  }

  // For values that the dataset's type cannot hold.
  absl::Status CheckNewType(bool per_element, CheckRewrite check) const {
    const ElementType& type = dataset_.type();
    if (per_element && !type.variable_length &&
        type.kind != ElementType::Kind::kNumpyNumber)
      return Precondition(
          "it holds strings of at most ", type.item_size,
          " bytes that do not end in their padding, and keeps its type; "
          "Set() replaces the whole leaf");
    return check(/*keeps_type=*/!per_element);
  }

  absl::StatusOr<NonTensor> CheckSource(const Entry& source) const {
    const auto* values = source.As<NonTensor>();
    if (values == nullptr)
      return Invalid("cannot write ", KindName(source.kind()),
                     " to a non-tensor value");
    TDICT_RETURN_IF_ERROR(dataset_.CheckWritable());
    if (json_) TDICT_RETURN_IF_ERROR(CheckAllJson(*values));
    return *values;
  }

  absl::StatusOr<Selection> Select(const Part& part) const {
    // A part of an array of strings would leak the rest.
    if (part.window.origin.size() > dataset_.space_rank())
      return Unimplemented("cannot index within an HDF5 array of strings");
    return Selection::Of(dataset_.shape(), part.window, part.rows);
  }

  absl::StatusOr<std::vector<Value>> Decode(const Box& box) const {
    TDICT_RETURN_IF_ERROR(dataset_.CheckWorthReading(Product(box.count)));
    TDICT_ASSIGN_OR_RETURN(
        std::vector<Value> values,
        DecodeValues(dataset_.type(), box.count, [&](std::byte* items) {
          return dataset_.Read(box, items);
        }));
    for (size_t i = 0; json_ && i < values.size(); ++i) {
      TDICT_ASSIGN_OR_RETURN(values[i],
                             ParseJson(*values[i].As<std::string>()));
    }
    return values;
  }

  absl::StatusOr<NonTensor> ReadEach(const Box& box) const {
    TDICT_ASSIGN_OR_RETURN(std::vector<Value> values, Decode(box));
    return NonTensor::PerElement(std::move(values), box.count);
  }

  absl::StatusOr<NonTensor> ReadUniform(const Shape& shape) const {
    TDICT_ASSIGN_OR_RETURN(std::vector<Value> values,
                           Decode(Box::Whole(dataset_.shape())));
    return NonTensorAccess::Uniform(Nest(std::move(values), dataset_.shape()),
                                    shape);
  }

  // Makes the write in memory, and stores the result if it differs.
  absl::StatusOr<Id> Rewrite(const Part& part, const NonTensor& source,
                             CheckRewrite check, Phase phase) const {
    const Shape batch_size(part.batch_size.begin(), part.batch_size.end());
    TDICT_ASSIGN_OR_RETURN(const NonTensor whole,
                           IsPerElement(batch_size)
                               ? ReadEach(Box::Whole(dataset_.shape()))
                               : ReadUniform(batch_size));
    TDICT_ASSIGN_OR_RETURN(
        const Selection selection,
        Selection::Of(whole.shape(), part.window, part.rows));
    if (selection.box.empty()) return Id();
    if (!selection.box.IsWithin(whole.shape()))
      return Precondition(
          "the batch size has changed since this view was taken");
    const NonTensor shown = NonTensorAccess::View(whole, part.window);
    TDICT_RETURN_IF_ERROR(
        NonTensorAccess::CheckWrite(shown, part.rows, source));
    const NonTensor before = NonTensorAccess::Clone(whole);
    TDICT_RETURN_IF_ERROR(NonTensorAccess::Write(shown, part.rows, source));
    if (NonTensorAccess::Equal(before, whole)) return Id();
    if (dataset_.is_field())
      return Precondition(
          "this field of an HDF5 compound cannot hold those values; use "
          "Materialize() and SaveH5()");
    TDICT_RETURN_IF_ERROR(CheckNewType(IsPerElement(batch_size), check));
    TDICT_RETURN_IF_ERROR(CheckStorable(whole));
    if (phase == Phase::kCheck) return Id();
    return CreateNonTensor(dataset_.session(), whole, dataset_.CanGrow(1));
  }

  Dataset dataset_;
  bool json_;
  bool stack_;  // Whether it has kStackAttribute.
  bool one_value_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Leaf>> OpenNonTensorLeaf(Dataset dataset) {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Value encoding,
                         ReadAttribute(dataset.id(), kEncodingAttribute));
  const bool json = encoding == Value(kJson) &&
                    dataset.type().kind == ElementType::Kind::kText;
  const bool stack = HasAttribute(dataset.id(), kStackAttribute);
  return std::make_shared<NonTensorLeaf>(std::move(dataset), json, stack);
}

absl::Status CheckStorable(const NonTensor& values) {
  return Form::For({values}).status();
}

absl::StatusOr<Id> CreateNonTensor(const std::shared_ptr<Session>& session,
                                   const NonTensor& values, bool appendable) {
  if (!values.is_uniform() && !values.shape().empty()) {
    TDICT_ASSIGN_OR_RETURN(const Form form, Form::For({values}));
    return CreateValues(session, values, values.shape(), form, appendable);
  }
  const std::optional<Literal> literal =
      Literal::Of(values.at(0), Literal::Form::kNumpy);
  if (!literal)
    return CreateValues(session, values, {}, {.json = true},
                        /*appendable=*/false);
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(
      const Dataset dataset,
      Dataset::Create(session, [&] { return literal->MakeType(); },
                      literal->shape(), {}));
  TDICT_RETURN_IF_ERROR(dataset.Write(
      Box::Whole(literal->shape()),
      reinterpret_cast<const std::byte*>(literal->bytes().data())));
  return Id::Share(dataset.id());
}

}  // namespace tdict::internal::h5
