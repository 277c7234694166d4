#include "tdict/io/io.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/formats.h"
#include "tdict/io/internal/same_files.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

using internal::DetectRow;
using internal::FormatRow;
using internal::Printable;

absl::StatusOr<Format> FormatOfName(const std::filesystem::path& path) {
  const std::string extension =
      absl::AsciiStrToLower(path.extension().native());
  for (const FormatRow& row : internal::Formats()) {
    if (std::count(row.extensions.begin(), row.extensions.end(), extension) > 0)
      return row.format;
  }
  return internal::Invalid(
      "the extension of ", Printable(path.native()), " names no format; use ",
      internal::ListExtensions([](const FormatRow&) { return true; }),
      " or none, or state the format");
}

std::string_view FormatName(Format format) {
  return internal::RowOf(format).name;
}

absl::StatusOr<Format> DetectFormat(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const FormatRow* row, DetectRow(path));
  return row->format;
}

absl::StatusOr<Entry> Open(const std::filesystem::path& path,
                           const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const FormatRow* row, DetectRow(path));
  return row->open(path, options);
}

absl::StatusOr<TensorDict> OpenDict(const std::filesystem::path& path,
                                    const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Entry entry, Open(path, options));
  if (const auto* dict = entry.As<TensorDict>()) return *dict;
  return internal::Invalid(
      Printable(path.native()), " holds ",
      entry.kind() == EntryKind::kOpaque
          ? "the opaque object " + Printable(entry.As<Opaque>()->description)
          : "a bare tensor",
      ", not a dict");
}

absl::StatusOr<Entry> internal::OpenToList(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const FormatRow* row, DetectRow(path));
  return row->list != nullptr ? row->list(path) : row->open(path, {});
}

absl::StatusOr<TensorDict> OpenConcat(std::vector<std::filesystem::path> paths,
                                      const OpenOptions& options,
                                      LazyConcatOptions concat) {
  if (options.access == Access::kCopyOnWrite)
    return internal::Invalid(
        "a concatenation cannot be copy-on-write: closing a member would drop "
        "its writes");
  const bool labelled = !concat.labels.empty();
  for (std::filesystem::path& path : paths) {
    if (!labelled) concat.labels.push_back(path.native());
    // They are opened again later, perhaps from another working directory.
    TDICT_ASSIGN_OR_RETURN(path, internal::AbsolutePath(path));
  }
  const int64_t count = std::ssize(paths);
  internal::SameFiles same(paths, options.access == Access::kReadWrite);
  return LazyConcat(
      count,
      [paths = std::move(paths), same = std::move(same),
       options](int64_t i) -> absl::StatusOr<TensorDict> {
        TDICT_ASSIGN_OR_RETURN(TensorDict dict, OpenDict(paths[i], options));
        TDICT_RETURN_IF_ERROR(same.Check(i));
        return dict;
      },
      concat);
}

absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Format format, FormatOfName(path));
  return Save(data, path, format, options);
}

absl::Status Save(const Entry& data, const std::filesystem::path& path,
                  Format format, const SaveOptions& options) {
  const FormatRow& row = internal::RowOf(format);
  if (const auto* dict = data.As<TensorDict>())
    return row.save(*dict, path, options);
  const bool holds_tensor = row.save_tensor != nullptr;
  if (holds_tensor && data.kind() == EntryKind::kTensor)
    return row.save_tensor(*data.As<Tensor>(), path, options);
  return internal::Invalid("the ", row.name, " format holds ",
                           !holds_tensor ? "a dict"
                           : row.check_holds != nullptr
                               ? "a dict or a dense tensor"
                               : "one dense tensor",
                           ", and nothing else");
}

absl::StatusOr<Verification> Verify(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const FormatRow* row, DetectRow(path));
  return row->verify(path);
}

absl::Status Seal(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const FormatRow* row, DetectRow(path));
  return row->seal != nullptr ? row->seal(path) : absl::OkStatus();
}

}  // namespace tdict
