#include "tdict/serialization/internal/wire/wire_repeats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/serialization/internal/wire/wire_payload.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal {
namespace {

// The tag of a field of 64 bits, in protobuf's encoding.
constexpr char kIdTag = wire::Header::kRepeatIdFieldNumber << 3 | 1;
constexpr size_t kMarkSize = 1 + sizeof(uint64_t);

// Visits an entry in the order of the encoder, and notes all that it looks at.
class Sketcher {
 public:
  bool Add(const Entry& entry, int depth) {
    Note(static_cast<int64_t>(entry.kind()));
    if (const auto* tensor = entry.As<Tensor>()) {
      AddTensor(*tensor);
      return true;
    }
    const auto* dict = entry.As<TensorDict>();
    const MemoryBackend* level = dict ? MemoryBackend::Of(*dict) : nullptr;
    if (level == nullptr || level->is_annotated() || depth > kMaxDepth)
      return false;
    Note(level->batch_size());
    Note({level->is_locked(), std::ssize(level->names()),
          static_cast<int64_t>(level->size())});
    for (const std::optional<std::string>& name : level->names()) {
      Note(name.has_value());
      NoteText(name.value_or(""));
    }
    for (size_t i = 0; i < level->size(); ++i) {
      NoteText(level->name(i));
      if (!Add(level->entry(i), depth + 1) || size_ > kMaxRepeatBytes)
        return false;
    }
    return true;
  }

  Sketch Finish() {
    const size_t count = copied_.size();
    const Payload& payload = sketch_.frame.payload =
        Payload(std::move(copied_));
    for (size_t i = 0; i < count; ++i) {
      const auto& [block, byte_offset, strides] = payload.place(i);
      Note({static_cast<int64_t>(block), byte_offset});
      Note(strides);
    }
    for (const auto& [offset, size] : payload.blocks()) Note({offset, size});
    sketch_.signature.resize(size_);
    return std::move(sketch_);
  }

 private:
  void AddTensor(const Tensor& tensor) {
    const Storage& storage = tensor.storage();
    const Backing* shared = storage.is_shared() ? storage.backing() : nullptr;
    Note({static_cast<int64_t>(tensor.dtype()),
          static_cast<int64_t>(tensor.access()),
          reinterpret_cast<intptr_t>(shared),
          shared != nullptr ? tensor.byte_offset() : 0});
    Note(tensor.shape());
    if (shared == nullptr) {
      copied_.push_back(tensor);
      return;
    }
    Note(tensor.strides());
    if (std::exchange(last_region_, shared) == shared ||
        !regions_.insert(shared).second)
      return;
    if (const std::optional<Handler>& handler = MappingOf(storage)->handler)
      sketch_.frame.handlers.push_back(*handler);
  }

  void Note(int64_t number) { std::memcpy(Extend(8), &number, 8); }
  void Note(Dims numbers) {
    Note(std::ssize(numbers));
    for (const int64_t number : numbers) Note(number);
  }
  void NoteText(std::string_view text) {
    Note(std::ssize(text));
    text.copy(Extend(text.size()), text.size());
  }

  // Quicker than std::string::append(), which is never inlined.
  char* Extend(size_t count) {
    std::string& bytes = sketch_.signature;
    size_ += count;
    if (size_ > bytes.size()) bytes.resize(std::max<size_t>(2 * size_, 1000));
    return bytes.data() + size_ - count;
  }

  Sketch sketch_;
  size_t size_ = 0;
  std::vector<Tensor> copied_;
  absl::flat_hash_set<const Backing*> regions_;
  const Backing* last_region_ = nullptr;
};

// `entry` with each tensor over the storage that `storage_of` gives for it.
template <typename StorageOf>
absl::StatusOr<Entry> Rebind(const Entry& entry, const StorageOf& storage_of) {
  if (const auto* tensor = entry.As<Tensor>())
    return TensorAccess::WithStorage(*tensor, storage_of(*tensor));
  const auto* dict = entry.As<TensorDict>();
  const MemoryBackend* level = dict ? MemoryBackend::Of(*dict) : nullptr;
  if (level == nullptr) return Invalid("it is not plain");
  TDICT_ASSIGN_OR_RETURN(
      TensorDict copy,
      level->Derive(level->batch_size(), level->names(), [&](size_t i) {
        return Rebind(level->entry(i), storage_of);
      }));
  copy.backend().SetOwnLock(level->is_locked());
  return copy;
}

}  // namespace

std::optional<Sketch> SketchOf(const Entry& entry) {
  Sketcher sketcher;
  if (!sketcher.Add(entry, 0)) return std::nullopt;
  return sketcher.Finish();
}

std::string RepeatHeader(uint64_t id, std::string_view header) {
  std::string marked(1, kIdTag);
  AppendLittleEndian(marked, id);
  return marked.append(header);
}

RepeatMark MarkOf(absl::Span<const std::byte> header) {
  const std::string_view text = TextOf(header);
  if (text.size() < kMarkSize || text[0] != kIdTag) return {};
  return {LoadLittleEndian<uint64_t>(text, 1), text.size() == kMarkSize};
}

std::optional<Pattern> Pattern::Of(const Entry& entry,
                                   absl::Span<const Storage> regions) {
  absl::flat_hash_map<const Backing*, size_t> positions;
  std::vector<int64_t> sizes;
  for (const Storage& region : regions) {
    positions[region.backing()] = sizes.size();
    sizes.push_back(region.size());
  }
  std::vector<size_t> region_of_leaf;
  bool all_in_regions = true;
  absl::StatusOr<Entry> blank = Rebind(entry, [&](const Tensor& leaf) {
    const auto found = positions.find(leaf.storage().backing());
    all_in_regions = all_in_regions && found != positions.end();
    if (all_in_regions) region_of_leaf.push_back(found->second);
    return Storage();
  });
  if (!blank.ok() || !all_in_regions) return std::nullopt;
  Pattern pattern(*std::move(blank));
  pattern.region_of_leaf_ = std::move(region_of_leaf);
  pattern.region_sizes_ = std::move(sizes);
  return pattern;
}

absl::StatusOr<Entry> Pattern::Over(absl::Span<const Storage> regions) const {
  for (size_t i = 0; i < regions.size(); ++i) {
    if (regions[i].size() < region_sizes_[i]) {
      return DataLoss("a region has ", regions[i].size(), " bytes, but had ",
                      region_sizes_[i],
                      " in the message that this one repeats");
    }
  }
  size_t leaf = 0;
  return Rebind(
      blank_, [&](const Tensor&) { return regions[region_of_leaf_[leaf++]]; });
}

}  // namespace tdict::internal
