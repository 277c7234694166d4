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
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/key_table.h"

namespace tdict::internal {

// A dict that holds its entries in memory.
class MemoryBackend final : public Backend {
 public:
  static const Capabilities kCapabilities;

  explicit MemoryBackend(Shape batch_size, DimNames names = {},
                         bool locked = false)
      : Backend(kCapabilities, std::move(batch_size), std::move(names),
                locked) {}
  ~MemoryBackend() override;

  // Null for another kind of backend.
  static MemoryBackend* Of(const TensorDict& dict) {
    return Downcast<MemoryBackend>(dict);
  }

  size_t size() const { return entries_.size(); }
  const std::string& name(size_t position) const {
    return keys_->names()[position];
  }
  const Entry& entry(size_t position) const { return entries_[position]; }

  // Null if absent. `hint` is the likely position.
  const Entry* Find(std::string_view name, size_t hint = 0) const;

  // Binds a name with no checks. For an entry that is known to fit.
  void Put(std::string_view name, Entry entry);
  void Reserve(size_t count) { entries_.reserve(count); }

  // Replaces the attributes of one owner, with no checks.
  void PutAttributes(Owner owner, Attributes list) {
    attributes().Set(owner, std::move(list));
  }
  // False only if this level has no attributes and no boundaries.
  bool is_annotated() const {
    return !attributes().empty() || given_boundaries();
  }

  // A dict with the same keys and attributes and no boundaries, whose entries
  // `make` gives for each position.
  absl::StatusOr<TensorDict> Derive(
      Shape new_batch_size, DimNames new_names,
      absl::FunctionRef<absl::StatusOr<Entry>(size_t)> make) const;

  // Takes the leaves of `result`, which has the same structure. See
  // TensorDict::GatherInto.
  absl::Status Refill(const TensorDict& result);

  // Takes the shape and entries of `fresh`, so that every handle to this dict
  // and to its children sees them. `parent` is as for ChangeShape().
  absl::Status Adopt(const MemoryBackend& fresh, Phase phase,
                     const Backend* parent = nullptr);

  // Write(), for the part of this dict that `window` shows. Makes no view of
  // the dict.
  absl::Status WriteThrough(const Window& window, const TensorDict& source,
                            Phase phase) const;

  absl::Status ChangeAttribute(Owner owner, std::string_view name,
                               const Attribute* attribute,
                               Phase phase) override;
  absl::StatusOr<std::vector<std::string>> Keys() const override;
  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override;
  absl::StatusOr<Entry> Get(std::string_view name) const override;
  absl::Status Set(std::string_view name, Entry entry, Phase phase) override;
  absl::Status Erase(std::string_view name, Phase phase) override;
  absl::Status Rename(std::string_view from, std::string_view to,
                      Phase phase) override;
  absl::StatusOr<TensorDict> View(const Window& window) const override;
  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override;
  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override;
  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override;
  absl::Status GatherInto(const Rows& rows, MemoryBackend& out) const override;
  absl::Status PlaceLeaf(std::string_view name, const Rows& rows,
                         absl::Span<const int64_t> places,
                         const Tensor& out) const override;
  void ListPages(const Rows& rows, PageList& pages) const override;
  absl::Status Write(const Rows* rows, const TensorDict& source,
                     Phase phase) const override;
  absl::Status Flush() const override;
  void ForEachHeld(
      absl::FunctionRef<void(const TensorDict&)> visit) const override;

 private:
  absl::Status OnChangeShape(const Shape& new_batch_size,
                             const DimNames& new_names, Phase phase) override;

  // A dict without batch dimensions never indexes its children.
  void Pin(const Entry& entry, int64_t count) const {
    if (!batch_size().empty()) AddPin(entry, count);
  }
  // Gives up an entry that is about to be replaced or erased.
  void Release(const Entry& entry) const;

  KeyTable& OwnKeys();

  // Calls `write` with each entry of `source`, after the entry here of that
  // name.
  template <typename Writer>
  absl::Status ForEachPair(const TensorDict& source, const Writer& write) const;

  // Dicts of one structure, such as a dict and its views, share a table until
  // one of them changes. May be null while there are no entries.
  std::shared_ptr<KeyTable> keys_;
  std::vector<Entry> entries_;
};

// A dict in memory that is like `dict`, except that `make` gives its entries.
absl::StatusOr<TensorDict> MapEntries(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Entry>(const std::string&, const Entry&)>
        make);

// Stacks or concatenates entries of one kind, with `dim` in range.
absl::StatusOr<Entry> JoinEntries(absl::Span<const Entry* const> entries,
                                  Join join, int dim);

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_MEMORY_BACKEND_H_
