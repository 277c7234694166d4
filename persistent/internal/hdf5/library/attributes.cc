#include "tdict/persistent/internal/hdf5/library/attributes.h"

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
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/library/element_type.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/persistent/internal/hdf5/library/values.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::string_view kReading = "read an attribute";
constexpr std::string_view kWriting = "write an attribute";

struct Opened {
  static absl::StatusOr<Opened> Open(hid_t object, const std::string& name) {
    Opened result;
    TDICT_ASSIGN_OR_RETURN(
        result.id, Own(H5Aopen(object, name.c_str(), H5P_DEFAULT), kReading));
    TDICT_ASSIGN_OR_RETURN(result.type,
                           Own(H5Aget_type(result.id.get()), kReading));
    TDICT_ASSIGN_OR_RETURN(result.space,
                           Own(H5Aget_space(result.id.get()), kReading));
    TDICT_ASSIGN_OR_RETURN(result.shape, ShapeOfSpace(result.space.get()));
    return result;
  }

  bool is_null() const {
    return H5Sget_simple_extent_type(space.get()) == H5S_NULL;
  }

  Id id;
  Id type;
  Id space;
  Shape shape;
};

absl::StatusOr<Value> Decode(const Opened& attribute,
                             std::vector<std::string>& fields) {
  TDICT_ASSIGN_OR_RETURN(const ElementType type,
                         ElementType::Of(attribute.type.get(), fields));
  if (type.kind == ElementType::Kind::kUnknown || attribute.is_null())
    return Value();
  if (type.kind == ElementType::Kind::kCompound) {
    Value::Object object;
    for (const std::string& field : type.fields) {
      fields.push_back(field);
      TDICT_ASSIGN_OR_RETURN(Value value, Decode(attribute, fields));
      fields.pop_back();
      object.emplace_back(field, std::move(value));
    }
    return object;
  }
  const Shape shape = Concat(attribute.shape, type.dims);
  TDICT_ASSIGN_OR_RETURN(
      std::vector<Value> items,
      DecodeValues(type, shape, [&](std::byte* buffer) {
        return Check(H5Aread(attribute.id.get(), type.memory.get(), buffer),
                     kReading);
      }));
  return Nest(std::move(items), shape);
}

absl::StatusOr<std::vector<std::string>> UserAttributeNames(
    hid_t object, H5_index_t order = H5_INDEX_NAME) {
  std::vector<std::string> names;
  const H5A_operator2_t add = [](hid_t, const char* name, const H5A_info_t*,
                                 void* list) -> herr_t {
    if (const std::string_view text = name;
        !text.starts_with(kReservedPrefix) && text != kStackAttribute)
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  TDICT_RETURN_IF_ERROR(Check(
      H5Aiterate2(object, order, H5_ITER_INC, nullptr, add, &names), kReading));
  return names;
}

absl::Status Create(hid_t object, const std::string& name, const Id& type,
                    const Id& space, const void* data) {
  TDICT_ASSIGN_OR_RETURN(const Id attribute,
                         Own(H5Acreate2(object, name.c_str(), type.get(),
                                        space.get(), H5P_DEFAULT, H5P_DEFAULT),
                             kWriting));
  if (H5Sget_simple_extent_npoints(space.get()) == 0) return absl::OkStatus();
  return Check(H5Awrite(attribute.get(), type.get(), data), kWriting);
}

absl::Status Write(hid_t object, const std::string& name,
                   const Literal& literal) {
  TDICT_ASSIGN_OR_RETURN(const Id type, literal.MakeType());
  TDICT_ASSIGN_OR_RETURN(const Id space, MakeSpace(literal.shape()));
  TDICT_RETURN_IF_ERROR(RemoveAttribute(object, name));
  return Create(object, name, type, space, literal.bytes().data());
}

}  // namespace

bool HasAttribute(hid_t object, const std::string& name) {
  return H5Aexists(object, name.c_str()) > 0;
}

absl::StatusOr<Value> ReadAttribute(hid_t object, const std::string& name) {
  const htri_t exists = H5Aexists(object, name.c_str());
  TDICT_RETURN_IF_ERROR(Check(exists, kReading));
  if (exists == 0) return Value();
  TDICT_ASSIGN_OR_RETURN(const Opened attribute, Opened::Open(object, name));
  std::vector<std::string> fields;
  return Annotate(Decode(attribute, fields), "attribute ", Quote(name));
}

absl::StatusOr<std::vector<std::string>> ListUserAttributes(hid_t object) {
  return UserAttributeNames(object);
}

bool HasUserAttributes(hid_t object) {
  const absl::StatusOr<std::vector<std::string>> names =
      UserAttributeNames(object);
  return !names.ok() || !names->empty();
}

