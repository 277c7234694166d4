#include "tdict/persistent/internal/hdf5/dict/h5_backend.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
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
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/append.h"
#include "tdict/persistent/internal/hdf5/dict/checksums.h"
#include "tdict/persistent/internal/hdf5/dict/writer.h"
#include "tdict/persistent/internal/hdf5/library/links.h"
#include "tdict/persistent/internal/hdf5/library/user_attributes.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/key_filter.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict::internal::h5 {

const Capabilities H5Backend::kCapabilities = {.in_one_file = true,
                                               .sent_by_codec = true};

absl::StatusOr<H5Backend*> H5Backend::Of(const TensorDict& dict) {
  if (auto* backend = Downcast<H5Backend>(dict)) return backend;
  return Invalid(
      "the dict is not in an HDF5 file; see OpenH5() and CreateH5()");
}

H5Backend::H5Backend(std::shared_ptr<Group> group, bool locked)
    : Backend(kCapabilities, group->batch_size(), group->names(), locked),
      group_(std::move(group)) {}

H5Backend::H5Backend(std::shared_ptr<Group> group, Lens lens, DimNames names,
                     bool locked)
    : Backend(kCapabilities, lens.window.shape(), std::move(names), locked),
      group_(std::move(group)),
      lens_(std::move(lens)) {}

bool H5Backend::HasStoredParent() const {
  return !lens_ && group_->parent_rank() > 0;
}

bool H5Backend::Shows(std::string_view name) const {
  return !lens_ || lens_->kept == nullptr ||
         lens_->kept->members.contains(name);
}

H5Backend::Lens H5Backend::Shown() const {
  return lens_ ? *lens_ : Lens{.window = Window::Whole(batch_size())};
}

absl::StatusOr<Member> H5Backend::Find(std::string_view name) const {
  if (!Shows(name)) return NoSuchKey(name);
  return group_->Find(name);
}

TensorDict H5Backend::Child(std::string_view name,
                            const std::shared_ptr<Group>& group) const {
  const auto adopt = [&](std::shared_ptr<H5Backend> backend) {
    backend->SetBoundaries(given_boundaries());
    TensorDict child(std::move(backend));
    NoteDepthOf(child);
    return child;
  };
  if (!lens_) {
    const LibraryLock lock;
    if (const auto found = children_.find(name); found != children_.end())
      return found->second;
    return children_
        .emplace(name, adopt(std::make_shared<H5Backend>(group, is_locked())))
        .first->second;
  }
  Lens lens{lens_->window.Extended(group->batch_size()),
            lens_->kept != nullptr ? lens_->kept->members.find(name)->second
                                   : nullptr};
  DimNames child_names = group->names();
  child_names.resize(lens.window.origin.size());
  child_names = ViewNames(child_names, lens.window);
  if (!names().empty()) child_names.resize(lens.window.axes.size());
  std::ranges::copy(names(), child_names.begin());
  return adopt(std::make_shared<H5Backend>(
      group, std::move(lens), std::move(child_names), is_locked()));
}

absl::StatusOr<Attributes> H5Backend::GetAttributes(Owner owner) const {
  std::vector<std::string> leaves;
  if (owner) leaves.emplace_back(*owner);
  TDICT_ASSIGN_OR_RETURN(const AttributeTable table,
                         group_->AttributesOf(leaves));
  return table.Of(owner);
}

absl::StatusOr<AttributeTable> H5Backend::AllAttributes() const {
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, Keys());
  return group_->AttributesOf(keys);
}

absl::Status H5Backend::ChangeAttribute(Owner owner, std::string_view name,
                                        const Attribute* attribute,
                                        Phase phase) {
  if (lens_) return CheckChangeable();
  TDICT_ASSIGN_OR_RETURN(const Id object, group_->ObjectToAnnotate(owner));
  if (attribute != nullptr)
    TDICT_RETURN_IF_ERROR(CheckUserAttribute(*attribute));
  if (phase == Phase::kCheck) return absl::OkStatus();
  return group_->session()->Modify(Session::Change::kAttributes, [&] {
    return attribute != nullptr
               ? WriteAnyAttribute(object.get(), *attribute)
               : RemoveAnyAttribute(object.get(), std::string(name));
  });
}

absl::StatusOr<Boundaries> H5Backend::StoredBoundaries() const {
  TDICT_ASSIGN_OR_RETURN(const Boundaries all, group_->GetBoundaries());
  return lens_ ? all.View(lens_->window) : all;
}

