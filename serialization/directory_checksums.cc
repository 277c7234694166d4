// VerifyDirectory() and SealDirectory().

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/directory/disk_tree.h"
#include "tdict/serialization/internal/directory/tree_changes.h"
#include "tdict/serialization/internal/directory/tree_format.h"
#include "tdict/serialization/internal/directory/tree_meta.h"
#include "tdict/serialization/internal/directory/versions.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

using internal::Folder;
using internal::Node;
using internal::PathLock;
using internal::TreeChecksum;

// Adds to `result` what is found of the dict at `key`.
void Compare(const Folder& folder, const Value& meta, const Key& key,
             absl::Span<const TreeChecksum> checksums, Verification& result) {
  if (!internal::IsMetaIntact(meta) &&
      std::ranges::count(result.differing, Key()) == 0)
    result.differing.emplace_back();
  const bool stale = folder.Has(internal::kStaleMarker);
  absl::flat_hash_map<std::string_view, const Value*> entries;
  for (const auto& [name, entry] : *meta.As<Value::Object>())
    entries.emplace(name, &entry);
  for (const TreeChecksum& checksum : checksums) {
    const Value* stored =
        stale ? nullptr : entries.at(checksum.name)->Find(checksum.field);
    if (stored != nullptr && *stored == Value(checksum.computed)) continue;
    std::vector<Key>& keys =
        stored != nullptr ? result.differing : result.unchecked;
    if (const Key leaf = key.Child(checksum.name);
        keys.empty() || keys.back() != leaf)
      keys.push_back(leaf);
  }
}

}  // namespace

absl::StatusOr<Verification> VerifyDirectory(
    const std::filesystem::path& path) {
  Verification result;
  const auto compare = [&](const Folder& folder, const Value& meta,
                           const Key& key,
                           absl::Span<const TreeChecksum> checksums) {
    Compare(folder, meta, key, checksums, result);
    return absl::OkStatus();
  };
  Node node;
  TDICT_RETURN_IF_ERROR(
      internal::ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
        result = {};
        TDICT_ASSIGN_OR_RETURN(
            node,
            internal::ReadTree(
                *root, {.audit = true, .stand_ins = true, .on_dict = compare}));
        return absl::OkStatus();
      }));
  return internal::Conclude(std::move(result), std::move(node), path.native());
}

absl::Status SealDirectory(const std::filesystem::path& path) {
  const auto seal = [](const Folder& folder, const Value&, const Key&,
                       absl::Span<const TreeChecksum> checksums) {
    return internal::SealFolder(folder, checksums);
  };
  TDICT_ASSIGN_OR_RETURN(const PathLock turn, internal::TakeTurn(path));
  return internal::ReadOneVersion(path, {}, [&](std::unique_ptr<Folder> root) {
    return internal::ReadTree(
               *root, {.audit = true, .stand_ins = true, .on_dict = seal})
        .status();
  });
}

}  // namespace tdict
