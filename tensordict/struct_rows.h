// Plain C++ structs as the rows of a dict.

#ifndef TDICT_TENSORDICT_STRUCT_ROWS_H_
#define TDICT_TENSORDICT_STRUCT_ROWS_H_

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/storage.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

namespace internal {

// Where the fields of a struct lie. StructRows leaves all its work to this, so
// that it is compiled once.
struct StructLayout {
  void Add(const Key& key, DType dtype, const Shape& shape, int64_t offset);
  void Add(const Key& key, const StructLayout& inner, int64_t offset);

  // A dict over the structs in `storage`: one, or a row of them.
  absl::StatusOr<TensorDict> View(const Storage& storage,
                                  const Shape& batch_size) const;
  // The number of batch elements of `dict`, which must have every field.
  absl::StatusOr<int64_t> CountRows(const TensorDict& dict) const;
  // Copies from `dict` to the structs in `storage`, one for each batch element.
  absl::Status Read(const TensorDict& dict, const Storage& storage) const;

  int64_t struct_size = 0;
  Schema schema;
  std::vector<int64_t> offsets;  // In bytes, for each leaf of the schema.
};

// Whether the elements of an argument are still there after the call: it has a
// name, or is a span.
template <typename Range>
concept OutlivesCall = std::ranges::borrowed_range<Range> ||
                       requires(Range range) { range.subspan(0); };

// Adds the sizes of the arrays that T consists of to `shape`, and returns the
// dtype of their elements.
template <typename T>
DType DescribeField(Shape& shape) {
  if constexpr (std::is_array_v<T>) {
    shape.push_back(std::extent_v<T>);
    return DescribeField<std::remove_extent_t<T>>(shape);
  } else if constexpr (requires {
                         typename T::value_type;
                         std::tuple_size<T>::value;
                       }) {
    static_assert(
        std::same_as<T,
                     std::array<typename T::value_type, std::tuple_size_v<T>>>);
    shape.push_back(std::tuple_size_v<T>);
    return DescribeField<typename T::value_type>(shape);
  } else if constexpr (std::is_enum_v<T>) {
    return DTypeOf<std::underlying_type_t<T>>();
  } else {
    return DTypeOf<T>();
  }
}

}  // namespace internal

// Describes a plain struct once, so that one of them is a row, and an array of
// them is a dict, without a copy:
//
//   struct Step { int64_t tick; float joints[7]; bool done; };
//   const StructRows<Step> kSteps = {
//       {"tick", &Step::tick},
//       {"joints", &Step::joints},
//       {"done", &Step::done}};
//
//   std::vector<Step> steps = Run();
//   TDICT_ASSIGN_OR_RETURN(TensorDict log, kSteps.Rows(steps));
//
// Members that are not listed, and padding, are never read or written. The
// methods return InvalidArgument if two fields have the same key, or if a field
// is not aligned in every struct of an array, as in a packed struct.
// Thread-safe.
template <typename Struct>
class StructRows {
  static_assert(std::is_trivially_copyable_v<Struct> &&
                    std::is_default_constructible_v<Struct>,
                "StructRows needs a plain struct");

 public:
  // A member of the struct, and its key.
  class Field {
   public:
    // A member that becomes one tensor: a number, an enum, or a C array or
    // std::array of those, with any number of dimensions.
    template <typename Member, typename Owner>
    Field(const Key& key, Member Owner::* member) {
      Shape shape;
      const DType dtype = internal::DescribeField<Member>(shape);
      layout_.Add(key, dtype, shape, OffsetOf(member));
    }

    // A member that is itself a described struct, and becomes a child dict.
    template <typename Member, typename Owner>
    Field(const Key& key, Member Owner::* member,
          const StructRows<Member>& inner) {
      layout_.Add(key, inner.layout_, OffsetOf(member));
    }

   private:
    friend class StructRows;

    internal::StructLayout layout_;
  };

  // The keys of the dicts come in the order of `fields`.
  StructRows(std::initializer_list<Field> fields) {
    layout_.struct_size = sizeof(Struct);
    for (const Field& field : fields) layout_.Add(Key(), field.layout_, 0);
  }

  // The keys, dtypes and shapes of one row, for CreateDirectory() and the like.
  const Schema& schema() const { return layout_.schema; }

  // A dict with no batch dimensions, whose leaves are the members of `row`,
  // which must outlive them. It is read-only if `row` is const.
  template <typename MaybeConst>
    requires std::same_as<std::remove_const_t<MaybeConst>, Struct>
  absl::StatusOr<TensorDict> Row(MaybeConst& row) const {
    return layout_.View(Wrap(&row, 1), {});
  }
  void Row(const Struct&&) const = delete;

  // A dict with a row for each struct in `rows`: a vector, an array or a span.
  // Its leaves are strided views of the structs, and are read-only if those are
  // const. The structs must stay where they are for as long as any leaf lives.
  template <typename Range>
    requires internal::OutlivesCall<Range>
  absl::StatusOr<TensorDict> Rows(Range&& rows) const {
    return layout_.View(Wrap(std::data(rows), std::size(rows)),
                        {std::ssize(rows)});
  }

  // A dict with a row for each struct in `rows`. It takes over the vector's
  // memory, and frees it with its last leaf.
  absl::StatusOr<TensorDict> Rows(std::vector<Struct>&& rows) const {
    auto owner = std::make_shared<std::vector<Struct>>(std::move(rows));
    return layout_.View(Wrap(owner->data(), owner->size(), [owner] {}),
                        {std::ssize(*owner)});
  }

  // Copies each batch element of `dict` into a struct, in row-major order. The
  // dict must have every field, with its dtype and shape. Its other keys are
  // ignored.
  absl::StatusOr<std::vector<Struct>> ToVector(const TensorDict& dict) const {
    TDICT_ASSIGN_OR_RETURN(const int64_t count, layout_.CountRows(dict));
    std::vector<Struct> rows(count);
    TDICT_RETURN_IF_ERROR(layout_.Read(dict, Wrap(rows.data(), rows.size())));
    return rows;
  }

 private:
  template <typename Other>
  friend class StructRows;

  template <typename Member, typename Owner>
  static int64_t OffsetOf(Member Owner::* member) {
    // Only its addresses are used. It is static since a struct may be too large
    // for the stack.
    static Struct sample;
    return reinterpret_cast<const std::byte*>(&(sample.*member)) -
           reinterpret_cast<const std::byte*>(&sample);
  }

  template <std::same_as<Struct> T>
  static Storage Wrap(T* first, size_t count,
                      std::function<void()> deleter = nullptr) {
    return Storage::Wrap(
        {reinterpret_cast<std::byte*>(first), count * sizeof(Struct)},
        std::move(deleter));
  }
  template <std::same_as<Struct> T>
  static Storage Wrap(const T* first, size_t count) {
    return Storage::WrapReadOnly(
        {reinterpret_cast<const std::byte*>(first), count * sizeof(Struct)});
  }

  internal::StructLayout layout_;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_STRUCT_ROWS_H_
