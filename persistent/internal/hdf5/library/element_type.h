// What HDF5's datatypes are to tdict, in both directions. All of it needs the
// library lock.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ELEMENT_TYPE_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ELEMENT_TYPE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"

namespace tdict::internal::h5 {

// A datatype, or one field of a compound one.
struct ElementType {
  enum class Kind : uint8_t {
    kNumber,
    kText,
    // Opaque data that h5py has tagged with a NumPy type: a number, bytes, or
    // UTF-32.
    kNumpyNumber,
    kNumpyBytes,
    kNumpyText,
    // Numbers of variable count, as an hvl_t.
    kSequence,
    kCompound,
    kUnknown,
  };

  // Descends through the compound `fields`, in turn.
  static absl::StatusOr<ElementType> Of(
      hid_t stored, absl::Span<const std::string> fields = {});

  bool is_numpy() const {
    return kind >= Kind::kNumpyNumber && kind <= Kind::kNumpyText;
  }

  Kind kind = Kind::kUnknown;
  DType dtype = DType::kUInt8;  // Of numbers.
  // The dimensions that array types add.
  Shape dims;
  // Reads one stored element as Product(dims) items of `item_size` bytes.
  Id memory;
  int64_t item_size = 0;
  // Whether the stored bytes are those of `memory`.
  bool raw = false;

  bool variable_length = false;  // Of text, whose items are then pointers.
  H5T_str_t padding = H5T_STR_NULLPAD;  // Of text of a fixed length.
  std::vector<std::string> fields;      // Of a compound.
  std::string description;              // Of an unknown type.
};

// As h5py stores it. A dtype that HDF5 cannot tell apart gets its bits' type.
absl::StatusOr<Id> NumberType(DType dtype);

// UTF-8 of `size` bytes, padded with NULs.
absl::StatusOr<Id> TextType(size_t size = H5T_VARIABLE);

// Tagged "NUMPY:" and `code`, such as "<i8".
absl::StatusOr<Id> NumpyType(std::string_view code, size_t size);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ELEMENT_TYPE_H_
