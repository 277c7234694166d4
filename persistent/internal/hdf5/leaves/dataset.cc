#include "tdict/persistent/internal/hdf5/leaves/dataset.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/leaves/creation.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/internal/tree/array.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::string_view kOpening = "open a dataset";
constexpr std::string_view kCreating = "create a dataset";

bool IsVariable(const ElementType& type) {
  return type.variable_length || type.kind == ElementType::Kind::kSequence;
}

absl::Status CheckWithin(const Box& box, Dims shape) {
  if (box.IsWithin(shape)) return absl::OkStatus();
  return DataLoss("the selection reaches outside a dataset of shape ",
                  ShapeToString(shape));
}

}  // namespace

absl::StatusOr<bool> IsStoredOutside(hid_t dataset) {
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(dataset), kOpening));
  return H5Pget_layout(properties.get()) == H5D_VIRTUAL ||
         H5Pget_external_count(properties.get()) != 0;
}

absl::StatusOr<Dataset> Dataset::Open(std::shared_ptr<Session> session, Id id,
                                      absl::Span<const std::string> fields) {
  const LibraryLock lock;
  Dataset dataset;
  dataset.session_ = std::move(session);
  dataset.id_ = std::move(id);
  TDICT_ASSIGN_OR_RETURN(const Id stored,
                         Own(H5Dget_type(dataset.id()), kOpening));
  TDICT_ASSIGN_OR_RETURN(dataset.type_, ElementType::Of(stored.get(), fields));
  TDICT_ASSIGN_OR_RETURN(const Id space,
                         Own(H5Dget_space(dataset.id()), kOpening));
  TDICT_ASSIGN_OR_RETURN(const Shape extent, ShapeOfSpace(space.get()));
  dataset.shape_ = Concat(extent, dataset.type_.dims);
  TDICT_RETURN_IF_ERROR(
      AsDataLoss(CountBytes(dataset.type_.dtype, dataset.shape_).status()));
  std::array<hsize_t, H5S_MAX_RANK> limits{};
  TDICT_RETURN_IF_ERROR(
      Check(H5Sget_simple_extent_dims(space.get(), nullptr, limits.data()),
            kOpening));
  dataset.is_field_ = !fields.empty();
  dataset.max_rows_ = static_cast<int64_t>(
      std::min<hsize_t>(limits[0], std::numeric_limits<int64_t>::max()));
  TDICT_RETURN_IF_ERROR(dataset.ReadLayout());
  return dataset;
}

absl::Status Dataset::ReadLayout() {
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(id()), kOpening));
  TDICT_ASSIGN_OR_RETURN(const Id stored, Own(H5Dget_type(id()), kOpening));
  const H5D_layout_t layout = H5Pget_layout(properties.get());
  writable_ = layout != H5D_VIRTUAL &&
              H5Pget_external_count(properties.get()) == 0 &&
              session_->Holds(id());
  pipeline_ = Pipeline::Of(properties.get(), type_, H5Tget_size(stored.get()));
  pipeline_.decodable &= writable_;
  if (!shape_.empty() && pipeline_.chunking.shape.size() == shape_.size() &&
      !IsVariable(type_))
    chunks_ = std::make_unique<ChunkReader>(*session_, id(), pipeline_);
  if (!type_.raw || !writable_) return absl::OkStatus();
  if (layout == H5D_CONTIGUOUS &&
      std::cmp_equal(H5Dget_storage_size(id()),
                     Product(shape_) * type_.item_size)) {
    if (const haddr_t offset = H5Dget_offset(id());
        std::in_range<int64_t>(offset))
      offset_ = static_cast<int64_t>(offset);
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> Dataset::Create(
    const std::shared_ptr<Session>& session,
    absl::FunctionRef<absl::StatusOr<Id>()> make_type, Dims shape,
    const H5DatasetOptions& options) {
  const LibraryLock lock;
  Id id;
  TDICT_RETURN_IF_ERROR(
      session->Modify(Session::Change::kContent, [&]() -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(const Id type, make_type());
        TDICT_ASSIGN_OR_RETURN(
            id, CreateUnlinked(session->file(), type.get(), shape, options));
        return absl::OkStatus();
      }));
  return Open(session, std::move(id));
}

