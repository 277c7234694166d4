// The attributes of groups and datasets. All of it needs the library lock.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ATTRIBUTES_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ATTRIBUTES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/internal/attributes.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal::h5 {

// Ours, which docs/hdf5.md describes.
inline constexpr const char* kVersionAttribute = "tdict.version";
inline constexpr const char* kBatchSizeAttribute = "tdict.batch_size";
inline constexpr const char* kNamesAttribute = "tdict.names";
inline constexpr const char* kOrderAttribute = "tdict.order";
inline constexpr const char* kEpisodesAttribute = "tdict.episode_starts";
// With the name of a user's attribute, marks that attribute as JSON text.
inline constexpr std::string_view kJsonMarkPrefix = "tdict.json.";
inline constexpr const char* kDTypeAttribute = "tdict.dtype";
inline constexpr const char* kEncodingAttribute = "tdict.encoding";
inline constexpr const char* kRaggedAxisAttribute = "tdict.ragged_axis";
inline constexpr const char* kEmptyShapeAttribute = "tdict.empty_shape";
inline constexpr const char* kChecksumAttribute = "tdict.crc32c";
inline constexpr const char* kMetadataChecksumAttribute = "tdict.meta_crc32c";
// Python tensordict's: the shape of a dataset that has a value for each
// element.
inline constexpr const char* kStackAttribute = "__tensordict_stack__";

// A group is in the first version of our layout, unless it holds a number for
// each element in Python's form, which a reader of that would take for one
// list.
inline constexpr int64_t kFirstVersion = 1;
inline constexpr int64_t kNumberStackVersion = 2;

bool HasAttribute(hid_t object, const std::string& name);

// Null if there is none.
absl::StatusOr<Value> ReadAttribute(hid_t object, const std::string& name);

// The names of all but ours and kStackAttribute, sorted.
absl::StatusOr<std::vector<std::string>> ListUserAttributes(hid_t object);

// False only if ListUserAttributes() gives none.
bool HasUserAttributes(hid_t object);

// A copy of an attribute with its own datatype and shape, which outlives its
// file. Destroying it takes the library lock.
class StoredAttribute {
 public:
  static absl::StatusOr<std::shared_ptr<const StoredAttribute>> Read(
      hid_t object, const std::string& name);

  // One that has a type and no elements, as h5py.Empty gives.
  static absl::StatusOr<std::shared_ptr<const StoredAttribute>> Empty();

  StoredAttribute(Id type, Id space, Tensor elements)
      : type_(std::move(type)),
        space_(std::move(space)),
        elements_(std::move(elements)) {}
  StoredAttribute(const StoredAttribute&) = delete;
  StoredAttribute& operator=(const StoredAttribute&) = delete;
  ~StoredAttribute();

  bool is_empty() const;

  // Whether it refers to objects, and so means nothing in another file.
  bool has_references() const;

  // Adds it to `object`, which has no attribute called `name`.
  absl::Status AddTo(hid_t object, const std::string& name) const;

 private:
  Id type_;
  Id space_;
  Tensor elements_;
};

// Refuses a value that WriteAttribute() cannot store.
absl::Status CheckAttribute(const Value& value);
absl::Status WriteAttribute(hid_t object, const std::string& name,
                            const Value& value);

// An absent one is ignored.
absl::Status RemoveAttribute(hid_t object, const std::string& name);

// Copies those that ListUserAttributes() gives, each with its own datatype.
absl::Status CopyUserAttributes(hid_t from, hid_t to);
// Copies those that say how to read a dataset.
absl::Status CopyEncoding(hid_t from, hid_t to);

// Whether any attribute holds references to objects.
absl::StatusOr<bool> HasReferenceAttribute(hid_t object);

Value ListOf(absl::Span<const int64_t> sizes);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_ATTRIBUTES_H_
