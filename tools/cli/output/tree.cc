#include "tdict/tools/cli/output/tree.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/output/manifest.h"
#include "tdict/tools/cli/output/rows.h"

namespace tdict::cli {
namespace {

using internal::Printable;

// The most characters of a value that are shown.
constexpr size_t kValueLength = 60;

void AddNote(std::string_view note, Row& row) {
  absl::StrAppend(&row.note, row.note.empty() ? "" : ", ", note);
}

void NoteCompression(const std::optional<internal::Compressed>& compressed,
                     Row& row) {
  if (!compressed) return;
  AddNote(compressed->filters, row);
  row.stored_bytes = static_cast<double>(compressed->stored_bytes);
}

absl::Status NoteEpisodes(const TensorDict& dict, Row& row) {
  TDICT_ASSIGN_OR_RETURN(std::vector<int64_t> starts, dict.GetEpisodeStarts());
  std::erase(starts, 0);
  if (!starts.empty())
    AddNote(absl::StrCat(starts.size() + 1, " episodes"), row);
  return absl::OkStatus();
}

// Gives the dict `row` the sizes of its children.
void AddUp(Row& row) {
  double stored = 0;
  row.bytes = 0;
  for (const Row& child : row.children) {
    *row.bytes += child.bytes.value_or(0);
    stored += child.stored_bytes.value_or(child.bytes.value_or(0));
  }
  if (std::ranges::any_of(row.children, [](const Row& child) {
        return child.stored_bytes.has_value();
      }))
    row.stored_bytes = stored;
}

// Each method takes the level of its entry, which is 0 for the root. What lies
// too deep to be listed still counts in the sizes.
class Lister {
 public:
  explicit Lister(const Listing& listing) : listing_(listing) {}

  absl::Status AddEntry(const Place& place, int64_t level, Row& row) const {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, place.Describe());
    if (info.kind == EntryKind::kDict) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict child,
                             place.parent.GetDict(place.name));
      TDICT_RETURN_IF_ERROR(AddDict(child, level, row));
      // Below the first dict that has rows, the episodes are the same.
      return level == 0 || place.parent.rank() == 0 ? NoteEpisodes(child, row)
                                                    : absl::OkStatus();
    }
    TDICT_RETURN_IF_ERROR(DescribeLeaf(place, info, level, row));
    if (listing_.checksums && row.bytes && IsListed(level)) {
      TDICT_ASSIGN_OR_RETURN(const uint32_t crc, LeafCrc32(place, listing_));
      row.note = absl::StrFormat("crc32 %08x", crc);
    }
    NoteCompression(internal::FindH5Compression(place.parent, place.name), row);
    return AddAttributes(place.parent, place.name, level, row);
  }

 private:
  bool IsListed(int64_t level) const { return level <= listing_.depth; }

  absl::Status AddAttributes(const TensorDict& dict, const Key& key,
                             int64_t level, Row& row) const {
    if (!listing_.attributes || !IsListed(level)) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const internal::Attributes attributes,
                           internal::AttributesAt(dict, key));
    for (const auto& attribute : attributes) {
      row.children.push_back(
          {.name = "@" + Printable(attribute->name),
           .note = attribute->is_opaque
                       ? "opaque"
                       : attribute->value.ToString(kValueLength)});
    }
    return absl::OkStatus();
  }

  absl::Status AddDict(const TensorDict& dict, int64_t level, Row& row) const {
    const std::optional<int> stack_dim = StackDim(dict);
    row.type = absl::StrCat(stack_dim ? "stack" : "dict",
                            ShapeToString(dict.batch_size()));
    if (const DimNames names = dict.names(); names != DimNames(names.size())) {
      row.note =
          "names: " +
          absl::StrJoin(names, ", ", [](std::string* text, const auto& one) {
            *text += Printable(one.value_or("-"));
          });
    }
    TDICT_RETURN_IF_ERROR(stack_dim ? AddMembers(dict, *stack_dim, level, row)
                                    : AddEntries(dict, level, row));
    AddUp(row);
    if (listing_.fold) Fold(row.children);
    if (!IsListed(level + 1)) HideEntries(row);
    return absl::OkStatus();
  }

  absl::Status AddMembers(const TensorDict& stack, int dim, int64_t level,
                          Row& row) const {
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                           stack.Unbind(dim));
    for (size_t i = 0; i < members.size(); ++i) {
      row.children.push_back({absl::StrCat(i)});
      TDICT_RETURN_IF_ERROR(
          AddDict(members[i], level + 1, row.children.back()));
    }
    return absl::OkStatus();
  }

  absl::Status AddEntries(const TensorDict& dict, int64_t level,
                          Row& row) const {
    TDICT_RETURN_IF_ERROR(AddAttributes(dict, {}, level, row));
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           dict.backend().Keys());
    for (const std::string& name : names) {
      row.children.push_back({Printable(name)});
      TDICT_RETURN_IF_ERROR(
          AddEntry({dict, name}, level + 1, row.children.back()));
    }
    return absl::OkStatus();
  }

  absl::Status DescribeLeaf(const Place& place, const EntryInfo& info,
                            int64_t level, Row& row) const {
    const auto element_size = static_cast<double>(ElementSize(info.dtype));
    row.type = internal::TypeString(info.dtype, info.shape);
    if (info.kind == EntryKind::kTensor) {
      row.bytes =
          static_cast<double>(internal::Product(info.shape)) * element_size;
      return absl::OkStatus();
    }
    row.type = info.kind == EntryKind::kNested
                   ? "nested " + row.type
                   : "values" + ShapeToString(info.shape);
    if (!IsWorthReading(place.parent, info, level)) return absl::OkStatus();
    TDICT_ASSIGN_OR_RETURN(const Entry entry, place.Get());
    if (const auto* nested = entry.As<NestedTensor>()) {
      row.type = nested->ToString();
      row.bytes = static_cast<double>(nested->numel()) * element_size;
    } else if (const auto* values = entry.As<NonTensor>()) {
      if (values->is_uniform()) row.type = "value";
      row.note = values->ToValue().ToString(kValueLength);
    } else {
      row.type = "opaque";
      row.note = Printable(entry.As<Opaque>()->description);
    }
    return absl::OkStatus();
  }

  // Whether to get a leaf that is not dense, for its size or its first values.
  bool IsWorthReading(const TensorDict& parent, const EntryInfo& info,
                      int64_t level) const {
    constexpr int64_t kMostValues = 1 << 16;
    if (!parent.backend().capabilities().get_copies) return true;
    if (!IsListed(level)) return false;
    if (info.kind == EntryKind::kNested) return listing_.checksums;
    return internal::Product(info.shape) <= kMostValues;
  }

  const Listing& listing_;
};

}  // namespace

absl::StatusOr<std::string> Tree(const Place& root, std::string_view title,
                                 const Listing& listing) {
  Row row{Printable(title)};
  TDICT_RETURN_IF_ERROR(Lister(listing).AddEntry(root, 0, row));
  NoteCompression(listing.whole_file, row);
  return Tabulate(row);
}

}  // namespace tdict::cli
