#include "tdict/persistent/zarr.h"

#include <filesystem>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/zarr/hierarchy.h"
#include "tdict/persistent/internal/zarr/reader.h"
#include "tdict/persistent/internal/zarr/store.h"
#include "tdict/persistent/internal/zarr/writer.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

namespace zarr = internal::zarr;
using internal::Annotate;
using internal::Printable;

absl::StatusOr<zarr::StoredNode> ReadNodes(const std::filesystem::path& path,
                                           const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const auto store, zarr::Store::Open(path, options));
  TDICT_ASSIGN_OR_RETURN(
      zarr::StoredNode root,
      Annotate(ReadHierarchy(store, options), Printable(store->path())));
  // A listing of a store that a save is deleting would look complete.
  TDICT_RETURN_IF_ERROR(
      Annotate(store->CheckInPlace(), Printable(store->path())));
  return root;
}

}  // namespace

absl::StatusOr<Entry> internal::OpenZarrEntry(const std::filesystem::path& path,
                                              const OpenOptions& options,
                                              bool stand_ins) {
  TDICT_ASSIGN_OR_RETURN(zarr::StoredNode root, ReadNodes(path, options));
  return Annotate(ToEntry(std::move(root), stand_ins),
                  Printable(path.native()));
}

absl::StatusOr<TensorDict> OpenZarr(const std::filesystem::path& path,
                                    const OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      const Entry entry,
      internal::OpenZarrEntry(path, options, /*stand_ins=*/true));
  if (const auto* dict = entry.As<TensorDict>()) return *dict;
  return internal::Invalid(
      Printable(path.native()),
      " holds one array, and not a group; Open() reads it");
}

absl::Status SaveZarr(const TensorDict& dict, const std::filesystem::path& path,
                      const SaveOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const internal::Node root, zarr::PlanStore(dict));
  return zarr::SaveStore(root, path, options);
}

absl::Status internal::CheckZarrHolds(const TensorDict& dict) {
  return zarr::PlanStore(dict).status();
}

absl::StatusOr<Verification> VerifyZarr(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(zarr::StoredNode root, ReadNodes(path, {}));
  TDICT_ASSIGN_OR_RETURN(Verification result, VerifyNodes(root));
  if (result.differing.empty())
    TDICT_RETURN_IF_ERROR(
        Annotate(ToEntry(std::move(root), /*stand_ins=*/true).status(),
                 Printable(path.native())));
  return result;
}

}  // namespace tdict
