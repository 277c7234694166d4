#include "tdict/serialization/consolidated_file.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/consolidated/consolidated_format.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Ledger;
using internal::Printable;
using internal::StoredFile;

absl::StatusOr<internal::Node> Audit(const StoredFile& stored, Ledger& ledger) {
  return Annotate(
      internal::ReadConsolidated(stored.storage, ledger, /*audit=*/true),
      Printable(stored.file.path()));
}

}  // namespace

absl::StatusOr<TensorDict> OpenConsolidated(const std::filesystem::path& path,
                                            const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const StoredFile stored,
                         StoredFile::Open(path, options));
  const std::string name = Printable(stored.file.path());
  Ledger ledger;
  TDICT_ASSIGN_OR_RETURN(internal::Node root,
                         Annotate(internal::ReadConsolidated(
                                      stored.storage, ledger, /*audit=*/false),
                                  name));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict,
      Annotate(internal::FinishOpening(std::move(root), options), name));
  if (options.access == Access::kReadWrite)
    TDICT_RETURN_IF_ERROR(ledger.MarkStale(stored.file));
  return dict;
}

absl::Status SaveConsolidated(const TensorDict& dict,
                              const std::filesystem::path& path,
                              const SaveOptions& options) {
  TDICT_RETURN_IF_ERROR(
      internal::CheckUncompressed(options, "a consolidated file"));
  TDICT_ASSIGN_OR_RETURN(const internal::Node root,
                         internal::OutlineToSave(dict));
  TDICT_ASSIGN_OR_RETURN(internal::ConsolidatedPlan plan,
                         internal::PlanConsolidated(root));
  const int64_t json_offset = plan.ledger_offset +
                              Ledger::SizeFor(plan.blobs.size() + 1) +
                              std::ssize(plan.additions);
  // Python views the whole file in words of the leaves' sizes.
  plan.json.append(
      internal::RoundUp(json_offset + std::ssize(plan.json) + 8, 16) -
          (json_offset + std::ssize(plan.json) + 8),
      ' ');
  return internal::SaveFile(path, options, [&](const internal::File& file) {
    TDICT_RETURN_IF_ERROR(
        file.Reserve(json_offset + std::ssize(plan.json) + 8));
    internal::Meter meter(&options.progress, internal::TotalSize(plan.blobs));
    TDICT_RETURN_IF_ERROR(internal::WriteBlobs(file, absl::MakeSpan(plan.blobs),
                                               options.checksums, meter));
    std::vector<uint32_t> checksums;
    checksums.reserve(plan.blobs.size() + 1);
    for (const internal::Blob& blob : plan.blobs)
      checksums.push_back(blob.crc32c);
    const std::string metadata = plan.additions + plan.json;
    checksums.push_back(internal::Crc32c(internal::BytesOf(metadata)));
    std::string tail = Ledger::Text(options.checksums, checksums) + metadata;
    internal::AppendLittleEndian<int64_t>(tail, std::ssize(plan.json));
    return file.WriteAt(plan.ledger_offset, internal::BytesOf(tail));
  });
}

absl::StatusOr<Verification> VerifyConsolidated(
    const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const StoredFile stored, StoredFile::Open(path, {}));
  Ledger ledger;
  TDICT_ASSIGN_OR_RETURN(internal::Node root, Audit(stored, ledger));
  return internal::Conclude(ledger.Verify(), std::move(root),
                            stored.file.path());
}

absl::Status SealConsolidated(const std::filesystem::path& path) {
  const auto turn = internal::PathLock::TakeIfPossible(path);
  TDICT_ASSIGN_OR_RETURN(
      const StoredFile stored,
      StoredFile::Open(path, {.access = Access::kReadWrite}));
  Ledger ledger;
  TDICT_RETURN_IF_ERROR(Audit(stored, ledger).status());
  return ledger.Seal(stored.file);
}

absl::Status internal::CheckConsolidatedHolds(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(dict));
  return PlanConsolidated(root).status();
}

}  // namespace tdict
