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
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/key_table.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

std::shared_ptr<const Conversion> CastTo(DType dtype) {
  return std::make_shared<Conversion>(Conversion{
      .describe =
          [dtype](EntryInfo info) {
            info.dtype = dtype;
            return info;
          },
      .apply = [dtype](const Entry& leaf) -> absl::StatusOr<Entry> {
        if (const auto* tensor = leaf.As<Tensor>()) return tensor->To(dtype);
        if (const auto* nested = leaf.As<NestedTensor>())
          return nested->To(dtype);
        return Precondition("a tensor has become ", KindName(leaf.kind()),
                            " since it was cast");
      }});
}

// Entries that each lie in a dict of their own, whose batch size starts with
// this one's.
class Projected final : public Backend {
 public:
  using Part = ProjectedEntry;

  Projected(Shape its_batch_size, DimNames its_names, std::vector<Part> parts,
            bool locked = false)
      : Backend(kCapabilities, std::move(its_batch_size), std::move(its_names),
                locked),
        parts_(std::move(parts)) {
    for (const Part& part : parts_) table_.Append(part.name);
  }

  absl::StatusOr<std::vector<std::string>> Keys() const override {
    return table_.names();
  }

  absl::StatusOr<EntryInfo> Describe(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(EntryInfo info, part->holder.Describe(name));
    return part->conversion ? part->conversion->describe(std::move(info))
                            : info;
  }

  absl::StatusOr<Entry> Get(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(Entry entry, part->holder.Get(name));
    if (part->conversion) {
      TDICT_ASSIGN_OR_RETURN(entry, part->conversion->apply(entry));
    }
    return ReadOnlyEntry(entry);
  }

  absl::StatusOr<TensorDict> View(const Window& window) const override {
    std::vector<Part> parts = parts_;
    for (Part& part : parts) {
      TDICT_RETURN_IF_ERROR(Narrow(window, part));
    }
    auto view = std::make_shared<Projected>(
        window.Extended(batch_size()).shape(), ViewNames(names(), window),
        std::move(parts), is_locked());
    PassOn(window, *view);
    return TensorDict(std::move(view));
  }

  absl::StatusOr<TensorDict> Isolate(std::string_view name) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    TDICT_ASSIGN_OR_RETURN(TensorDict isolated,
                           part->holder.backend().Isolate(name));

