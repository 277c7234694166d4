// An HDF5 dataset, or one field of it, as an array of fixed-size items.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DATASET_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DATASET_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/internal/chunks/selection.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/leaves/chunk_reader.h"
#include "tdict/persistent/internal/hdf5/leaves/pipeline.h"
#include "tdict/persistent/internal/hdf5/library/element_type.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::h5 {

// Large datasets move in pieces of about this size.
inline constexpr int64_t kPieceBytes = int64_t{8} << 20;

// Each method takes the library lock for as long as it needs it. Only Grow()
// needs sole access.
class Dataset {
 public:
  // `id` has a dataspace that is not null.
  static absl::StatusOr<Dataset> Open(
      std::shared_ptr<Session> session, Id id,
      absl::Span<const std::string> fields = {});

  // A dataset that no group links to yet, and that vanishes unless one does.
  static absl::StatusOr<Dataset> Create(
      const std::shared_ptr<Session>& session,
      absl::FunctionRef<absl::StatusOr<Id>()> make_type, Dims shape,
      const H5DatasetOptions& options);

  const std::shared_ptr<Session>& session() const { return session_; }
  hid_t id() const { return id_.get(); }
  const ElementType& type() const { return type_; }
  // Of the dataspace, and then of the type.
  const Shape& shape() const { return shape_; }
  bool is_field() const { return is_field_; }
  size_t space_rank() const { return shape_.size() - type_.dims.size(); }

  // Reads straight from the mapped file or from its raw chunks, where the
  // layout allows.
  absl::Status ReadInto(const Box& box, const Target& target) const;
  absl::Status Read(const Box& box, std::byte* packed) const {
    return ReadInto(box, Target::Packed(packed, box));
  }
  // See Leaf::Mapped().
  std::optional<Tensor> Bytes() const;

  // Reads by HDF5 alone.
  absl::Status ReadPlainly(const Box& box, std::byte* packed) const;
  // Adds the bytes of the file that ReadInto() needs, where they are known.
  void ListPages(const Box& box, PageList& pages) const;

  absl::Status CheckWritable() const;
  // The last of equal positions wins.
  absl::Status Write(const Box& box, const std::byte* packed) const;
  // Writes consecutive items, from a row-major position.
  absl::Status WriteRun(int64_t position,
                        absl::Span<const std::byte> items) const;

  // Along the first dimension.
  bool CanGrow(int64_t rows) const;
  absl::Status Grow(int64_t rows);

  // Refuses if CopyAppendable() could alter the values.
  absl::Status CheckCopyable() const;
  // An unlinked copy that can grow. It has the same values, type, filters and
  // fill value, and the attributes of CopyEncoding().
  absl::StatusOr<Id> CopyAppendable() const;

  // Refuses `items` of the type in memory that the stored type would alter, as
  // an integer of 12 bits does a large number.
  absl::Status CheckRepresentable(const Tensor& items) const;

  // Refuses to read `count` strings or sequences, if they would take much
  // memory although they were never written. A small file can declare any
  // number.
  absl::Status CheckWorthReading(int64_t count) const;

 private:
  using Transfer =
      absl::FunctionRef<herr_t(hid_t memory_space, hid_t file_space)>;

  absl::Status ReadLayout();
  // The whole file, if it is mapped and the dataset lies in it in one piece.
  std::optional<Storage> Mapped() const;
  bool ReadMapped(const Box& box, const Target& target) const;
  absl::Status ReadPlainlyInto(const Box& box, const Target& target) const;
  // `box` has all of the type's dimensions.
  absl::Status ForEachSlab(const Box& box, std::string_view action,
                           Transfer transfer) const;
  // Splits `box` into whole elements of the dataspace, and the part of those.
  std::optional<std::pair<Box, Box>> SplitAtType(const Box& box) const;

  std::shared_ptr<Session> session_;
  Id id_;
  ElementType type_;
  Shape shape_;
  int64_t max_rows_ = 0;
  bool is_field_ = false;
  bool writable_ = true;
  int64_t offset_ = -1;  // Of contiguous raw data in the file, if there is any.
  Pipeline pipeline_;
  std::unique_ptr<ChunkReader> chunks_;  // Null if HDF5 reads the chunks.
};

// Whether the data of `dataset` may lie in other files. Needs the library lock.
absl::StatusOr<bool> IsStoredOutside(hid_t dataset);

// The name of a file that the virtual `dataset` takes data from and that is not
// there, for which HDF5 would give fill values. Needs the library lock.
absl::StatusOr<std::optional<std::string>> FindMissingSource(
    const Session& session, hid_t dataset);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_DATASET_H_
