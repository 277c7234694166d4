#ifndef TDICT_TENSORDICT_INTERNAL_MEMORY_BACKEND_H_
#define TDICT_TENSORDICT_INTERNAL_MEMORY_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/internal/join.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::internal {

// Names in insertion order. Dicts of one structure, such as a dict and its
// views, share a table until one of them changes.
class KeyTable {
 public:
  const std::vector<std::string>& names() const { return names_; }

  // The position of `name`, or -1. `hint` is tried first.
  int64_t Find(std::string_view name, size_t hint = 0) const;

  void Append(std::string_view name);
  void Erase(size_t position);
  void Rename(size_t position, std::string_view name);

 private:
  void Link(size_t position);
  void Rehash();

  std::vector<std::string> names_;
  // Open addressing over positions, so that no name is stored twice. Zero is
  // free, and otherwise position + 1. Empty while a scan is faster.
  std::vector<uint32_t> slots_;
};

// A dict whose entries are at hand.
class MemoryBackend final : public Backend {
 public:
  explicit MemoryBackend(Shape its_batch_size)
      : Backend(Kind::kMemory, std::move(its_batch_size)) {}

  // Null for another kind of backend.
  static MemoryBackend* Of(const TensorDict& dict) {
    return dict.backend().kind == Kind::kMemory
               ? static_cast<MemoryBackend*>(&dict.backend())
               : nullptr;
  }

  size_t size() const { return entries_.size(); }
  const std::string& name(size_t position) const {
    return keys_->names()[position];
  }
  const Entry& entry(size_t position) const { return entries_[position]; }
  Entry& entry(size_t position) { return entries_[position]; }

  // Null if absent. `hint` is the likely position.
  const Entry* Find(std::string_view name, size_t hint = 0) const;

  // Binds a name with no checks. For an entry that is known to fit.
  void Put(std::string_view name, Entry entry);
  void Reserve(size_t count) { entries_.reserve(count); }

  // A dict with the same keys, whose entries `make` gives for each position.
  absl::StatusOr<TensorDict> Derive(
      Shape new_batch_size, DimNames new_names,
      absl::FunctionRef<absl::StatusOr<Entry>(size_t)> make) const;

  // Takes the leaves of `result`, which has the same structure. See
  // TensorDict::GatherInto.
  absl::Status Refill(const TensorDict& result);

  // Write(), for the part of this dict that `window` shows. Makes no view of
  // the dict.
  absl::Status WriteThrough(const Window& window, const TensorDict& source,
                            Phase phase) const;

  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  absl::Status SetBatch(const Shape& new_batch_size, const DimNames& new_names,
                        Phase phase) override;
  void SetLocked(bool now_locked) override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&, int)> visit) const override;

 private:
  KeyTable& OwnKeys();

  // Calls `write` with each entry of `source`, after the entry here of that
  // name.
  template <typename Writer>
  absl::Status ForEachPair(const TensorDict& source, const Writer& write) const;

  std::shared_ptr<KeyTable> keys_;  // May be null while there are no entries.
  std::vector<Entry> entries_;
};

// A dict in memory with the keys, batch size and names of `dict`, whose entries
// `make` gives.
absl::StatusOr<TensorDict> MapEntries(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Entry>(const std::string&, const Entry&)>
        make);

// Stacks or concatenates entries of one kind, with `dim` in range.
absl::StatusOr<Entry> JoinEntries(absl::Span<const Entry* const> entries,
                                  Join join, int dim);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_MEMORY_BACKEND_H_
