// The one table of formats. A new format adds a value to Format, and a row
// here.

#ifndef TDICT_IO_INTERNAL_FORMATS_H_
#define TDICT_IO_INTERNAL_FORMATS_H_

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/io/internal/detection.h"
#include "tdict/io/io.h"

namespace tdict::internal {

// All that the functions of io.h and the command know about one format.
struct FormatRow {
  using Path = std::filesystem::path;

  Format format;
  std::string_view name;
  // In lower case. The first is the usual one, and "" stands for none.
  std::array<std::optional<std::string_view>, 3> extensions;

  absl::StatusOr<bool> (*detect)(const Candidate&);
  absl::StatusOr<Entry> (*open)(const Path&, const OpenOptions&);
  // For OpenToList(). Null if `open` reads no dense leaf.
  absl::StatusOr<Entry> (*list)(const Path&) = nullptr;
  absl::Status (*save)(const TensorDict&, const Path&, const SaveOptions&);
  // Null unless the format holds a bare tensor.
  absl::Status (*save_tensor)(const Tensor&, const Path&,
                              const SaveOptions&) = nullptr;
  absl::StatusOr<Verification> (*verify)(const Path&);
  // Null if the format is never written in place, and so needs no sealing.
  absl::Status (*seal)(const Path&) = nullptr;

  // Refuses a dict with an entry that the format cannot hold, as `save` would,
  // but writes nothing. Null if the format holds no dict.
  absl::Status (*check_holds)(const TensorDict&) = nullptr;
  // Whether a lazy stack stays one. If not, its leaves are stacked.
  bool holds_lazy_stacks = true;
  bool compresses = false;
};

// Every format, in the order in which they are detected.
absl::Span<const FormatRow> Formats();

// The row of a value of the enumeration.
const FormatRow& RowOf(Format format);

// The format that FormatName() calls `name`. The error lists the names.
absl::StatusOr<Format> FormatNamed(std::string_view name);

// The row of the format of what is at `path`.
absl::StatusOr<const FormatRow*> DetectRow(const std::filesystem::path& path);

// The usual extensions of the formats that `keep` chooses, such as ".tdz, .h5".
std::string ListExtensions(absl::FunctionRef<bool(const FormatRow&)> keep);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_FORMATS_H_