absl::Status H5Backend::OnChangeBoundaries(const Boundaries& boundaries,
                                           Phase phase) {
  const LibraryLock lock;
  TDICT_RETURN_IF_ERROR(group_->session()->CheckOpen());
  if (lens_ || !group_->StoresChanges()) return absl::OkStatus();
  return phase == Phase::kCheck ? group_->session()->CheckWritable()
                                : group_->StoreBoundaries(boundaries);
}

absl::StatusOr<std::vector<std::string>> H5Backend::Keys() const {
  TDICT_ASSIGN_OR_RETURN(std::vector<std::string> keys, group_->Keys());
  if (lens_ && lens_->kept != nullptr)
    std::erase_if(keys, [&](const std::string& key) {
      return !lens_->kept->members.contains(key);
    });
  return keys;
}

absl::StatusOr<EntryInfo> H5Backend::Describe(std::string_view name) const {
  if (!Shows(name)) return NoSuchKey(name);
  if (std::optional<EntryInfo> dense = group_->Recall(name)) {
    dense->shape =
        Part{group_->batch_size(), Shown().window}.Show(dense->shape);
    return *std::move(dense);
  }
  TDICT_ASSIGN_OR_RETURN(const Member member,
                         group_->Find(name, Group::Use::kLook));
  if (member.group != nullptr)
    return Entry(Child(name, member.group)).Describe();
  return member.leaf->Describe({group_->batch_size(), Shown().window});
}

absl::StatusOr<Entry> H5Backend::Get(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
  if (member.group != nullptr) return Child(name, member.group);
  TDICT_ASSIGN_OR_RETURN(
      const Entry copy,
      Annotate(member.leaf->Read({group_->batch_size(), Shown().window}),
               Printable(group_->session()->path()), ": ", Quote(name)));
  return ReadOnlyEntry(copy);
}

absl::Status H5Backend::CheckChangeable() const {
  if (lens_)
    return Precondition(
        "a view, selection or shallow copy of an HDF5 dict has no keys or rows "
        "of its own; change the dict itself, or use Materialize()");
  return group_->CheckChangeable();
}

absl::Status H5Backend::Set(std::string_view name, Entry entry, Phase phase) {
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  TDICT_RETURN_IF_ERROR(CheckLinkName(name));
  TDICT_ASSIGN_OR_RETURN(const Node node, Plan(entry));
  if (phase == Phase::kCheck)
    return group_->CheckUnlinkable(std::string(name),
                                   Group::Unlinking::kDeleting);
  const std::shared_ptr<Session>& session = group_->session();
  TDICT_ASSIGN_OR_RETURN(
      const Id object,
      Writer(session, {.datasets = session->options().datasets}).Create(node));
  const LibraryLock lock;
  children_.erase(name);
  return group_->Put(std::string(name), object);
}

absl::Status H5Backend::Erase(std::string_view name, Phase phase) {
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  if (phase == Phase::kCheck)
    return group_->CheckUnlinkable(std::string(name),
                                   Group::Unlinking::kDeleting);
  const LibraryLock lock;
  children_.erase(name);
  return group_->Erase(std::string(name));
}

absl::Status H5Backend::Rename(std::string_view from, std::string_view to,
                               Phase phase) {
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  TDICT_RETURN_IF_ERROR(CheckLinkName(to));
  if (phase == Phase::kCheck)
    return group_->CheckUnlinkable(std::string(from),
                                   Group::Unlinking::kRenaming);
  const LibraryLock lock;
  if (auto moved = children_.extract(from))
    children_.emplace(to, std::move(moved.mapped()));
  return group_->Rename(std::string(from), std::string(to));
}

bool H5Backend::CanMoveTo(const Backend& target) const {
  return &target.capabilities() == &kCapabilities;
}

absl::Status H5Backend::MoveTo(std::string_view from, Backend& target,
                               std::string_view to, Phase phase) {
  auto& receiver = static_cast<H5Backend&>(target);
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  TDICT_RETURN_IF_ERROR(receiver.CheckChangeable());
  TDICT_RETURN_IF_ERROR(CheckLinkName(to));
  if (phase == Phase::kCheck)
    return group_->CheckMove(std::string(from), *receiver.group_);
  const LibraryLock lock;
  if (auto moved = children_.extract(from);
      moved && group_->session() == receiver.group_->session())
    receiver.children_.emplace(to, std::move(moved.mapped()));
  return group_->Move(std::string(from), *receiver.group_, std::string(to));
}

