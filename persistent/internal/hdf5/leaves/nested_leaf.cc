#include "tdict/persistent/internal/hdf5/leaves/nested_leaf.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"

namespace tdict::internal::h5 {
namespace {

using Positions = absl::Span<const int64_t>;

std::vector<int64_t> Sequence(int64_t first, int64_t count) {
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

// What the two ways of storing components have in common.
class NestedLeaf : public Leaf {
 public:
  std::optional<Dims> extent() const final {
    return Dims(index().shape()).first(1);
  }
  bool Fits(Dims batch_size) const final {
    return batch_size.empty() || batch_size[0] == size();
  }

  absl::StatusOr<EntryInfo> Describe(const Part& part) const final {
    if (!part.window.origin.empty() && part.window.AxisOf(0) < 0) {
      TDICT_ASSIGN_OR_RETURN(const Shape component,
                             ComponentShape(part.window.origin[0]));
      return EntryInfo{.kind = EntryKind::kTensor,
                       .dtype = dtype(),
                       .shape = part.Show(Concat({1}, component))};
    }
    const int64_t count = part.window.origin.empty()
                              ? size()
                              : part.window.axes[part.window.AxisOf(0)].size;
    return EntryInfo{.kind = EntryKind::kNested,
                     .dtype = dtype(),
                     .shape = Concat({count}, common_shape())};
  }

  absl::StatusOr<Entry> Read(const Part& part) const final {
    TDICT_ASSIGN_OR_RETURN(const Loaded loaded, LoadPart(part));
    return loaded.rows != nullptr ? GatherEntry(loaded.shown, *loaded.rows)
                                  : loaded.shown;
  }

  absl::StatusOr<Id> Write(const Part& part, const Entry& source,
                           CheckRewrite /*check*/, Phase phase) const final {
    TDICT_RETURN_IF_ERROR(index().CheckWritable());
    if (part.window.Repeats())
      return Precondition(
          "cannot write to an expanded view, whose elements repeat");
    const LibraryLock lock;
    TDICT_ASSIGN_OR_RETURN(const Loaded loaded, LoadPart(part));
    TDICT_RETURN_IF_ERROR(WriteEntry(loaded.shown, loaded.rows, source,
                                     part.window.axes.size(), phase));
    if (phase == Phase::kCommit)
      TDICT_RETURN_IF_ERROR(Store(loaded.positions, loaded.components));
    return Id();
  }

  absl::StatusOr<Id> PrepareAppend(Dims /*batch_size*/, const Entry& rows,
                                   CheckRewrite check,
                                   Phase phase) const final {
    const auto* added = rows.As<NestedTensor>();
    if (added == nullptr)
      return Invalid("cannot append ", KindName(rows.kind()),
                     " to a nested tensor");
    TDICT_RETURN_IF_ERROR(index().CheckWritable());
    if (added->dtype() != dtype() || !Admits(*added))
      return Invalid("cannot append ", added->ToString(), " to components of ",
                     TypeString(dtype(), common_shape()));
    if (CanGrow(*added)) return Id();
    TDICT_RETURN_IF_ERROR(check(/*keeps_type=*/true));
    return phase == Phase::kCheck ? Id() : CopyAppendable();
  }

 protected:
  // The dataset that has a row for each component.
  virtual const Dataset& index() const = 0;
  virtual DType dtype() const = 0;
  // With -1 for a size that may vary.
  virtual Shape common_shape() const = 0;
  virtual absl::StatusOr<Shape> ComponentShape(int64_t position) const = 0;
  virtual absl::StatusOr<NestedTensor> Load(Positions positions) const = 0;
  // `components` have the shapes that are stored.
  virtual absl::Status Store(Positions positions,
                             const NestedTensor& components) const = 0;
  virtual bool CanGrow(const NestedTensor& added) const = 0;
  virtual absl::StatusOr<Id> CopyAppendable() const = 0;

  int64_t size() const { return index().shape()[0]; }

 private:
  struct Loaded {
    std::vector<int64_t> positions;
    NestedTensor components;
    // The part is this view of the components, or these rows of it.
    Entry shown;
    const Rows* rows;
  };

  absl::StatusOr<Loaded> LoadPart(const Part& part) const {
    Window window = part.window;
    const Rows* rows = part.rows;
    std::vector<int64_t> positions;
    if (window.origin.empty()) {
      TDICT_RETURN_IF_ERROR(index().CheckWorthReading(size()));
      positions = Sequence(0, size());
    } else if (const int a = window.AxisOf(0); a < 0) {
      positions = {std::exchange(window.origin[0], 0)};
    } else {
      const int64_t first = std::exchange(window.origin[0], 0);
      if (rows != nullptr && rows->dim() == a) {
        positions.assign(rows->positions().begin(), rows->positions().end());
        rows = nullptr;
      } else {
        TDICT_RETURN_IF_ERROR(index().CheckWorthReading(window.axes[a].size));
        positions = Sequence(0, window.axes[a].size);
      }
      for (int64_t& position : positions)
        position = first + position * window.axes[a].step;
      window.axes[a] = {0, std::ssize(positions), 1};
    }
    TDICT_ASSIGN_OR_RETURN(NestedTensor components, Load(positions));
    // A window that came from another process has met no component yet.
    for (int64_t i = 0; window.origin.size() > 1 && i < components.size();
         ++i) {
      TDICT_ASSIGN_OR_RETURN(const Tensor component, components.Component(i));
      TDICT_ASSIGN_OR_RETURN(
          const Selection within,
          Selection::Of(component.shape(), window.Without(0), nullptr));
      if (!within.box.empty() && !within.box.IsWithin(component.shape()))
        return DataLoss("a component that is ", TypeString(component),
                        " does not fit the batch size");
    }
    TDICT_ASSIGN_OR_RETURN(Entry shown, ViewEntry(components, window));
    return Loaded{std::move(positions), std::move(components), std::move(shown),
                  rows};
  }

  bool Admits(const NestedTensor& added) const {
    const Shape common = common_shape();
    if (added.component_rank() != std::ssize(common)) return false;
    for (int64_t i = 0; i < added.size(); ++i) {
      const absl::StatusOr<Tensor> component = added.Component(i);
      if (!component.ok() || !std::ranges::equal(common, component->shape(),
                                                 [](int64_t a, int64_t b) {
                                                   return a < 0 || a == b;
                                                 }))
        return false;
    }
    return true;
  }
};

class PackedLeaf final : public NestedLeaf {
 public:
  struct Parts {
    Id group;
    std::shared_ptr<DenseLeaf> values;
    std::shared_ptr<DenseLeaf> shapes;
    std::shared_ptr<DenseLeaf> offsets;
    std::optional<int> ragged_axis;
    Shape empty_shape;  // If jagged: that of a component of no length.
  };

  explicit PackedLeaf(Parts parts) : parts_(std::move(parts)) {}

  hid_t object() const override { return parts_.group.get(); }

  absl::Status Append(Dims /*batch_size*/, const Entry& rows,
                      int64_t count) override {
    const NestedTensor& added = *rows.As<NestedTensor>();
    const int64_t first = size();
    const int64_t offset = parts_.values->shape()[0];
    TDICT_RETURN_IF_ERROR(parts_.values->Grow(added.numel()));
    TDICT_RETURN_IF_ERROR(parts_.shapes->Grow(count));
    TDICT_RETURN_IF_ERROR(parts_.offsets->Grow(count));
    return Fill(first, offset, added);
  }

  // Writes new components from position `first`, and their values from
  // `offset`.
  absl::Status Fill(int64_t first, int64_t offset,
                    const NestedTensor& nested) const {
    std::vector<int64_t> offsets;
    for (int64_t i = 0; i < nested.size(); ++i) {
      TDICT_ASSIGN_OR_RETURN(const Tensor component, nested.Component(i));
      TDICT_RETURN_IF_ERROR(parts_.values->WriteRun(offset, component));
      offsets.push_back(std::exchange(offset, offset + component.numel()));
    }
    TDICT_ASSIGN_OR_RETURN(const Tensor shapes, nested.Shapes());
    TDICT_RETURN_IF_ERROR(
        parts_.shapes->WriteRun(first * nested.component_rank(), shapes));
    TDICT_ASSIGN_OR_RETURN(const Tensor starts, Tensor::FromValues<int64_t>(
                                                    offsets, {nested.size()}));
    return parts_.offsets->WriteRun(first, starts);
  }

  // An unlinked group of `datasets`, in the order of kNames.
  static absl::StatusOr<Id> MakeGroup(Session& session,
                                      const std::array<hid_t, 3>& datasets,
                                      std::optional<int> ragged_axis,
                                      Dims empty_shape) {
    Id group;
    TDICT_RETURN_IF_ERROR(
        session.Modify(Session::Change::kContent, [&]() -> absl::Status {
          TDICT_ASSIGN_OR_RETURN(group, CreateUnlinkedGroup(session.file()));
          for (size_t i = 0; i < kNames.size(); ++i)
            TDICT_RETURN_IF_ERROR(AddLink(group.get(), kNames[i], datasets[i]));
          if (ragged_axis) {
            TDICT_RETURN_IF_ERROR(WriteAttribute(
                group.get(), kRaggedAxisAttribute, *ragged_axis));
            TDICT_RETURN_IF_ERROR(WriteAttribute(
                group.get(), kEmptyShapeAttribute, ListOf(empty_shape)));
          }
          return WriteAttribute(group.get(), kEncodingAttribute,
                                kNestedEncoding);
        }));
    return group;
  }

  static constexpr std::array<const char*, 3> kNames = {"values", "shapes",
                                                        "offsets"};

 protected:
  const Dataset& index() const override { return parts_.shapes->dataset(); }
  DType dtype() const override { return parts_.values->dtype(); }

  Shape common_shape() const override {
    return parts_.ragged_axis
               ? WithSize(parts_.empty_shape, *parts_.ragged_axis, -1)
               : Shape(index().shape()[1], -1);
  }

  absl::StatusOr<Shape> ComponentShape(int64_t position) const override {
    Shape shape(index().shape()[1]);
    TDICT_RETURN_IF_ERROR(
        index().Read(Box::Range(index().shape(), position, 1),
                     reinterpret_cast<std::byte*>(shape.data())));
    TDICT_RETURN_IF_ERROR(AsDataLoss(CountElements(shape).status()));
    return shape;
  }

  absl::StatusOr<NestedTensor> Load(Positions positions) const override {
    index_prefetcher_.RequestIfCold(
        positions, [&](Positions some, PageList& pages) {
          for (const auto& leaf : {parts_.shapes, parts_.offsets})
            leaf->dataset().ListPages(Box::Listed(leaf->shape(), some), pages);
        });
    TDICT_ASSIGN_OR_RETURN(
        const Tensor shapes,
        parts_.shapes->Read(Box::Listed(index().shape(), positions)));
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                           ReadOffsets(positions));
    TDICT_ASSIGN_OR_RETURN(const int64_t total,
                           AsDataLoss(NestedTensor::CountValues(shapes)));
    TDICT_ASSIGN_OR_RETURN(const Tensor values,
                           Tensor::Empty(dtype(), {total}));
    TDICT_ASSIGN_OR_RETURN(const NestedTensor packed,
                           AsDataLoss(NestedTensor::Strided(values, shapes)));
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> starts,
                           packed.offsets().ToVector<int64_t>());
    values_prefetcher_.RequestIfCold(
        positions, [&](Positions some, PageList& pages) {
          for (const int64_t& position : some) {
            const int64_t i = &position - positions.data();
            parts_.values->dataset().ListPages(
                Box::Range(parts_.values->shape(), offsets[i],
                           starts[i + 1] - starts[i]),
                pages);
          }
        });
    // Components that follow each other in the file are one read.
    for (size_t first = 0, end = 1; first < offsets.size(); first = end++) {
      while (end < offsets.size() &&
             offsets[end] - (starts[end] - starts[first]) == offsets[first])
        ++end;
      TDICT_RETURN_IF_ERROR(parts_.values->dataset().Read(
          Box::Range(parts_.values->shape(), offsets[first],
                     starts[end] - starts[first]),
          WritableData(values) + starts[first] * ElementSize(dtype())));
    }
    return parts_.ragged_axis
               ? AsDataLoss(AsJagged(packed, *parts_.ragged_axis))
               : packed;
  }

