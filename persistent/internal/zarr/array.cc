#include "tdict/persistent/internal/zarr/array.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/chunks/reader.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::zarr {
namespace {

// A chunk without codecs is mapped, and not read, from this size on.
constexpr int64_t kSmallestMapped = int64_t{256} << 10;

// A chunk below this size is cheap enough to decode again.
constexpr int64_t kLargeChunk = int64_t{16} << 20;

Shape InStoredOrder(Dims sizes, absl::Span<const int> order) {
  Shape stored(std::max<size_t>(order.size(), 1), 1);
  for (size_t i = 0; i < order.size(); ++i) stored[i] = sizes[order[i]];
  return stored;
}

}  // namespace

StoredArray::StoredArray(std::shared_ptr<const Store> store, std::string folder,
                         ArrayFormat format)
    : store_(std::move(store)),
      folder_(std::move(folder)),
      format_(std::move(format)),
      shape_(InStoredOrder(format_.shape, format_.order)),
      chunking_(format_.chunking) {
  chunking_.shape = InStoredOrder(chunking_.shape, format_.order);
}

Window StoredArray::Whole() const {
  Window window{.origin = Shape(shape_.size(), 0)};
  window.axes.resize(format_.shape.size());
  for (int i = 0; i < std::ssize(format_.order); ++i)
    window.axes[format_.order[i]] = {
        .base_dim = i, .size = shape_[i], .step = 1};
  return window;
}

absl::StatusOr<Tensor> StoredArray::Read(const Window& window,
                                         const Rows* rows) const {
  TDICT_ASSIGN_OR_RETURN(const Selection selection,
                         Selection::Of(shape_, window, rows));
  TDICT_ASSIGN_OR_RETURN(const Tensor packed,
                         Tensor::Empty(format_.dtype, selection.box.count));
  TDICT_RETURN_IF_ERROR(ReadBox(
      selection.box, Target::Packed(WritableData(packed), selection.box)));
  return ViewOf(packed, selection.arrangement).Contiguous();
}

absl::StatusOr<bool> StoredArray::ReadInto(const Window& window,
                                           const Rows& rows,
                                           absl::Span<const int64_t> places,
                                           const Tensor& out) const {
  if (out.numel() == 0) return true;
  TDICT_ASSIGN_OR_RETURN(const Selection selection,
                         Selection::Of(shape_, window, &rows));
  const std::optional<Target> target =
      selection.Into(WritableData(out), out.strides(), places);
  if (target) TDICT_RETURN_IF_ERROR(ReadBox(selection.box, *target));
  return target.has_value();
}

absl::Status StoredArray::ReadBox(const Box& box, const Target& target) const {
  if (box.empty()) return absl::OkStatus();
  // Reading an array piece by piece would decode such a chunk for each piece.
  const bool too_large_to_cache =
      !chunking_.codecs.empty() &&
      chunking_.bytes() > std::max(ChunkCacheLimit() / 2, kLargeChunk);
  const bool comes_decoded = chunking_.codecs.empty() || too_large_to_cache;
  const auto read =
      [&](const ChunkPart& part,
          ChunkDecoder& decoder) -> absl::StatusOr<std::optional<StoredChunk>> {
    TDICT_ASSIGN_OR_RETURN(
        const std::optional<Tensor> bytes,
        too_large_to_cache ? LoadDecoded(part) : Load(part.corner));
    if (!bytes) {
      Fill(part);
      return std::nullopt;
    }
    if (comes_decoded) {
      // With no codec, this only checks the size.
      if (!too_large_to_cache)
        TDICT_RETURN_IF_ERROR(decoder.Decode({BytesOf(*bytes)}).status());
      part.box.Gather(part.target, bytes->data(), chunking_.shape,
                      chunking_.item_size);
      return std::nullopt;
    }
    TDICT_ASSIGN_OR_RETURN(const absl::Span<std::byte> room,
                           decoder.Room(bytes->numel()));
    std::ranges::copy(BytesOf(*bytes), room.begin());
    return StoredChunk{room};
  };
  const absl::Status status = ReadChunks(
      chunking_, ChunkGrid(shape_, chunking_.shape, box, target),
      {.read = read,
       .threaded = true,
       .content = comes_decoded ? std::nullopt : std::optional(content_)});
  return status.ok()
             ? status
             : Annotate(status,
                        Printable(absl::StrCat(store_->path(), "/", folder_)));
}