absl::StatusOr<Window> H5Backend::Rebatched(const Shape& new_batch_size) const {
  Window window = Shown().window;
  const Shape& base = group_->batch_size();
  while (!StartsWith(new_batch_size, window.shape())) {
    const Window::Axis last = window.axes.back();
    const int dim = static_cast<int>(window.origin.size()) - 1;
    if (dim < 0 || last.base_dim != dim || last.step != 1 ||
        window.origin[dim] != 0 ||
        (dim < std::ssize(base) && last.size != base[dim]))
      return Precondition(
          "an indexed dimension of an HDF5 dict must stay a batch dimension; "
          "use Materialize() first");
    window.axes.pop_back();
    window.origin.pop_back();
  }
  return window.Extended(
      Concat(window.origin, Dims(new_batch_size).subspan(window.axes.size())));
}

absl::Status H5Backend::OnChangeShape(const Shape& new_batch_size,
                                      const DimNames& new_names, Phase phase) {
  if (lens_) {
    TDICT_ASSIGN_OR_RETURN(Window window, Rebatched(new_batch_size));
    if (phase == Phase::kCommit) lens_->window = std::move(window);
    return absl::OkStatus();
  }
  if (phase == Phase::kCheck) {
    const Session& session = *group_->session();
    TDICT_RETURN_IF_ERROR(CheckDimNames(new_names));
    return session.writable() ? session.CheckWritable() : session.CheckOpen();
  }
  // After an append, the group is ahead of this.
  if (new_batch_size == group_->batch_size() && new_names == group_->names())
    return absl::OkStatus();
  return group_->SetBatch(new_batch_size, new_names);
}

absl::Status H5Backend::Follow(int64_t added_rows, Phase phase,
                               const Backend* parent) {
  const LibraryLock lock;
  Shape shape = group_->batch_size();
  if (phase == Phase::kCheck) shape[0] += added_rows;
  TDICT_RETURN_IF_ERROR(ChangeShape(shape, group_->names(), phase, parent));
  for (const auto& [name, child] : children_)
    TDICT_RETURN_IF_ERROR(
        Annotate(Downcast<H5Backend>(child)->Follow(added_rows, phase, this),
                 Quote(name)));
  return absl::OkStatus();
}

absl::Status H5Backend::Append(const TensorDict& rows) {
  const int64_t count = rows.batch_size()[0];
  if (count > std::numeric_limits<int64_t>::max() - batch_size()[0])
    return Invalid(count, " more rows are too many");
  TDICT_RETURN_IF_ERROR(Follow(count, Phase::kCheck, nullptr));
  absl::Status status = AppendRows(group_, rows);
  status.Update(Follow(count, Phase::kCommit, nullptr));
  return status;
}

void H5Backend::OnSetLocked(bool locked) {
  const LibraryLock lock;
  for (const auto& [name, child] : children_) child.backend().SetLocked(locked);
}

absl::StatusOr<TensorDict> H5Backend::View(const Window& window) const {
  Lens lens = Shown();
  lens.window = lens.window.Then(window);
  auto view = std::make_shared<H5Backend>(
      group_, std::move(lens), ViewNames(names(), window), is_locked());
  PassOn(window, *view);
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> H5Backend::Isolate(std::string_view name) const {
  const Window window = Shown().window;
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(name));
  auto kept = std::make_shared<KeptKeys>();
  kept->members.emplace(name, nullptr);
  // Extended() looks only at the sizes past the window's own.
  const Shape base =
      Concat(window.origin, Dims(info.shape).subspan(window.axes.size()));
  return TensorDict(std::make_shared<H5Backend>(
      group_, Lens{window.Extended(base), std::move(kept)}, DimNames()));
}

absl::StatusOr<std::shared_ptr<const KeptKeys>> H5Backend::Keep(
    const KeyFilter& filter) const {
  auto kept = std::make_shared<KeptKeys>();
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, Keys());
  for (const std::string& key : keys) {
    const KeyFilter* within = filter.Find(key);
    if (within == nullptr) continue;
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, Describe(key));
    std::shared_ptr<const KeptKeys>& below = kept->members[key];
    if (info.kind != EntryKind::kDict) continue;
    TDICT_ASSIGN_OR_RETURN(const Entry child, Get(key));
    TDICT_ASSIGN_OR_RETURN(
        below, Downcast<H5Backend>(*child.As<TensorDict>())->Keep(*within));
  }
  return kept;
}