    TDICT_ASSIGN_OR_RETURN(EntryInfo info, Describe(name));
    return Assemble(std::move(info.shape),
                    {{part->name, std::move(isolated), part->conversion}}, {});
  }

  absl::StatusOr<TensorDict> Filtered(const KeyFilter& filter) const override {
    std::vector<Part> kept;
    for (const Part& part : parts_) {
      if (filter.Find(part.name) == nullptr) continue;
      TDICT_ASSIGN_OR_RETURN(TensorDict holder,
                             part.holder.backend().Filtered(filter));
      kept.push_back({part.name, std::move(holder), part.conversion});
    }
    auto view =
        std::make_shared<Projected>(batch_size(), names(), std::move(kept));
    PassOn(Window(), *view);
    return TensorDict(std::move(view));
  }

  absl::StatusOr<TensorDict> Gather(const Rows& rows) const override {
    std::vector<Part> parts = parts_;
    for (Part& part : parts) {
      TDICT_ASSIGN_OR_RETURN(part.holder, part.holder.backend().Gather(rows));
    }
    auto gathered = std::make_shared<Projected>(
        WithSize(batch_size(), rows.dim(), rows.size()), names(),
        std::move(parts));
    gathered->SetAttributes(attributes());
    return TensorDict(std::move(gathered)).Materialize();
  }

  absl::Status PlaceLeaf(std::string_view name, const Rows& rows,
                         absl::Span<const int64_t> places,
                         const Tensor& out) const override {
    TDICT_ASSIGN_OR_RETURN(const Part* part, Find(name));
    return part->conversion
               ? Backend::PlaceLeaf(name, rows, places, out)
               : part->holder.backend().PlaceLeaf(name, rows, places, out);
  }

  void ListPages(const Rows& rows, PageList& pages) const override {
    for (const Part& part : parts_)
      part.holder.backend().ListPages(rows, pages);
  }

  absl::Status ChangeAttribute(Owner /*owner*/, std::string_view /*name*/,
                               const Attribute* /*attribute*/,
                               Phase /*phase*/) override {
    return ReadOnly();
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
  absl::Status Write(const Rows* /*rows*/, const TensorDict& /*source*/,
                     Phase /*phase*/) const override {
    return ReadOnly();
  }
  std::vector<int64_t> FileStarts() const override {
    return parts_.empty() ? std::vector<int64_t>()
                          : parts_[0].holder.backend().FileStarts();
  }
  absl::Status Flush() const override { return absl::OkStatus(); }

 private:
  static constexpr Capabilities kCapabilities = {};

  absl::Status OnChangeShape(const Shape& /*batch_size*/,
                             const DimNames& /*names*/,
                             Phase /*phase*/) override {
    return ReadOnly();
  }

  void OnSetLocked(bool locked) override {
    for (const Part& part : parts_) {
      if (const absl::StatusOr<EntryInfo> info =
              part.holder.Describe(part.name);
          info.ok() && info->kind == EntryKind::kDict)
        part.holder.backend().SetLocked(locked);
    }
  }

  // Makes `part` what `window` shows of it.
  absl::Status Narrow(const Window& window, Part& part) const {
    if (part.conversion == nullptr || !part.conversion->needs_rows ||
        (window.AxisOf(0) == 0 && window.axes.size() == 1)) {
      TDICT_ASSIGN_OR_RETURN(part.holder, part.holder.backend().View(window));
      return absl::OkStatus();
    }
    Window rest = window.Extended(batch_size());
    Window rows = Window::Narrow(batch_size(), 0, rest.origin[0], 1);
    if (const int axis = rest.AxisOf(0); axis >= 0) {
      rows.axes[0] = rest.axes[axis];
      rest.axes[axis].step = 1;
    }
    rest.origin[0] = 0;
    TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                           part.holder.backend().View(rows));
    TDICT_ASSIGN_OR_RETURN(Entry entry, view.Get(part.name));
    TDICT_ASSIGN_OR_RETURN(entry, part.conversion->apply(entry));
    TDICT_ASSIGN_OR_RETURN(
        const TensorDict read,
        TensorDict::Create(rows.shape(), {{part.name, entry}}));
    TDICT_ASSIGN_OR_RETURN(part.holder, read.backend().View(rest));
    part.conversion = nullptr;
    return absl::OkStatus();
  }

  static absl::Status ReadOnly() {
    return Precondition(
        "a lazy cast or an episode is read-only; Clone() gives a writable "
        "copy");
  }

  absl::StatusOr<const Part*> Find(std::string_view name) const {
    const int64_t position = table_.Find(name);
    if (position < 0) return NoSuchKey(name);
    return &parts_[position];
  }

  std::vector<Part> parts_;
  KeyTable table_;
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
  if (const auto* stack = LazyStackBackend::Of(dict))
    return stack->MapMembers([&](size_t i) {
      return ProjectAt(stack->members()[i], prefix, {.cast = projection.cast});
    });

  const Shape batch_size = dict.rank() == 0 && projection.rows
                               ? Shape{*projection.rows}
                               : dict.batch_size();
  TDICT_RETURN_IF_ERROR(dict.backend().CheckMembers());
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
    parts.push_back({name, std::move(holder),
                     dtype != info.dtype ? CastTo(dtype) : nullptr});
  }
  for (const auto& [name, holder] : projection.added)
    parts.push_back({name, holder});
  auto projected = std::make_shared<Projected>(
      batch_size, dict.backend().names(), std::move(parts));
  TDICT_RETURN_IF_ERROR(projected->InheritFrom(dict.backend()));
  return TensorDict(std::move(projected));
}

}  // namespace

TensorDict Assemble(Shape batch_size, std::vector<ProjectedEntry> entries,
                    AttributeTable attributes) {
  auto dict = std::make_shared<Projected>(std::move(batch_size), DimNames(),
                                          std::move(entries));
  dict->SetAttributes(std::move(attributes));
  return TensorDict(std::move(dict));
}

absl::StatusOr<TensorDict> Project(const TensorDict& dict,
                                   const Projection& projection) {
  return ProjectAt(dict, {}, projection);
}

}  // namespace tdict::internal