absl::Status Dataset::ReadInto(const Box& box, const Target& target) const {
  if (box.empty()) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(CheckWithin(box, shape_));
  if (offset_ >= 0 && ReadMapped(box, target)) return absl::OkStatus();
  if (chunks_ == nullptr) return ReadPlainlyInto(box, target);
  return chunks_->Read(shape_, box, target,
                       std::bind_front(&Dataset::ReadPlainlyInto, this));
}

void Dataset::ListPages(const Box& box, PageList& pages) const {
  if (box.empty() || !box.IsWithin(shape_)) return;
  if (chunks_ != nullptr) chunks_->ListPages(shape_, box, pages);
  if (const std::optional<Storage> file = Mapped())
    box.ListPages(file->data() + offset_, shape_, type_.item_size, pages);
}

std::optional<Storage> Dataset::Mapped() const {
  if (offset_ < 0) return std::nullopt;
  std::optional<Storage> file = session_->Mapped();
  if (file && Product(shape_) * type_.item_size > file->size() - offset_)
    file.reset();
  return file;
}

std::optional<Tensor> Dataset::Bytes() const {
  const std::optional<Storage> file = Mapped();
  if (!file || session_->ImmutableFile() == nullptr) return std::nullopt;
  return *Tensor::FromStorage(*file, DType::kUInt8,
                              {Product(shape_) * type_.item_size}, offset_);
}

bool Dataset::ReadMapped(const Box& box, const Target& target) const {
  std::optional<LibraryLock> lock(std::in_place);
  const std::optional<Storage> file = Mapped();
  if (!file) return false;
  if (session_->ImmutableFile() != nullptr) lock.reset();
  box.Gather(target, file->data() + offset_, shape_, type_.item_size);
  return true;
}

absl::Status Dataset::ReadPlainlyInto(const Box& box,
                                      const Target& target) const {
  if (target.places.empty() && IsRowMajor(box.count, target.strides))
    return ReadPlainly(box, target.data + target.offset * type_.item_size);
  TDICT_ASSIGN_OR_RETURN(
      const Tensor packed,
      Tensor::Empty(DType::kUInt8, {Product(box.count), type_.item_size}));
  TDICT_RETURN_IF_ERROR(ReadPlainly(box, WritableData(packed)));
  Box all = Box::Whole(box.count);
  all.list_dim = box.list_dim;
  all.list.resize(box.list.size());
  std::iota(all.list.begin(), all.list.end(), 0);
  all.Gather(target, packed.data(), box.count, type_.item_size);
  return absl::OkStatus();
}

absl::Status Dataset::ReadPlainly(const Box& box, std::byte* packed) const {
  if (box.empty()) return absl::OkStatus();
  if (const auto split = SplitAtType(box)) {
    const auto& [elements, part] = *split;
    TDICT_ASSIGN_OR_RETURN(
        const Tensor whole,
        Tensor::Empty(DType::kUInt8,
                      {Product(elements.count), type_.item_size}));
    TDICT_RETURN_IF_ERROR(ReadPlainly(elements, WritableData(whole)));
    part.Gather(Target::Packed(packed, part), whole.data(), elements.count,
                type_.item_size);
    return absl::OkStatus();
  }
  // HDF5 may leave alone what was never written.
  std::memset(packed, 0, Product(box.count) * type_.item_size);
  absl::Status status = ForEachSlab(
      box, "read a dataset", [&](hid_t memory_space, hid_t file_space) {
        return H5Dread(id(), type_.memory.get(), memory_space, file_space,
                       H5P_DEFAULT, packed);
      });
  if (!absl::IsDataLoss(status) || pipeline_.missing_to_read.empty())
    return status;
  return Unimplemented(
      "the data needs the HDF5 filter ", pipeline_.missing_to_read,
      ", which is not installed; set HDF5_PLUGIN_PATH to where its plugin is");
}

