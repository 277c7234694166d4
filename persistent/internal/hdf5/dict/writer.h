// Writes any entry as new HDF5 objects.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_DICT_WRITER_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_DICT_WRITER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/options.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal::h5 {

// Like Outline(), but with lazy stacks as dense dicts, and refusing whatever
// HDF5 cannot hold.
absl::StatusOr<Node> Plan(const Entry& entry);

absl::Status CheckDimNames(const DimNames& names);

// Reads its source without the library lock, one piece at a time.
class Writer {
 public:
  struct Options {
    H5DatasetOptions datasets;
    bool checksums = false;
  };

  Writer(std::shared_ptr<Session> session, const Options& options)
      : session_(std::move(session)), options_(options) {}

  // Nothing links to the result, so an error leaves nothing in the file.
  absl::StatusOr<Id> Create(const Node& node);

  // Fills the root group of a new file.
  absl::Status WriteRoot(const Node& root, const Progress& progress);

 private:
  // A dataset that is yet to be filled.
  struct Unfilled {
    std::shared_ptr<DenseLeaf> leaf;
    const Array* array;
  };

  absl::Status Fill(hid_t group, const Node& node);
  absl::StatusOr<Id> CreateMember(const Node& node);
  absl::StatusOr<Id> CreateGroup(const Node& node);
  absl::StatusOr<Id> CreateDense(const Array& array);
  absl::StatusOr<Id> CreateOther(const Entry& leaf);
  absl::Status FillDense(absl::Span<const Unfilled> leaves);
  absl::Status StoreAttributes(hid_t object, const Node& node);
  absl::Status StoreChecksum(hid_t object, const char* attribute, uint32_t crc);

  std::shared_ptr<Session> session_;
  Options options_;
  // Leaves that lie in several files wait for each other, to be read in one
  // pass.
  std::vector<Unfilled> waiting_;
  std::optional<Meter> meter_{std::in_place, nullptr, 0};
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_DICT_WRITER_H_
