// An entry of a group that is not a dict. Each kind has its own file, with both
// directions of its format.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_LEAF_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_LEAF_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/internal/prefetch.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal::h5 {

// The part of a leaf that an operation is about.
struct Part {
  // The batch size of the group, which the leaf fits.
  Dims batch_size;
  const Window& window;
  // Of the window, or null for all of it.
  const Rows* rows = nullptr;

  // The batch size of the part.
  Shape shape() const {
    return rows != nullptr ? WithSize(window.shape(), rows->dim(), rows->size())
                           : window.shape();
  }
  // What the window shows of a leaf of shape `whole`.
  Shape Show(Dims whole) const {
    return Concat(window.shape(),
                  whole.subspan(std::min(window.origin.size(), whole.size())));
  }
};

// Refuses to let a leaf be stored anew in its place. The argument says whether
// the rows that stay would be stored as they are now.
using CheckRewrite = absl::FunctionRef<absl::Status(bool keeps_type)>;

// Methods take the library lock as they need it. Only Append() needs sole
// access.
class Leaf {
 public:
  Leaf() = default;
  Leaf(const Leaf&) = delete;
  Leaf& operator=(const Leaf&) = delete;
  virtual ~Leaf() = default;

  // The dataset or group that has its attributes. Invalid for a broken link.
  virtual hid_t object() const = 0;

  // The dataset that has the elements of this leaf and of no other, if any.
  virtual hid_t element_dataset() const { return H5I_INVALID_HID; }

  // The elements as bytes in the mapped file, if they lie there in one piece
  // and this process cannot change them.
  virtual std::optional<Tensor> Mapped() const { return std::nullopt; }

  // The sizes that a batch size must agree with. Absent if any will do.
  virtual std::optional<Dims> extent() const { return std::nullopt; }
  // The sizes that a batch size should agree with if it shares the first of
  // them.
  virtual Dims preferred_extent() const { return {}; }
  virtual bool Fits(Dims /*batch_size*/) const { return true; }

  // Ignores `part.rows`.
  virtual absl::StatusOr<EntryInfo> Describe(const Part& part) const = 0;

  // A writable copy.
  virtual absl::StatusOr<Entry> Read(const Part& part) const = 0;

  // Does as Backend::PlaceLeaf() for a part with rows, which is dense. Returns
  // false if it cannot read straight into `out`.
  virtual absl::StatusOr<bool> ReadInto(const Part& /*part*/,
                                        absl::Span<const int64_t> /*places*/,
                                        const Tensor& /*out*/) const {
    return false;
  }

  // Adds the bytes of the file that Read() needs, where they are known.
  virtual void ListPages(const Part& /*part*/, PageList& /*pages*/) const {}

  // A leaf that cannot hold the result returns an unlinked object to take its
  // place, and otherwise none.
  virtual absl::StatusOr<Id> Write(const Part& part, const Entry& source,
                                   CheckRewrite check, Phase phase) const = 0;

  // Refuses rows that do not match. Past the check, returns an unlinked copy to
  // take its place if it cannot take them as it is stored.
  virtual absl::StatusOr<Id> PrepareAppend(Dims batch_size, const Entry& rows,
                                           CheckRewrite check,
                                           Phase phase) const = 0;
  virtual absl::Status Append(Dims batch_size, const Entry& rows,
                              int64_t count) = 0;
};

// Something that is listed and not decoded.
std::shared_ptr<Leaf> MakeOpaqueLeaf(Id object, std::string description);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LEAVES_LEAF_H_
