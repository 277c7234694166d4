#include "tdict/persistent/internal/h5_backend.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/persistent/internal/checksums.h"
#include "tdict/persistent/internal/links.h"
#include "tdict/persistent/internal/writer.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"

namespace tdict::internal::h5 {

absl::StatusOr<H5Backend*> H5Backend::Of(const TensorDict& dict) {
  if (dict.backend().kind != Kind::kHdf5)
    return Invalid(
        "the dict is not in an HDF5 file; see OpenH5() and CreateH5()");
  return static_cast<H5Backend*>(&dict.backend());
}

H5Backend::H5Backend(std::shared_ptr<Group> group)
    : Backend(Kind::kHdf5, group->batch_size()), group_(std::move(group)) {
  names = group_->names();
  // A subtree is still a child, whose parent relies on its batch size.
  depth = int{group_->parent_rank() > 0};
}

H5Backend::H5Backend(std::shared_ptr<Group> group, Lens lens,
                     DimNames its_names)
    : Backend(Kind::kHdf5, lens.window.shape()),
      group_(std::move(group)),
      lens_(std::move(lens)) {
  names = std::move(its_names);
}

H5Backend::Lens H5Backend::Shown() const {
  return lens_ ? *lens_ : Lens{.window = Window::Whole(batch_size)};
}

absl::StatusOr<Member> H5Backend::Find(std::string_view name) const {
  if (lens_ && lens_->kept != nullptr && !lens_->kept->members.contains(name))
    return NoSuchKey(name);
  return group_->Find(name);
}

TensorDict H5Backend::Child(std::string_view name,
                            const std::shared_ptr<Group>& group) const {
  const auto adopt = [&](std::shared_ptr<H5Backend> child) {
    child->locked = locked;
    child->depth = depth + 1;
    return TensorDict(std::move(child));
  };
  if (!lens_) {
    const LibraryLock lock;
    if (const auto found = children_.find(name); found != children_.end())
      return found->second;
    return children_.emplace(name, adopt(std::make_shared<H5Backend>(group)))
        .first->second;
  }
  Lens lens{lens_->window.Extended(group->batch_size()),
            lens_->kept != nullptr ? lens_->kept->members.find(name)->second
                                   : nullptr};
  DimNames child_names = group->names();
  child_names.resize(lens.window.origin.size());
  child_names = ViewNames(child_names, lens.window);
  if (!names.empty()) child_names.resize(lens.window.axes.size());
  std::ranges::copy(names, child_names.begin());
  return adopt(std::make_shared<H5Backend>(group, std::move(lens),
                                           std::move(child_names)));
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
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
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
  if (phase == Phase::kCheck) return absl::OkStatus();
  const std::shared_ptr<Session>& session = group_->session();
  TDICT_ASSIGN_OR_RETURN(
      const Id object,
      Writer(session, {.datasets = session->options().datasets}).Create(node));
  const LibraryLock lock;
  children_.erase(name);
  return group_->Put(std::string(name), object);
}

absl::Status H5Backend::Erase(std::string_view name, Phase phase) {
  if (phase == Phase::kCheck) return CheckChangeable();
  const LibraryLock lock;
  children_.erase(name);
  return group_->Erase(std::string(name));
}

absl::Status H5Backend::Rename(std::string_view from, std::string_view to,
                               Phase phase) {
  TDICT_RETURN_IF_ERROR(CheckChangeable());
  if (phase == Phase::kCheck) return CheckLinkName(to);
  const LibraryLock lock;
  if (auto moved = children_.extract(from))
    children_.emplace(to, std::move(moved.mapped()));
  return group_->Rename(std::string(from), std::string(to));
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

absl::Status H5Backend::SetBatch(const Shape& new_batch_size,
                                 const DimNames& new_names, Phase phase) {
  if (lens_) {
    TDICT_ASSIGN_OR_RETURN(Window window, Rebatched(new_batch_size));
    if (phase == Phase::kCheck) return absl::OkStatus();
    lens_->window = std::move(window);
  } else if (phase == Phase::kCheck) {
    const Session& session = *group_->session();
    TDICT_RETURN_IF_ERROR(CheckDimNames(new_names));
    return session.writable() ? session.CheckWritable() : session.CheckOpen();
  } else {
    TDICT_RETURN_IF_ERROR(group_->SetBatch(new_batch_size, new_names));
  }
  batch_size = new_batch_size;
  names = new_names;
  return absl::OkStatus();
}

void H5Backend::Refresh() {
  const LibraryLock lock;
  batch_size = group_->batch_size();
  names = group_->names();
  for (const auto& [name, child] : children_)
    static_cast<H5Backend&>(child.backend()).Refresh();
}

void H5Backend::SetLocked(bool now_locked) {
  const LibraryLock lock;
  locked = now_locked;
  for (const auto& [name, child] : children_)
    child.backend().SetLocked(now_locked);
}

absl::StatusOr<TensorDict> H5Backend::View(const Window& window) const {
  Lens lens = Shown();
  lens.window = lens.window.Then(window);
  auto view = std::make_shared<H5Backend>(group_, std::move(lens),
                                          ViewNames(names, window));
  view->locked = locked;
  return TensorDict(std::move(view));
}

absl::StatusOr<TensorDict> H5Backend::Isolate(std::string_view name) const {
  TDICT_ASSIGN_OR_RETURN(const Member member, Find(name));
  const Window window = Shown().window;
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info,
                         member.leaf->Describe({group_->batch_size(), window}));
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
    TDICT_ASSIGN_OR_RETURN(const Member member, Find(key));
    std::shared_ptr<const KeptKeys>& below = kept->members[key];
    if (member.group != nullptr) {
      TDICT_ASSIGN_OR_RETURN(
          below, static_cast<H5Backend&>(Child(key, member.group).backend())
                     .Keep(*within));
    }
  }
  return kept;
}

absl::StatusOr<TensorDict> H5Backend::Filtered(const KeyFilter& filter) const {
  TDICT_ASSIGN_OR_RETURN(auto kept, Keep(filter));
  return TensorDict(std::make_shared<H5Backend>(
      group_, Lens{Shown().window, std::move(kept)}, names));
}

absl::StatusOr<TensorDict> H5Backend::Gather(const Rows& rows) const {
  const Lens shown = Shown();
  const Part part{group_->batch_size(), shown.window, &rows};
  auto result = std::make_shared<MemoryBackend>(part.shape());
  result->names = names;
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
  return TensorDict(std::move(result));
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
                      batch_size.size(), phase);
  }
  if (phase == Phase::kCommit && source.kind() != EntryKind::kOpaque)
    TDICT_RETURN_IF_ERROR(DropChecksum(*group_, name, *member.leaf));
  TDICT_ASSIGN_OR_RETURN(const Id replacement,
                         member.leaf->Write(part, source, phase));
  return replacement.valid() ? group_->Restore(name, replacement)
                             : absl::OkStatus();
}

absl::Status H5Backend::Flush() const { return group_->session()->Flush(); }

}  // namespace tdict::internal::h5
