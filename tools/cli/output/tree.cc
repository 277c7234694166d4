#include "tdict/tools/cli/output/tree.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/output/manifest.h"
#include "tdict/tools/cli/progress.h"

namespace tdict::cli {
namespace {

using internal::Printable;

struct Row {
  std::string name;
  std::string type;
  std::optional<double> bytes;
  std::string note;
};

// Counts characters, not the bytes that continue one.
size_t Width(std::string_view text) {
  return std::count_if(text.begin(), text.end(),
                       [](char c) { return (c & 0xc0) != 0x80; });
}

class Table {
 public:
  explicit Table(const Listing& listing) : listing_(listing) {}

  // These two return the bytes of the tensors that they list.
  absl::StatusOr<double> AddDict(const TensorDict& dict, std::string name,
                                 const std::string& indent) {
    const std::optional<int> stack_dim = StackDim(dict);
    const size_t row = rows_.size();
    rows_.push_back(
        {std::move(name), absl::StrCat(stack_dim ? "stack" : "dict",
                                       ShapeToString(dict.batch_size()))});
    if (const DimNames names = dict.names(); names != DimNames(names.size())) {
      rows_[row].note =
          "names: " +
          absl::StrJoin(names, ", ", [](std::string* text, const auto& one) {
            *text += Printable(one.value_or("-"));
          });
    }
    double total = 0;
    if (stack_dim) {
      TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                             dict.Unbind(*stack_dim));
      for (size_t i = 0; i < members.size(); ++i) {
        TDICT_ASSIGN_OR_RETURN(
            const double bytes,
            AddDict(members[i], absl::StrCat(indent, i), indent + "  "));
        total += bytes;
      }
    } else {
      TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict.Keys());
      for (const Key& key : keys) {
        TDICT_ASSIGN_OR_RETURN(
            const double bytes,
            AddEntry(dict, key.names()[0], indent + Printable(key.names()[0]),
                     indent + "  "));
        total += bytes;
      }
    }
    rows_[row].bytes = total;
    if (!IsListed(indent + "  ")) rows_.resize(row + 1);
    return total;
  }

  absl::StatusOr<double> AddEntry(const TensorDict& parent,
                                  const std::string& key, std::string name,
                                  const std::string& indent) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, parent.Describe(key));
    Row row{std::move(name), internal::TypeString(info.dtype, info.shape)};
    const auto element_size = static_cast<double>(ElementSize(info.dtype));
    if (info.kind == EntryKind::kTensor) {
      row.bytes =
          static_cast<double>(internal::Product(info.shape)) * element_size;
    } else if (!IsWorthReading(parent, info, indent)) {
      row.type = info.kind == EntryKind::kNested
                     ? "nested " + row.type
                     : "values" + ShapeToString(info.shape);
    } else {
      TDICT_ASSIGN_OR_RETURN(const Entry entry, parent.Get(key));
      if (const auto* child = entry.As<TensorDict>())
        return AddDict(*child, row.name, indent);
      if (const auto* nested = entry.As<NestedTensor>())
        row = {row.name, nested->ToString(),
               static_cast<double>(nested->numel()) * element_size};
      if (const auto* opaque = entry.As<Opaque>())
        row = {row.name, "opaque", std::nullopt,
               Printable(opaque->description)};
      if (const auto* values = entry.As<NonTensor>()) {
        row = {row.name,
               values->is_uniform() ? "value"
                                    : "values" + ShapeToString(info.shape),
               std::nullopt, values->ToValue().ToString(60)};
      }
    }
    if (listing_.checksums && row.bytes && IsListed(indent)) {
      TDICT_ASSIGN_OR_RETURN(const uint32_t crc,
                             LeafCrc32({parent, key}, listing_));
      row.note = absl::StrFormat("crc32 %08x", crc);
    }
    return rows_.emplace_back(std::move(row)).bytes.value_or(0);
  }

  std::string Text() const {
    // One very long key must not push every other row off the screen.
    constexpr size_t kWidest = 48;
    size_t name_width = 0;
    size_t type_width = 0;
    for (const Row& row : rows_) {
      name_width = std::max(name_width, std::min(Width(row.name), kWidest));
      type_width = std::max(type_width, std::min(row.type.size(), kWidest));
    }
    std::string text;
    for (const Row& row : rows_) {
      absl::StrAppendFormat(&text, "%s%*s  %-*s  %10s  %s", row.name,
                            name_width - std::min(Width(row.name), name_width),
                            "", type_width, row.type,
                            row.bytes ? SizeInWords(*row.bytes) : "", row.note);
      text.erase(text.find_last_not_of(' ') + 1);
      text += '\n';
    }
    return text;
  }

 private:
  // Whether to get an entry that is not dense, for its size or its first
  // values.
  bool IsWorthReading(const TensorDict& parent, const EntryInfo& info,
                      const std::string& indent) const {
    constexpr int64_t kMostValues = 1 << 16;
    if (!parent.backend().capabilities().get_copies ||
        info.kind == EntryKind::kDict)
      return true;
    if (!IsListed(indent)) return false;
    if (info.kind == EntryKind::kNested) return listing_.checksums;
    return internal::Product(info.shape) <= kMostValues;
  }

  // Each level is indented by two. What lies too deep still counts in the
  // sizes.
  bool IsListed(const std::string& indent) const {
    return std::ssize(indent) / 2 - 1 <= listing_.depth;
  }

  const Listing& listing_;
  std::vector<Row> rows_;
};

}  // namespace

absl::StatusOr<std::string> Tree(const Place& root, std::string_view title,
                                 const Listing& listing) {
  Table table(listing);
  TDICT_RETURN_IF_ERROR(
      table.AddEntry(root.parent, root.name, Printable(title), "  ").status());
  return table.Text();
}

}  // namespace tdict::cli
