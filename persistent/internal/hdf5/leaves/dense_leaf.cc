#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal::h5 {
namespace {

// Calls `visit` with a window for each piece of an array. They come in order,
// and have all of its dimensions.
absl::Status ForEachWindow(
    DType dtype, Dims shape,
    absl::FunctionRef<absl::Status(const Window&)> visit) {
  const int64_t most = kPieceBytes / ElementSize(dtype);
  if (Product(shape) <= most) return visit(Window::Whole(shape));
  return CutRows(shape, 0, shape[0], most, [&](Piece piece) {
    const Window cut = WindowOf(shape, piece);
    Window window = Window::Whole(shape);
    for (size_t d = 0; d < cut.origin.size(); ++d) {
      window.origin[d] = cut.origin[d];
      window.axes[d].size = d + 1 < cut.origin.size() ? 1 : cut.axes[0].size;
    }
    return visit(window);
  });
}

absl::StatusOr<Tensor> TensorOf(const Entry& entry) {
  if (const auto* tensor = entry.As<Tensor>()) return *tensor;
  return Invalid("cannot write ", KindName(entry.kind()), " to a tensor");
}

}  // namespace

absl::StatusOr<std::shared_ptr<DenseLeaf>> DenseLeaf::Open(Dataset dataset) {
  const LibraryLock lock;
  DType dtype = dataset.type().dtype;
  TDICT_ASSIGN_OR_RETURN(const Value name,
                         ReadAttribute(dataset.id(), kDTypeAttribute));
  if (!name.is_null()) {
    TDICT_ASSIGN_OR_RETURN(const DType named, ReadDType(&name));
    if (ElementSize(named) != ElementSize(dtype))
      return DataLoss("a dataset of ", dtype, " cannot hold ", named);
    dtype = named;
  }
  return std::make_shared<DenseLeaf>(std::move(dataset), dtype);
}

absl::StatusOr<std::shared_ptr<DenseLeaf>> DenseLeaf::Create(
    const std::shared_ptr<Session>& session, DType dtype, Dims shape,
    const H5DatasetOptions& options) {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(
      Dataset dataset,
      Dataset::Create(
          session, [&] { return NumberType(dtype); }, shape, options));
  if (dataset.type().dtype != dtype) {
    TDICT_RETURN_IF_ERROR(session->Modify(Session::Change::kContent, [&] {
      return WriteAttribute(dataset.id(), kDTypeAttribute, DTypeName(dtype));
    }));
  }
  return std::make_shared<DenseLeaf>(std::move(dataset), dtype);
}

absl::StatusOr<Tensor> DenseLeaf::Read(const Box& box) const {
  TDICT_ASSIGN_OR_RETURN(Tensor packed, Tensor::Empty(dtype_, box.count));
  TDICT_RETURN_IF_ERROR(dataset_.Read(box, WritableData(packed)));
  return packed;
}

absl::Status DenseLeaf::WriteRun(int64_t position, const Tensor& tensor) const {
  if (tensor.numel() == 0) return absl::OkStatus();
  return ForEachWindow(
      dtype_, tensor.shape(), [&](const Window& window) -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(const Tensor piece,
                               ViewOf(tensor, window).Contiguous());
        return dataset_.WriteRun(
            std::exchange(position, position + piece.numel()), BytesOf(piece));
      });
}

absl::Status DenseLeaf::ForEachPiece(
    absl::FunctionRef<absl::Status(const Tensor&)> visit) const {
  return ForEachWindow(
      dtype_, shape(), [&](const Window& window) -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(const Selection selection,
                               Selection::Of(shape(), window, nullptr));
        TDICT_ASSIGN_OR_RETURN(const Tensor piece, Read(selection.box));
        return visit(piece);
      });
}

absl::StatusOr<EntryInfo> DenseLeaf::Describe(const Part& part) const {
  return EntryInfo{
      .kind = EntryKind::kTensor, .dtype = dtype_, .shape = part.Show(shape())};
}

absl::StatusOr<Entry> DenseLeaf::Read(const Part& part) const {
  TDICT_ASSIGN_OR_RETURN(const Selection selection,
                         Selection::Of(shape(), part.window, part.rows));
  TDICT_ASSIGN_OR_RETURN(Tensor packed, Read(selection.box));
  if (selection.arrangement.IsWhole(packed.shape())) return packed;
  Tensor arranged = ViewOf(packed, selection.arrangement);
  if (arranged.is_contiguous()) return arranged;
  return arranged.Clone();
}

absl::StatusOr<bool> DenseLeaf::ReadInto(const Part& part,
                                         absl::Span<const int64_t> places,
                                         const Tensor& out) const {
  if (out.numel() == 0) return true;
  TDICT_ASSIGN_OR_RETURN(const Selection selection,
                         Selection::Of(shape(), part.window, part.rows));
  const std::optional<Target> target =
      selection.Into(WritableData(out), out.strides(), places);
  if (target) TDICT_RETURN_IF_ERROR(dataset_.ReadInto(selection.box, *target));
  return target.has_value();
}