absl::StatusOr<TensorDict> H5Backend::Filtered(const KeyFilter& filter) const {
  TDICT_ASSIGN_OR_RETURN(auto kept, Keep(filter));
  auto view = std::make_shared<H5Backend>(
      group_, Lens{Shown().window, std::move(kept)}, names());
  PassOn(Window(), *view);
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> H5Backend::Gather(const Rows& rows) const {
  const Lens shown = Shown();
  const Part part{group_->batch_size(), shown.window, &rows};
  auto result = std::make_shared<MemoryBackend>(part.shape(), names());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys, Keys());
  result->Reserve(keys.size());
  for (const std::string& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const Member member, Find(key));
    absl::StatusOr<Entry> entry =
        member.group != nullptr ? GatherEntry(Child(key, member.group), rows)
                                : member.leaf->Read(part);
    if (!entry.ok()) return Annotate(entry.status(), Quote(key));
    result->Put(key, *std::move(entry));
  }
  TDICT_ASSIGN_OR_RETURN(AttributeTable table, group_->AttributesOf(keys));
  result->SetAttributes(std::move(table));
  return TensorDict(std::move(result));
}

absl::Status H5Backend::GatherInto(const Rows& rows, MemoryBackend& out) const {
  const Lens shown = Shown();
  const auto fill = [&](const std::string& name, const Entry& to) {
    if (const auto* tensor = to.As<Tensor>())
      return PlaceLeaf(name, rows, {}, *tensor);
    TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
    if (member.group != nullptr)
      return Child(name, member.group)
          .backend()
          .GatherInto(rows, *MemoryBackend::Of(*to.As<TensorDict>()));
    TDICT_ASSIGN_OR_RETURN(
        Entry read,
        member.leaf->Read({group_->batch_size(), shown.window, &rows}));
    out.Put(name, std::move(read));
    return absl::OkStatus();
  };
  for (size_t i = 0; i < out.size(); ++i) {
    if (const absl::Status status = fill(out.name(i), out.entry(i));
        !status.ok())
      return Annotate(status, Quote(out.name(i)));
  }
  return absl::OkStatus();
}

absl::Status H5Backend::PlaceLeaf(std::string_view name, const Rows& rows,
                                  absl::Span<const int64_t> places,
                                  const Tensor& out) const {
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
  TDICT_ASSIGN_OR_RETURN(
      const bool done,
      member.leaf->ReadInto({group_->batch_size(), Shown().window, &rows},
                            places, out));
  return done ? absl::OkStatus() : Backend::PlaceLeaf(name, rows, places, out);
}

void H5Backend::ListPages(const Rows& rows, PageList& pages) const {
  const Lens shown = Shown();
  for (const std::string& key : Keys().value_or(std::vector<std::string>())) {
    const absl::StatusOr<Member> member = Find(key);
    if (!member.ok()) continue;
    if (member->group != nullptr) {
      Child(key, member->group).backend().ListPages(rows, pages);
    } else {
      member->leaf->ListPages({group_->batch_size(), shown.window, &rows},
                              pages);
    }
  }
}

absl::Status H5Backend::Write(const Rows* rows, const TensorDict& source,
                              Phase phase) const {
  TDICT_RETURN_IF_ERROR(group_->session()->CheckWritable());
  const Lens shown = Shown();
  const Part part{group_->batch_size(), shown.window, rows};
  return ForEachEntry(source, [&](const std::string& name, const Entry& entry) {
    const absl::Status status = WriteMember(name, part, entry, phase);
    return status.ok() ? status : Annotate(status, Quote(name));
  });
}

absl::Status H5Backend::WriteMember(const std::string& name, const Part& part,
                                    const Entry& source, Phase phase) const {
  // Between finding a leaf and writing to it, no other thread may replace it.
  std::optional<LibraryLock> lock(std::in_place);
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
  if (member.group != nullptr) {
    lock.reset();
    return WriteEntry(Child(name, member.group), part.rows, source,
                      batch_size().size(), phase);
  }
  if (phase == Phase::kCommit && source.kind() != EntryKind::kOpaque)
    TDICT_RETURN_IF_ERROR(DropChecksum(*group_, name, *member.leaf));
  const auto check = [&](bool keeps_type) {
    return group_->CheckRestorable(name, keeps_type);
  };
  TDICT_ASSIGN_OR_RETURN(const Id replacement,
                         member.leaf->Write(part, source, check, phase));
  return replacement.valid() ? group_->Restore(name, replacement)
                             : absl::OkStatus();
}

absl::Status H5Backend::Flush() const { return group_->session()->Flush(); }

}  // namespace tdict::internal::h5
