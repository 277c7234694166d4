#include "tdict/tensordict/internal/backends/projection.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/key_table.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tools/cli/notation.h"

namespace tdict::cli {
namespace {

using internal::Backend;
using internal::Phase;

// Entries that each lie in a dict of their own, whose batch size starts with
// this one's.
class Projected final : public Backend {
 public:
  struct Part {
    std::string name;
    TensorDict holder;
    std::optional<DType> dtype;
  };

  Projected(Shape its_batch_size, DimNames its_names, std::vector<Part> parts)
      : Backend(kCapabilities, std::move(its_batch_size), std::move(its_names)),
        parts_(std::move(parts)) {
    for (const Part& part : parts_) table_.Append(part.name);
  }

  absl::StatusOr<std::vector<std::string>> Keys() const override {
    return table_.names();
  }

  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(EntryInfo info, part->holder.Describe(name));
    info.dtype = part->dtype.value_or(info.dtype);
    return info;
  }

  absl::StatusOr<Entry> Get(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(Entry entry, part->holder.Get(name));
    if (const auto* tensor = entry.As<Tensor>();
        tensor != nullptr && part->dtype)
      return tensor->To(*part->dtype);
    if (const auto* nested = entry.As<NestedTensor>();
        nested != nullptr && part->dtype)
      return nested->To(*part->dtype);
    return entry;
  }

  absl::StatusOr<TensorDict> View(
      const internal::Window& window) const override {
    std::vector<Part> parts = parts_;
    for (Part& part : parts) {
      TDICT_ASSIGN_OR_RETURN(part.holder, part.holder.backend().View(window));
    }
    return TensorDict(std::make_shared<Projected>(
        window.Extended(batch_size()).shape(),
        internal::ViewNames(names(), window), std::move(parts)));
  }

  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(TensorDict isolated,
                           part->holder.backend().Isolate(name));
    if (!part->dtype) return isolated;
    return TensorDict(std::make_shared<Projected>(
        isolated.batch_size(), DimNames(),
        std::vector<Part>{{part->name, isolated, part->dtype}}));
  }

  absl::StatusOr<TensorDict> Filtered(
      const internal::KeyFilter& filter) const override {
    std::vector<Part> kept;
    for (const Part& part : parts_) {
      if (filter.Find(part.name) == nullptr) continue;
      TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                             part.holder.backend().Filtered(filter));
      kept.push_back({part.name, std::move(holder), part.dtype});
    }
    return TensorDict(
        std::make_shared<Projected>(batch_size(), names(), std::move(kept)));
  }

  absl::StatusOr<TensorDict> Gather(const internal::Rows& rows) const override {
    std::vector<Part> parts = parts_;
    for (Part& part : parts) {
      TDICT_ASSIGN_OR_RETURN(part.holder, part.holder.backend().Gather(rows));
    }
    return TensorDict(
               std::make_shared<Projected>(
                   internal::WithSize(batch_size(), rows.dim(), rows.size()),
                   names(), std::move(parts)))
        .Materialize();
  }

  absl::Status Set(std::string_view /*name*/, Entry /*entry*/,
                   Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Erase(std::string_view /*name*/, Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Rename(std::string_view /*from*/, std::string_view /*to*/,
                      Phase /*phase*/) override {
    return ReadOnly();
  }
  absl::Status Write(const internal::Rows* /*rows*/,
                     const TensorDict& /*source*/,
                     Phase /*phase*/) const override {
    return ReadOnly();
  }
  std::vector<int64_t> FileStarts() const override {
    return parts_.empty() ? std::vector<int64_t>()
                          : parts_[0].holder.backend().FileStarts();
  }
  absl::Status Flush() const override { return absl::OkStatus(); }

 private:
  static constexpr internal::Capabilities kCapabilities = {};

  static absl::Status ReadOnly() {
    return internal::Precondition("a projection is read-only");
  }

  absl::StatusOr<const Part*> Find(std::string_view name) const {
    const int64_t position = table_.Find(name);
    if (position < 0) return internal::NoSuchKey(name);
    return &parts_[position];
  }

  std::vector<Part> parts_;
  internal::KeyTable table_;
};

absl::StatusOr<TensorDict> ProjectAt(const TensorDict& dict, const Key& prefix,
                                     const Projection& projection);

absl::StatusOr<TensorDict> HolderOf(const TensorDict& dict, const Key& key,
                                    const EntryInfo& info,
                                    const Shape& batch_size,
                                    const Projection& projection) {
  const std::string& name = key.names().back();
  if (info.kind == EntryKind::kTensor) return dict.backend().Isolate(name);
  const bool in_memory = !dict.backend().capabilities().get_copies;
  if (info.kind != EntryKind::kDict && !in_memory &&
      batch_size == dict.batch_size())
    return dict.Select({Key(name)});
  TDICT_ASSIGN_OR_RETURN(Entry entry, dict.Get(name));
  if (const auto* child = entry.As<TensorDict>()) {
    TDICT_ASSIGN_OR_RETURN(
        entry, ProjectAt(*child, key,
                         {.cast = projection.cast, .rows = projection.rows}));
  }
  return TensorDict::Create(batch_size, {{name, entry}});
}

absl::StatusOr<TensorDict> ProjectAt(const TensorDict& dict, const Key& prefix,
                                     const Projection& projection) {
  if (const auto* stack = internal::LazyStackBackend::Of(dict))
    return stack->MapMembers([&](size_t i) {
      return ProjectAt(stack->members()[i], prefix, {.cast = projection.cast});
    });

  const Shape batch_size = dict.rank() == 0 && projection.rows
                               ? Shape{*projection.rows}
                               : dict.batch_size();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  std::vector<Projected::Part> parts;
  for (const std::string& name : names) {
    const Key key = prefix.Child(name);
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(name));
    TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                           HolderOf(dict, key, info, batch_size, projection));
    const bool numeric =
        info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested;
    const DType dtype = numeric && projection.cast
                            ? projection.cast(key, info.dtype)
                            : info.dtype;
    parts.push_back(
        {name, std::move(holder),
         dtype != info.dtype ? std::optional(dtype) : std::nullopt});
  }
  for (const auto& [name, holder] : projection.added)
    parts.push_back({name, holder, std::nullopt});
  return TensorDict(std::make_shared<Projected>(
      batch_size, dict.backend().names(), std::move(parts)));
}

}  // namespace

absl::StatusOr<TensorDict> Project(const TensorDict& dict,
                                   const Projection& projection) {
  return ProjectAt(dict, {}, projection);
}

absl::StatusOr<int64_t> CommonRows(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(
      const std::vector<Key> keys,
      dict.Keys({.nested = true, .leaves_only = true, .tensors_only = true}));
  std::optional<int64_t> rows;
  for (const Key& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(key));
    if (info.shape.empty())
      return internal::Invalid(KeyText(key),
                               " has no rows; leave it out with --exclude");
    if (rows.value_or(info.shape[0]) != info.shape[0])
      return internal::Invalid(KeyText(key), " has ", info.shape[0],
                               " rows, but ", KeyText(keys[0]), " has ", *rows,
                               "; choose with --key or --exclude");
    rows = info.shape[0];
  }
  if (!rows) return internal::Invalid("there is no tensor to take rows of");
  return *rows;
}

}  // namespace tdict::cli