  absl::Status Store(Positions positions,
                     const NestedTensor& components) const override {
    TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                           ReadOffsets(positions));
    for (int64_t i = 0; i < components.size(); ++i) {
      TDICT_ASSIGN_OR_RETURN(const Tensor component, components.Component(i));
      TDICT_RETURN_IF_ERROR(parts_.values->WriteRun(offsets[i], component));
    }
    return absl::OkStatus();
  }

  bool CanGrow(const NestedTensor& added) const override {
    return parts_.values->dataset().CanGrow(added.numel()) &&
           index().CanGrow(added.size()) &&
           parts_.offsets->dataset().CanGrow(added.size());
  }

  absl::StatusOr<Id> CopyAppendable() const override {
    TDICT_ASSIGN_OR_RETURN(const Id values,
                           parts_.values->dataset().CopyAppendable());
    TDICT_ASSIGN_OR_RETURN(const Id shapes,
                           parts_.shapes->dataset().CopyAppendable());
    TDICT_ASSIGN_OR_RETURN(const Id offsets,
                           parts_.offsets->dataset().CopyAppendable());
    return MakeGroup(*index().session(),
                     {values.get(), shapes.get(), offsets.get()},
                     parts_.ragged_axis, parts_.empty_shape);
  }

 private:
  absl::StatusOr<std::vector<int64_t>> ReadOffsets(Positions positions) const {
    TDICT_ASSIGN_OR_RETURN(
        const Tensor tensor,
        parts_.offsets->Read(Box::Listed(parts_.offsets->shape(), positions)));
    TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> offsets,
                           tensor.ToVector<int64_t>());
    if (std::ranges::any_of(offsets, [&](int64_t offset) {
          return offset < 0 || offset > parts_.values->shape()[0];
        }))
      return DataLoss(
          "a component starts outside the values of its nested tensor");
    return offsets;
  }

  absl::StatusOr<NestedTensor> AsJagged(const NestedTensor& strided,
                                        int axis) const {
    TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> components,
                           strided.Unbind());
    if (!components.empty())
      return NestedTensor::FromComponents(components, axis);
    TDICT_ASSIGN_OR_RETURN(const Tensor values,
                           Tensor::Empty(dtype(), parts_.empty_shape));
    TDICT_ASSIGN_OR_RETURN(const Tensor offsets,
                           Tensor::Zeros(DType::kInt64, {1}));
    return NestedTensor::Jagged(values, offsets, axis);
  }

  Parts parts_;
  // The places of the values are known only once the index has been read.
  Prefetcher index_prefetcher_;
  Prefetcher values_prefetcher_;
};

