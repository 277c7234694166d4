// Finds what the command line names, and reads it piece by piece.
#ifndef TDICT_TOOLS_CLI_SOURCE_H_
#define TDICT_TOOLS_CLI_SOURCE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// An entry that has not been read.
struct Place {
  // The one entry of a dict of its own, under the empty name.
  static absl::StatusOr<Place> Holding(const Entry& entry);

  absl::StatusOr<EntryInfo> Describe() const { return parent.Describe(name); }
  absl::StatusOr<Entry> Get() const { return parent.Get(name); }
  // Of a dense leaf.
  absl::StatusOr<internal::Array> AsArray() const;

  TensorDict parent;
  std::string name;
};

// What a command wants of a path.
enum class Purpose : uint8_t {
  // The keys, dtypes and shapes. Dense leaves may be zeros.
  kListing,
  // The data as it is stored.
  kStored,
  // The data, and of a ring of rows only those that were written, oldest first.
  kRows,
};

// Open(), except that a TorchRL checkpoint of uncertain length opens whole,
// with a warning.
absl::StatusOr<Entry> OpenPath(const std::filesystem::path& path,
                               Purpose purpose = Purpose::kRows);

// The entry of `root` at a key as ParseKey() reads it. The members of a lazy
// stack go by their numbers.
absl::StatusOr<Place> Locate(const Entry& root, std::string_view key);

// Calls `visit` with consecutive runs of the row-major elements, each 1-D and
// contiguous. Arrays of one shape are cut alike.
absl::Status ForEachPiece(
    absl::Span<const internal::Array> arrays,
    absl::FunctionRef<absl::Status(absl::Span<const Tensor>)> visit);
// The same over a dense leaf, or over each component of a nested one.
absl::Status ForEachPiece(const Place& leaf,
                          absl::FunctionRef<absl::Status(const Tensor&)> visit);

// The bytes of all the dense leaves at and below `place`.
int64_t DenseBytes(const Place& place);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_SOURCE_H_
