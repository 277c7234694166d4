// Between arrays of HDF5 elements and Values.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_VALUES_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_VALUES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/persistent/internal/hdf5/library/element_type.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::h5 {

// The items of an array of `shape`, which includes `type.dims`, in row-major
// order. `read` fills a zeroed buffer with them. Those of a compound or an
// unknown type are null.
absl::StatusOr<std::vector<Value>> DecodeValues(
    const ElementType& type, Dims shape,
    absl::FunctionRef<absl::Status(std::byte*)> read);

// Appends `value` to `items` as one item of `type`, which may point into it.
// False if the item would not read back as `value`.
bool EncodeValue(const ElementType& type, const Value& value,
                 std::string& items);

// Nested lists of `shape`, or for an empty shape the one item.
Value Nest(std::vector<Value> items, Dims shape);

// Whether it is a string that C can hold.
bool IsPlainText(const Value& value);

// A bool, int64, double or plain text, or regular nested lists of one of those,
// laid out for HDF5.
class Literal {
 public:
  enum class Form : uint8_t {
    // Types that any HDF5 program understands.
    kNative,
    // What Python tensordict writes for a non-tensor: a string is text, and the
    // rest is opaque data with a NumPy tag.
    kNumpy,
  };

  // Absent for any other value. Refers to the strings of `value`.
  static std::optional<Literal> Of(const Value& value, Form form);

  // One string as text of a fixed length.
  static Literal FixedText(std::string text);

  const Shape& shape() const { return shape_; }
  const std::string& bytes() const { return bytes_; }
  // Needs the library lock.
  absl::StatusOr<Id> MakeType() const;

 private:
  template <typename T>
  bool AddNumbers(absl::Span<const Value* const> items, std::string_view code);
  bool AddPointers(absl::Span<const Value* const> items);
  bool AddUtf32(absl::Span<const Value* const> items);

  Shape shape_;
  std::string bytes_;
  std::optional<DType> dtype_;  // Absent for text.
  std::string numpy_code_;      // Empty for a native type.
  size_t item_size_ = 0;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_VALUES_H_