absl::Status Dataset::CheckWritable() const {
  if (!writable_)
    return Precondition("data in other files is read-only; open those");
  if (!pipeline_.missing_to_write.empty())
    return Unimplemented("writing needs the HDF5 filter ",
                         pipeline_.missing_to_write,
                         ", which is not installed");
  return session_->CheckWritable();
}

absl::Status Dataset::Write(const Box& box, const std::byte* packed) const {
  if (box.empty()) return absl::OkStatus();
  TDICT_RETURN_IF_ERROR(CheckWithin(box, shape_));
  const LibraryLock lock;
  if (const auto split = SplitAtType(box)) {
    const auto& [elements, part] = *split;
    TDICT_ASSIGN_OR_RETURN(
        const Tensor whole,
        Tensor::Empty(DType::kUInt8,
                      {Product(elements.count), type_.item_size}));
    TDICT_RETURN_IF_ERROR(ReadPlainly(elements, WritableData(whole)));
    part.Scatter(WritableData(whole), packed, elements.count, type_.item_size);
    return Write(elements, whole.data());
  }
  return session_->Modify(Session::Change::kContent, [&] {
    return ForEachSlab(box, "write a dataset",
                       [&](hid_t memory_space, hid_t file_space) {
                         return H5Dwrite(id(), type_.memory.get(), memory_space,
                                         file_space, H5P_DEFAULT, packed);
                       });
  });
}

absl::Status Dataset::WriteRun(int64_t position,
                               absl::Span<const std::byte> items) const {
  if (shape_.empty()) return Write({}, items.data());
  const Shape strides = RowMajorStrides(shape_);
  while (!items.empty()) {
    const int64_t left = std::ssize(items) / type_.item_size;
    Box box = Box::Whole(shape_);
    for (size_t d = 0; d < shape_.size(); ++d) {
      box.start[d] = position / strides[d] % shape_[d];
      const bool takes_slices =
          position % strides[d] == 0 && left >= strides[d];
      box.count[d] = takes_slices
                         ? std::min(left / strides[d], shape_[d] - box.start[d])
                         : 1;
      if (takes_slices) break;
    }
    TDICT_RETURN_IF_ERROR(Write(box, items.data()));
    position += Product(box.count);
    items.remove_prefix(Product(box.count) * type_.item_size);
  }
  return absl::OkStatus();
}

std::optional<std::pair<Box, Box>> Dataset::SplitAtType(const Box& box) const {
  const int rank = static_cast<int>(space_rank());
  if (box.list_dim < rank && Dims(box.count).subspan(rank) == Dims(type_.dims))
    return std::nullopt;
  Box elements = box;
  Box part = box;
  for (int d = 0; d < std::ssize(shape_); ++d) {
    Box& whole = d < rank ? part : elements;
    whole.start[d] = 0;
    whole.step[d] = 1;
    if (d >= rank) whole.count[d] = shape_[d];
    if (d == box.list_dim) whole.list_dim = -1;
  }
  return std::pair(std::move(elements), std::move(part));
}

absl::Status Dataset::ForEachSlab(const Box& box, std::string_view action,
                                  Transfer transfer) const {
  const LibraryLock lock;
  const ChunkLimit limit(pipeline_.chunk_limit);
  TDICT_RETURN_IF_ERROR(session_->CheckOpen());
  TDICT_ASSIGN_OR_RETURN(const Id in_file, Own(H5Dget_space(id()), action));
  TDICT_ASSIGN_OR_RETURN(const Id in_memory,
                         MakeSpace(Dims(box.count).first(space_rank())));
  Sizes from = ToSizes(box.start);
  Sizes to(from.size(), 0);
  Sizes count = ToSizes(box.count);
  const Sizes step = ToSizes(box.step);
  const auto transfer_slab = [&] {
    const bool selected =
        space_rank() == 0 ||
        (H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, from.data(),
                             step.data(), count.data(), nullptr) >= 0 &&
         H5Sselect_hyperslab(in_memory.get(), H5S_SELECT_SET, to.data(),
                             nullptr, count.data(), nullptr) >= 0);
    return Check(selected ? transfer(in_memory.get(), in_file.get()) : -1,
                 action);
  };
  if (box.list_dim < 0) return transfer_slab();

  // HDF5 takes quadratic time to join many slabs, so each goes by itself. In
  // the file's order, a chunk is decoded once.
  std::vector<std::pair<int64_t, int64_t>> order;
  order.reserve(box.list.size());
  for (const int64_t position : box.list)
    order.emplace_back(position, std::ssize(order));
  std::ranges::sort(order);
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    for (++end; end < order.size() &&
                order[end] == std::pair(order[end - 1].first + 1,
                                        order[end - 1].second + 1);)
      ++end;
    from[box.list_dim] = order[first].first;
    to[box.list_dim] = order[first].second;
    count[box.list_dim] = end - first;
    TDICT_RETURN_IF_ERROR(transfer_slab());
  }
  return absl::OkStatus();
}