class SequenceLeaf final : public NestedLeaf {
 public:
  explicit SequenceLeaf(Dataset dataset) : dataset_(std::move(dataset)) {}

  hid_t object() const override { return dataset_.id(); }

  absl::Status Append(Dims /*batch_size*/, const Entry& rows,
                      int64_t count) override {
    TDICT_RETURN_IF_ERROR(dataset_.Grow(count));
    return Store(Sequence(size() - count, count), *rows.As<NestedTensor>());
  }

 protected:
  const Dataset& index() const override { return dataset_; }
  DType dtype() const override { return dataset_.type().dtype; }
  Shape common_shape() const override { return {-1}; }

  absl::StatusOr<Shape> ComponentShape(int64_t position) const override {
    TDICT_ASSIGN_OR_RETURN(const NestedTensor one, Load({position}));
    return Shape{one.numel()};
  }

  absl::StatusOr<NestedTensor> Load(Positions positions) const override {
    const LibraryLock lock;
    std::vector<hvl_t> sequences(positions.size());
    const absl::Cleanup free_all = [&] {
      for (const hvl_t& sequence : sequences) H5free_memory(sequence.p);
    };
    TDICT_RETURN_IF_ERROR(
        dataset_.Read(Box::Listed(dataset_.shape(), positions),
                      reinterpret_cast<std::byte*>(sequences.data())));
    std::vector<int64_t> lengths;
    lengths.reserve(sequences.size());
    for (const hvl_t& sequence : sequences)
      lengths.push_back(static_cast<int64_t>(sequence.len));
    TDICT_ASSIGN_OR_RETURN(
        const Tensor shapes,
        Tensor::FromValues<int64_t>(lengths, {std::ssize(lengths), 1}));
    TDICT_ASSIGN_OR_RETURN(
        const Tensor values,
        Tensor::Empty(dtype(), {std::accumulate(lengths.begin(), lengths.end(),
                                                int64_t{0})}));
    std::byte* next = WritableData(values);
    for (const hvl_t& sequence : sequences)
      next = std::copy_n(static_cast<const std::byte*>(sequence.p),
                         sequence.len * ElementSize(dtype()), next);
    return NestedTensor::Strided(values, shapes);
  }