void DenseLeaf::ListPages(const Part& part, PageList& pages) const {
  const absl::StatusOr<Selection> selection =
      Selection::Of(shape(), part.window, part.rows);
  if (selection.ok()) dataset_.ListPages(selection->box, pages);
}

absl::StatusOr<Id> DenseLeaf::Write(const Part& part, const Entry& source,
                                    CheckRewrite /*check*/, Phase phase) const {
  TDICT_ASSIGN_OR_RETURN(Tensor tensor, TensorOf(source));
  const Window window = part.window.Extended(shape());
  const Shape selected = Part{part.batch_size, window, part.rows}.shape();
  // The batch dimensions line up, and the rest broadcast.
  const int batch_rank = static_cast<int>(part.window.axes.size());
  while (tensor.shape().size() < selected.size() &&
         tensor.rank() >= batch_rank) {
    TDICT_ASSIGN_OR_RETURN(tensor, tensor.Unsqueeze(batch_rank));
  }
  if (phase == Phase::kCheck) {
    if (window.Repeats())
      return Precondition(
          "cannot write to an expanded view, whose elements repeat");
    TDICT_RETURN_IF_ERROR(dataset_.CheckWritable());
    TDICT_RETURN_IF_ERROR(CheckSource(dtype_, selected, tensor));
    TDICT_RETURN_IF_ERROR(dataset_.CheckRepresentable(tensor));
    return Id();
  }
  while (tensor.shape().size() > selected.size())
    tensor = ViewOf(tensor, Window::Select(tensor.shape(), 0, 0));
  TDICT_ASSIGN_OR_RETURN(tensor, tensor.Expand(selected));
  if (tensor.numel() > 0)
    TDICT_RETURN_IF_ERROR(WritePieces(window, part.rows, tensor));
  return Id();
}

absl::Status DenseLeaf::WritePieces(const Window& window, const Rows* rows,
                                    const Tensor& source) const {
  return ForEachWindow(
      dtype_, source.shape(), [&](const Window& piece) -> absl::Status {
        Window within = piece;
        std::optional<Rows> some_rows;
        if (rows != nullptr) {
          const int dim = rows->dim();
          some_rows.emplace(dim, rows->positions().subspan(
                                     std::exchange(within.origin[dim], 0),
                                     piece.axes[dim].size));
        }
        TDICT_ASSIGN_OR_RETURN(
            Selection selection,
            Selection::Of(shape(), window.Then(within),
                          some_rows ? &*some_rows : nullptr));
        Tensor elements = ViewOf(source, piece);
        for (int a = 0; a < elements.rank(); ++a) {
          // Rows of an added dimension are all one row, and the last wins.
          if (Window::Axis& axis = selection.arrangement.axes[a];
              axis.step == 0)
            elements = ViewOf(
                elements, Window::Narrow(elements.shape(), a,
                                         std::exchange(axis.size, 1) - 1, 1));
        }
        if (elements.is_contiguous() &&
            selection.arrangement.IsWhole(selection.box.count))
          return dataset_.Write(selection.box, elements.data());
        TDICT_ASSIGN_OR_RETURN(const Tensor packed,
                               Tensor::Empty(dtype_, selection.box.count));
        TDICT_RETURN_IF_ERROR(
            WriteChecked(ViewOf(packed, selection.arrangement), elements));
        return dataset_.Write(selection.box, packed.data());
      });
}

absl::StatusOr<Id> DenseLeaf::PrepareAppend(Dims /*batch_size*/,
                                            const Entry& rows,
                                            CheckRewrite check,
                                            Phase phase) const {
  TDICT_ASSIGN_OR_RETURN(const Tensor tensor, TensorOf(rows));
  if (tensor.dtype() != dtype_ ||
      WithSize(tensor.shape(), 0, shape()[0]) != shape())
    return Invalid("cannot append ", TypeString(tensor), " to ",
                   TypeString(dtype_, shape()));
  TDICT_RETURN_IF_ERROR(dataset_.CheckWritable());
  TDICT_RETURN_IF_ERROR(dataset_.CheckRepresentable(tensor));
  if (dataset_.CanGrow(tensor.shape()[0])) return Id();
  if (dataset_.space_rank() == 0)
    return Precondition(
        "its rows are part of its HDF5 type, and so cannot grow");
  TDICT_RETURN_IF_ERROR(check(/*keeps_type=*/true));
  TDICT_RETURN_IF_ERROR(dataset_.CheckCopyable());
  return phase == Phase::kCheck ? Id() : dataset_.CopyAppendable();
}

absl::Status DenseLeaf::Append(Dims /*batch_size*/, const Entry& rows,
                               int64_t count) {
  const int64_t end = Product(shape());
  TDICT_RETURN_IF_ERROR(Grow(count));
  return WriteRun(end, *rows.As<Tensor>());
}

}  // namespace tdict::internal::h5