bool Dataset::CanGrow(int64_t rows) const {
  return space_rank() > 0 && rows <= max_rows_ - shape_[0];
}

absl::Status Dataset::Grow(int64_t rows) {
  return session_->Modify(Session::Change::kStructure, [&] {
    shape_[0] += rows;
    return Check(H5Dset_extent(id(), ToSizes(shape_).data()),
                 "lengthen a dataset");
  });
}

absl::Status Dataset::CheckCopyable() const {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(id()), kOpening));
  for (int i = 0;
       IsFloating(type_.dtype) && i < H5Pget_nfilters(properties.get()); ++i) {
    size_t count = 0;
    if (H5Pget_filter2(properties.get(), i, nullptr, &count, nullptr, 0,
                       nullptr, nullptr) == H5Z_FILTER_SCALEOFFSET)
      return Precondition(
          "it has a fixed length, and rewriting it through its lossy filter "
          "would alter its values");
  }
  return absl::OkStatus();
}

absl::StatusOr<Id> Dataset::CopyAppendable() const {
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Id type, Own(H5Dget_type(id()), kCreating));
  Id copy;
  TDICT_RETURN_IF_ERROR(
      session_->Modify(Session::Change::kContent, [&]() -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(copy,
                               CreateGrowing(*session_, id(), type.get()));
        return CopyEncoding(id(), copy.get());
      }));
  // The elements move in their stored type, so that nothing is converted.
  const auto element_size = static_cast<int64_t>(H5Tget_size(type.get()));
  const Dims extent = Dims(shape_).first(space_rank());
  const auto copy_piece = [&](Piece piece) {
    constexpr std::string_view kAction = "copy a dataset";
    TDICT_ASSIGN_OR_RETURN(
        const Selection selection,
        Selection::Of(extent, WindowOf(extent, piece), nullptr));
    TDICT_ASSIGN_OR_RETURN(const Id in_file, MakeSpace(extent));
    TDICT_ASSIGN_OR_RETURN(const Id in_memory, MakeSpace(selection.box.count));
    TDICT_RETURN_IF_ERROR(
        Check(H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET,
                                  ToSizes(selection.box.start).data(), nullptr,
                                  ToSizes(selection.box.count).data(), nullptr),
              kAction));
    TDICT_ASSIGN_OR_RETURN(
        const Tensor buffer,
        Tensor::Zeros(DType::kUInt8, {piece.count, element_size}));
    const absl::Cleanup reclaim = [&] {
      Reclaim(type.get(), in_memory.get(), WritableData(buffer));
    };
    TDICT_RETURN_IF_ERROR(
        Check(H5Dread(id(), type.get(), in_memory.get(), in_file.get(),
                      H5P_DEFAULT, WritableData(buffer)),
              kAction));
    return session_->Modify(Session::Change::kContent, [&] {
      return Check(H5Dwrite(copy.get(), type.get(), in_memory.get(),
                            in_file.get(), H5P_DEFAULT, buffer.data()),
                   kAction);
    });
  };
  // An item of variable length may stand for much more than its size.
  constexpr int64_t kMostSequences = 256;
  TDICT_RETURN_IF_ERROR(
      CutRows(extent, 0, extent[0],
              IsVariable(type_) ? kMostSequences : kPieceBytes / element_size,
              copy_piece));
  return copy;
}