absl::StatusOr<std::shared_ptr<const StoredAttribute>> StoredAttribute::Read(
    hid_t object, const std::string& name) {
  TDICT_ASSIGN_OR_RETURN(Opened attribute, Opened::Open(object, name));
  // A named datatype would keep its file open.
  TDICT_ASSIGN_OR_RETURN(Id type, Own(H5Tcopy(attribute.type.get()), kReading));
  TDICT_ASSIGN_OR_RETURN(
      Tensor elements,
      Tensor::Zeros(DType::kUInt8,
                    {std::max<int64_t>(Product(attribute.shape), 1),
                     static_cast<int64_t>(H5Tget_size(type.get()))}));
  TDICT_RETURN_IF_ERROR(
      Check(H5Aread(attribute.id.get(), type.get(), WritableData(elements)),
            kReading));
  return std::make_shared<StoredAttribute>(
      std::move(type), std::move(attribute.space), std::move(elements));
}

absl::StatusOr<std::shared_ptr<const StoredAttribute>>
StoredAttribute::Empty() {
  TDICT_ASSIGN_OR_RETURN(Id type, NumberType(DType::kFloat32));
  TDICT_ASSIGN_OR_RETURN(Id space, Own(H5Screate(H5S_NULL), kWriting));
  return std::make_shared<StoredAttribute>(std::move(type), std::move(space),
                                           Tensor());
}

StoredAttribute::~StoredAttribute() {
  const LibraryLock lock;
  if (!is_empty()) Reclaim(type_.get(), space_.get(), WritableData(elements_));
}

bool StoredAttribute::is_empty() const {
  return H5Sget_simple_extent_type(space_.get()) == H5S_NULL;
}

bool StoredAttribute::has_references() const {
  return H5Tdetect_class(type_.get(), H5T_REFERENCE) > 0;
}

absl::Status StoredAttribute::AddTo(hid_t object,
                                    const std::string& name) const {
  return Create(object, name, type_, space_, elements_.data());
}

absl::Status CheckAttribute(const Value& value) {
  const std::optional<Literal> literal =
      Literal::Of(value, Literal::Form::kNative);
  if (!literal)
    return Invalid(
        "an attribute is a bool, a number, a string, or regular lists of one "
        "of those, and not ",
        value.ToString());
  // Older files have 64 KiB for an attribute, and a string takes 16 bytes of
  // them.
  constexpr int64_t kMaxItems = 4000;
  if (Product(literal->shape()) > kMaxItems)
    return Invalid("an attribute has at most ", kMaxItems,
                   " items; Set() a leaf for more");
  return absl::OkStatus();
}

absl::Status WriteAttribute(hid_t object, const std::string& name,
                            const Value& value) {
  // A string of variable length lies in the global heap, which has no checksum,
  // and where damage can make HDF5 loop for ever. Ours go there only if an old
  // object header has no room for them.
  const auto* text = value.As<std::string>();
  if (text != nullptr && name.starts_with(kReservedPrefix) &&
      Write(object, name, Literal::FixedText(*text)).ok())
    return absl::OkStatus();
  const std::optional<Literal> literal =
      Literal::Of(value, Literal::Form::kNative);
  return literal ? Write(object, name, *literal) : CheckAttribute(value);
}

absl::Status RemoveAttribute(hid_t object, const std::string& name) {
  if (!HasAttribute(object, name)) return absl::OkStatus();
  return Check(H5Adelete(object, name.c_str()), "delete an attribute");
}

absl::Status CopyUserAttributes(hid_t from, hid_t to) {
  // Not every object records the order in which they were made.
  absl::StatusOr<std::vector<std::string>> listed =
      UserAttributeNames(from, H5_INDEX_CRT_ORDER);
  TDICT_ASSIGN_OR_RETURN(
      const std::vector<std::string> names,
      listed.ok() ? std::move(listed) : UserAttributeNames(from));
  for (const std::string& name : names) {
    for (const std::string& each :
         {name, absl::StrCat(kJsonMarkPrefix, name)}) {
      if (!HasAttribute(from, each)) continue;
      TDICT_ASSIGN_OR_RETURN(const auto stored,
                             StoredAttribute::Read(from, each));
      TDICT_RETURN_IF_ERROR(stored->AddTo(to, each));
    }
  }
  return absl::OkStatus();
}

absl::Status CopyEncoding(hid_t from, hid_t to) {
  for (const char* name :
       {kDTypeAttribute, kEncodingAttribute, kStackAttribute}) {
    TDICT_ASSIGN_OR_RETURN(const Value value, ReadAttribute(from, name));
    if (!value.is_null())
      TDICT_RETURN_IF_ERROR(WriteAttribute(to, name, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> HasReferenceAttribute(hid_t object) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         UserAttributeNames(object));
  for (const std::string& name : names) {
    TDICT_ASSIGN_OR_RETURN(const Opened attribute, Opened::Open(object, name));
    if (H5Tdetect_class(attribute.type.get(), H5T_REFERENCE) > 0) return true;
  }
  return false;
}

Value ListOf(absl::Span<const int64_t> sizes) {
  return Value::List(sizes.begin(), sizes.end());
}

}  // namespace tdict::internal::h5
