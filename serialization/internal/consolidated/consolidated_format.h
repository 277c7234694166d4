// The JSON and layout of a consolidated file, apart from any file system.

#ifndef TDICT_SERIALIZATION_INTERNAL_CONSOLIDATED_CONSOLIDATED_FORMAT_H_
#define TDICT_SERIALIZATION_INTERNAL_CONSOLIDATED_CONSOLIDATED_FORMAT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal {

// Prefixes of the leaves that make up a jagged tensor.
inline constexpr std::string_view kJaggedPrefix = "<NJT";
inline constexpr std::string_view kJaggedValues = "<NJT_VALUES>";
inline constexpr std::string_view kJaggedLengths = "<NJT_LENGTHS>";
inline constexpr std::string_view kJaggedOffsets = "<NJT_OFFSETS>";

// The members of a node that are not children.
inline bool IsNodeField(std::string_view name) {
  return name == "cls" || name == "leaves" || name == "non_tensors" ||
         name == "cls_metadata";
}

// The member of a node that tensordict before 0.16 discards. Release 0.1.0 of
// tdict kept its additions there.
inline constexpr std::string_view kSizeMember = "size";

// How tensordict's JSON starts if our additions lie before it. Python ignores
// this white space and never writes it, so a file that Python has written over
// is not taken for ours.
inline constexpr std::string_view kMarkedStart = "{\t \t";

// Locates `ledger` in any case, and lists its items only if `audit`.
absl::StatusOr<Node> ReadConsolidated(const Storage& storage, Ledger& ledger,
                                      bool audit);

// The dict that `json` describes within `data`, which is contiguous.
absl::StatusOr<Node> ReadConsolidated(const Value& json, const Tensor& data);

struct ConsolidatedPlan {
  std::vector<Blob> blobs;
  int64_t ledger_offset = 0;
  // These follow the ledger. `additions` is our own JSON and then its length.
  std::string additions;
  std::string json;
};

absl::StatusOr<ConsolidatedPlan> PlanConsolidated(const Node& root);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_CONSOLIDATED_CONSOLIDATED_FORMAT_H_