  absl::Status Store(Positions positions,
                     const NestedTensor& components) const override {
    TDICT_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, components.Unbind());
    std::vector<hvl_t> sequences;
    for (Tensor& tensor : tensors) {
      TDICT_ASSIGN_OR_RETURN(tensor, tensor.Contiguous());
      sequences.push_back(
          {static_cast<size_t>(tensor.numel()), WritableData(tensor)});
    }
    return dataset_.Write(Box::Listed(dataset_.shape(), positions),
                          reinterpret_cast<const std::byte*>(sequences.data()));
  }

  bool CanGrow(const NestedTensor& added) const override {
    return dataset_.CanGrow(added.size());
  }

  absl::StatusOr<Id> CopyAppendable() const override {
    return dataset_.CopyAppendable();
  }

 private:
  Dataset dataset_;
};

absl::StatusOr<std::shared_ptr<DenseLeaf>> OpenPart(
    const std::shared_ptr<Session>& session, hid_t group, const char* name,
    size_t rank) {
  TDICT_ASSIGN_OR_RETURN(Id id, Own(H5Oopen(group, name, session->links()),
                                    "open a part of a nested tensor"));
  TDICT_ASSIGN_OR_RETURN(const bool outside, IsStoredOutside(id.get()));
  if (outside)
    return DataLoss("the ", name, " of a nested tensor are in another file");
  TDICT_ASSIGN_OR_RETURN(Dataset dataset,
                         Dataset::Open(session, std::move(id)));
  if (dataset.type().kind != ElementType::Kind::kNumber ||
      dataset.shape().size() != rank)
    return DataLoss("the ", name, " of a nested tensor must be numbers in ",
                    rank, " dimensions");
  return DenseLeaf::Open(std::move(dataset));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Leaf>> OpenNestedLeaf(
    const std::shared_ptr<Session>& session, Id group) {
  const LibraryLock lock;
  PackedLeaf::Parts parts;
  TDICT_ASSIGN_OR_RETURN(
      parts.values, OpenPart(session, group.get(), PackedLeaf::kNames[0], 1));
  TDICT_ASSIGN_OR_RETURN(
      parts.shapes, OpenPart(session, group.get(), PackedLeaf::kNames[1], 2));
  TDICT_ASSIGN_OR_RETURN(
      parts.offsets, OpenPart(session, group.get(), PackedLeaf::kNames[2], 1));
  const int64_t rank = parts.shapes->shape()[1];
  if (parts.shapes->dtype() != DType::kInt64 ||
      parts.offsets->dtype() != DType::kInt64 ||
      parts.shapes->shape()[0] != parts.offsets->shape()[0] || rank > kMaxRank)
    return DataLoss(
        "the shapes and offsets of a nested tensor must be int64, with a row "
        "for each component");
  TDICT_ASSIGN_OR_RETURN(const Value axis,
                         ReadAttribute(group.get(), kRaggedAxisAttribute));
  if (!axis.is_null()) {
    TDICT_ASSIGN_OR_RETURN(const int64_t ragged_axis,
                           ReadInteger(&axis, kRaggedAxisAttribute));
    TDICT_ASSIGN_OR_RETURN(const Value empty_shape,
                           ReadAttribute(group.get(), kEmptyShapeAttribute));
    TDICT_ASSIGN_OR_RETURN(parts.empty_shape,
                           ReadShape(&empty_shape, kEmptyShapeAttribute));
    if (ragged_axis < 0 || ragged_axis >= rank ||
        std::ssize(parts.empty_shape) != rank)
      return DataLoss("ragged axis ", ragged_axis,
                      " does not suit components of ", rank, " dimensions");
    parts.ragged_axis = static_cast<int>(ragged_axis);
  }
  parts.group = std::move(group);
  return std::make_shared<PackedLeaf>(std::move(parts));
}

std::shared_ptr<Leaf> OpenSequenceLeaf(Dataset dataset) {
  return std::make_shared<SequenceLeaf>(std::move(dataset));
}

absl::StatusOr<Id> CreateNested(const std::shared_ptr<Session>& session,
                                const NestedTensor& nested,
                                const H5DatasetOptions& options) {
  // The values have no rows for `chunk_rows` to count.
  H5DatasetOptions flat = options;
  flat.chunk_rows = 0;
  PackedLeaf::Parts parts{.ragged_axis = nested.ragged_axis()};
  if (parts.ragged_axis)
    parts.empty_shape =
        WithSize(nested.values().shape(), *parts.ragged_axis, 0);
  TDICT_ASSIGN_OR_RETURN(
      parts.values,
      DenseLeaf::Create(session, nested.dtype(), {nested.numel()}, flat));
  TDICT_ASSIGN_OR_RETURN(
      parts.shapes,
      DenseLeaf::Create(session, DType::kInt64,
                        {nested.size(), nested.component_rank()}, options));
  TDICT_ASSIGN_OR_RETURN(
      parts.offsets,
      DenseLeaf::Create(session, DType::kInt64, {nested.size()}, options));
  TDICT_ASSIGN_OR_RETURN(
      Id group,
      PackedLeaf::MakeGroup(*session,
                            {parts.values->object(), parts.shapes->object(),
                             parts.offsets->object()},
                            parts.ragged_axis, parts.empty_shape));
  TDICT_RETURN_IF_ERROR(PackedLeaf(std::move(parts)).Fill(0, 0, nested));
  return group;
}

}  // namespace tdict::internal::h5