Store::Bytes StoredArray::LoadDecoded(const ChunkPart& part) const {
  return store_->Keep(
      absl::StrCat(folder_, "decoded ", part.number), [&]() -> Store::Bytes {
        TDICT_ASSIGN_OR_RETURN(const std::optional<Tensor> stored,
                               Load(part.corner));
        if (!stored) return std::nullopt;
        // Its buffers hold the result, and it uses `chunking_` only while it
        // decodes.
        const auto decoder = std::make_shared<ChunkDecoder>(chunking_);
        TDICT_ASSIGN_OR_RETURN(const absl::Span<const std::byte> bytes,
                               decoder->Decode({BytesOf(*stored)}));
        return Tensor::FromStorage(
            Storage::WrapReadOnly(bytes, [decoder, stored] {}), DType::kUInt8,
            {std::ssize(bytes)});
      });
}

absl::StatusOr<std::optional<Tensor>> StoredArray::Load(Dims corner) const {
  Shape coordinates(format_.shape.size());
  for (size_t i = 0; i < coordinates.size(); ++i)
    coordinates[format_.order[i]] = corner[i];
  // Of the chunk within its file, in row-major order.
  int64_t position = 0;
  for (size_t d = 0; d < coordinates.size(); ++d) {
    const int64_t file = format_.file_shape[d];
    const int64_t chunk = format_.chunking.shape[d];
    position = position * (file / chunk) + coordinates[d] % file / chunk;
    coordinates[d] /= file;
  }
  const std::string name = folder_ + format_.FileName(coordinates);
  if (format_.index) return LoadFromShard(name, position);
  if (!chunking_.codecs.empty() || chunking_.bytes() < kSmallestMapped)
    return store_->Load(name, Loading::kRead);
  return store_->Keep(name,
                      [&] { return store_->Load(name, store_->loading()); });
}

absl::StatusOr<std::optional<Tensor>> StoredArray::LoadFromShard(
    const std::string& name, int64_t position) const {
  constexpr int64_t kEntrySize = 16;
  const int64_t index_size =
      Product(format_.file_shape) / Product(chunking_.shape) * kEntrySize +
      (format_.index->has_crc32c ? 4 : 0);
  const auto index_of = [&](const Tensor& shard) {
    return format_.index->is_at_end ? BytesOf(shard).last(index_size)
                                    : BytesOf(shard).first(index_size);
  };
  const auto load = [&]() -> Store::Bytes {
    TDICT_ASSIGN_OR_RETURN(std::optional<Tensor> loaded,
                           store_->Load(name, store_->loading()));
    if (loaded && loaded->numel() < index_size)
      return DataLoss("its shard was cut short");
    if (loaded && format_.index->has_crc32c)
      TDICT_RETURN_IF_ERROR(Annotate(WithoutCrc32c(index_of(*loaded)).status(),
                                     "the index of its shard"));
    return loaded;
  };
  TDICT_ASSIGN_OR_RETURN(const std::optional<Tensor> shard,
                         store_->Keep(name, load));
  if (!shard) return std::nullopt;
  const auto offset = LoadLittleEndian<int64_t>(TextOf(index_of(*shard)),
                                                position * kEntrySize);
  const auto size = LoadLittleEndian<int64_t>(TextOf(index_of(*shard)),
                                              position * kEntrySize + 8);
  if (offset == -1 && size == -1) return std::nullopt;
  if (offset < 0 || size < 0 || offset > shard->numel() ||
      size > shard->numel() - offset)
    return DataLoss("it lies outside its shard");
  return ViewOf(*shard, Window::Narrow(shard->shape(), 0, offset, size));
}

void StoredArray::Fill(const ChunkPart& part) const {
  has_filled_ = true;
  // Every position of the box stands for the one element.
  Box box = part.box;
  std::ranges::fill(box.start, 0);
  std::ranges::fill(box.step, 0);
  box.Gather(part.target, BytesOf(format_.fill).data(), chunking_.shape,
             chunking_.item_size);
}

}  // namespace tdict::internal::zarr
