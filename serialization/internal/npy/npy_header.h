// The header of a .npy file, which is in Python's syntax.

#ifndef TDICT_SERIALIZATION_INTERNAL_NPY_NPY_HEADER_H_
#define TDICT_SERIALIZATION_INTERNAL_NPY_NPY_HEADER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"

namespace tdict::internal {

// The type of the elements of an array, or of one field of them.
struct NpyType {
  enum class Kind : uint8_t { kNumber, kBytes, kText, kRecord, kUnknown };
  struct Field;

  Kind kind = Kind::kUnknown;
  // Of a number, or of one character of a string.
  DType dtype = DType::kUInt8;
  bool big_endian = false;
  // In bytes. Absent if it is not known, as for Python objects.
  std::optional<int64_t> size;
  std::vector<Field> fields;  // Of a record.
  std::string spelling;
};

struct NpyType::Field {
  std::string name;
  int64_t offset = 0;
  Shape shape;
  NpyType type;
};

// The type with a code such as "<f4", "|S10" or "<M8[ns]".
NpyType ParseNpyCode(std::string_view code);

struct NpyHeader {
  // `front` is the start of a .npy file.
  static absl::StatusOr<NpyHeader> Parse(std::string_view front);

  // All that precedes the elements. Its length is a multiple of 64.
  static absl::StatusOr<std::string> Text(DType dtype, const Shape& shape);

  NpyType type;
  bool fortran_order = false;
  Shape shape;
  int64_t data_offset = 0;
};

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_NPY_NPY_HEADER_H_
