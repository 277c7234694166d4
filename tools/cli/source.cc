#include "tdict/tools/cli/source.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/io/io.h"
#include "tdict/serialization/directory.h"
#include "tdict/serialization/torchrl.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/command.h"
#include "tdict/tools/cli/notation.h"
#include "tdict/tools/cli/replay_rows.h"

namespace tdict::cli {

absl::StatusOr<Place> Place::Holding(const Entry& entry) {
  TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                         TensorDict::Create({}, {{"", entry}}));
  return Place{std::move(holder), ""};
}

absl::StatusOr<internal::Array> Place::AsArray() const {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe());
  TDICT_ASSIGN_OR_RETURN(TensorDict isolated, parent.backend().Isolate(name));
  return internal::Array(std::move(isolated), name, info.dtype);
}

absl::StatusOr<Entry> OpenPath(const std::filesystem::path& path,
                               Purpose purpose) {
  const bool rows = purpose == Purpose::kRows;
  if (rows && IsReplayBuffer(path)) return OpenWrittenRows(path);
  absl::StatusOr<Entry> root = purpose == Purpose::kListing
                                   ? internal::OpenToList(path)
                                   : Open(path, {.oldest_first = rows});
  if (!absl::IsFailedPrecondition(root.status()) || !IsTorchRlStorage(path))
    return root;
  absl::StatusOr<TensorDict> whole = OpenDirectory(path);
  if (!whole.ok()) whole = OpenDirectory(path / "storage");
  if (!whole.ok()) return root;
  Complain(
      "warning: this TorchRL checkpoint does not tell how many of its rows are "
      "filled, so all count");
  return whole;
}

absl::StatusOr<Place> Locate(const Entry& root, std::string_view key) {
  const auto* start = root.As<TensorDict>();
  const Key path = ParseKey(key);
  if (path.empty()) return Place::Holding(root);
  if (start == nullptr)
    return internal::NotFound("a bare tensor has no keys; name it as /");

  // No key passes through a lazy stack by number, so that part is walked here.
  TensorDict dict = *start;
  size_t walked = 0;
  for (size_t i = 0; i < path.size(); ++i) {
    const absl::StatusOr<TensorDict> parent =
        dict.GetDict(Key(path.names().subspan(walked, i - walked)));
    int64_t member = 0;
    if (!parent.ok() || !StackDim(*parent) ||
        parent->Contains(path.names()[i]) ||
        !absl::SimpleAtoi(path.names()[i], &member))
      continue;
    std::vector<IndexItem> index(*StackDim(*parent), Slice());
    index.emplace_back(member);
    TDICT_ASSIGN_OR_RETURN(dict, parent->Index(index));
    walked = i + 1;
  }
  if (walked == path.size()) return Place::Holding(dict);
  TDICT_ASSIGN_OR_RETURN(
      const Key found,
      FindKey(dict, walked == 0 ? std::string(key)
                                : KeyText(Key(path.names().subspan(walked)))));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict parent,
      dict.GetDict(Key(found.names().first(found.size() - 1))));
  return Place{std::move(parent), found.names().back()};
}

absl::Status ForEachPiece(
    absl::Span<const internal::Array> arrays,
    absl::FunctionRef<absl::Status(absl::Span<const Tensor>)> visit) {
  std::vector<Tensor> pieces(arrays.size());
  return internal::ForEachPiece(
      {arrays.data()}, ElementSize(arrays[0].dtype()) << 20,
      [&](size_t, internal::Piece piece) {
        for (size_t k = 0; k < arrays.size(); ++k) {
          TDICT_ASSIGN_OR_RETURN(const Tensor read, arrays[k].Read(piece));
          TDICT_ASSIGN_OR_RETURN(const Tensor dense, read.Contiguous());
          TDICT_ASSIGN_OR_RETURN(pieces[k], dense.View({piece.count}));
        }
        return visit(pieces);
      });
}

absl::Status ForEachPiece(
    const Place& leaf, absl::FunctionRef<absl::Status(const Tensor&)> visit) {
  const auto visit_all = [&](const internal::Array& array) {
    return ForEachPiece({array}, [&](absl::Span<const Tensor> pieces) {
      return visit(pieces[0]);
    });
  };
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, leaf.Describe());
  if (info.kind == EntryKind::kTensor) {
    TDICT_ASSIGN_OR_RETURN(const internal::Array array, leaf.AsArray());
    return visit_all(array);
  }
  TDICT_ASSIGN_OR_RETURN(const NestedTensor nested,
                         leaf.parent.GetNested(leaf.name));
  for (int64_t i = 0; i < nested.size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const Tensor component, nested.Component(i));
    TDICT_RETURN_IF_ERROR(visit_all(internal::Array(component)));
  }
  return absl::OkStatus();
}

int64_t DenseBytes(const Place& place) {
  const absl::StatusOr<EntryInfo> info = place.Describe();
  if (!info.ok()) return 0;
  if (info->kind == EntryKind::kTensor)
    return internal::Product(info->shape) * ElementSize(info->dtype);
  if (info->kind != EntryKind::kDict) return 0;
  const TensorDict dict =
      place.parent.GetDict(place.name).value_or(TensorDict());
  int64_t bytes = 0;
  for (const Key& key : dict.Keys().value_or(std::vector<Key>()))
    bytes += DenseBytes({dict, key.names()[0]});
  return bytes;
}

}  // namespace tdict::cli