absl::Status Dataset::CheckRepresentable(const Tensor& items) const {
  if (type_.raw || is_field_ || !type_.dims.empty()) return absl::OkStatus();
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Id stored, Own(H5Dget_type(id()), kOpening));
  if (H5Tget_class(stored.get()) != H5T_INTEGER ||
      H5Tget_precision(stored.get()) == 8 * H5Tget_size(stored.get()))
    return absl::OkStatus();
  TDICT_ASSIGN_OR_RETURN(const Tensor given, items.Contiguous());
  TDICT_ASSIGN_OR_RETURN(const Tensor kept, items.Clone());
  for (const auto& [from, to] : {std::pair(type_.memory.get(), stored.get()),
                                 std::pair(stored.get(), type_.memory.get())})
    TDICT_RETURN_IF_ERROR(
        Check(H5Tconvert(from, to, kept.numel(), WritableData(kept), nullptr,
                         H5P_DEFAULT),
              "convert numbers"));
  if (BytesOf(given) == BytesOf(kept)) return absl::OkStatus();
  return OutOfRange("a value does not fit the dataset's integers of ",
                    H5Tget_precision(stored.get()), " bits");
}

absl::Status Dataset::CheckWorthReading(int64_t count) const {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  constexpr int64_t kLeastItemBytes = 64;
  const int64_t limit = std::max<int64_t>(
      kMostBytes / std::max(type_.item_size, kLeastItemBytes), 1);
  if (count <= limit || !writable_) return absl::OkStatus();
  const LibraryLock lock;
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(id()), kOpening));
  // In floats, since the sizes in a damaged file could overflow.
  double written =
      H5Dget_storage_size(id()) > 0 ? static_cast<double>(Product(shape_)) : 0;
  if (H5Pget_layout(properties.get()) == H5D_CHUNKED) {
    Sizes chunk(space_rank());
    hsize_t chunks = 0;
    TDICT_RETURN_IF_ERROR(
        Check(H5Pget_chunk(properties.get(), static_cast<int>(chunk.size()),
                           chunk.data()),
              kOpening));
    TDICT_RETURN_IF_ERROR(
        Check(H5Dget_num_chunks(id(), Id(H5Dget_space(id())).get(), &chunks),
              kOpening));
    written =
        static_cast<double>(chunks) * static_cast<double>(Product(type_.dims));
    for (const hsize_t size : chunk) written *= static_cast<double>(size);
  }
  if (static_cast<double>(count - limit) <= written) return absl::OkStatus();
  return Exhausted(
      "cannot read ", count,
      " strings or sequences that were mostly never written; the limit is ",
      limit, ", so read a part of them");
}

absl::StatusOr<std::optional<std::string>> FindMissingSource(
    const Session& session, hid_t dataset) {
  namespace fs = std::filesystem;
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Dget_create_plist(dataset), kOpening));
  size_t count = 0;
  if (H5Pget_layout(properties.get()) != H5D_VIRTUAL ||
      !session.Holds(dataset) || std::getenv("HDF5_VDS_PREFIX") != nullptr ||
      H5Pget_virtual_count(properties.get(), &count) < 0)
    return std::nullopt;
  for (size_t i = 0; i < count; ++i) {
    std::array<char, PATH_MAX> text{};
    TDICT_RETURN_IF_ERROR(Check(
        H5Pget_virtual_filename(properties.get(), i, text.data(), text.size()),
        kOpening));
    const fs::path name = text.data();
    // A pattern stands for as many files as there are.
    bool found = absl::StrContains(name.native(), '%') || Stat(name).ok();
    for (const fs::path& directory :
         {fs::path(session.given_path()).parent_path(),
          fs::path(session.path()).parent_path(), fs::path(".")})
      found =
          found ||
          Stat(directory / (name.is_absolute() ? name.filename() : name)).ok();
    if (!found) return name.native();
  }
  return std::nullopt;
}

}  // namespace tdict::internal::h5
