#include "tdict/tools/cli/unsupported.h"

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::cli {
namespace {

// HDF5 has no lazy stacks, and holds the members' leaves as one. Empty if it
// can.
std::string_view WhyNotStackable(const TensorDict& stack, const Key& key) {
  if (!stack.Contains(key)) return "only some members of a lazy stack have it";
  const absl::StatusOr<EntryInfo> info = stack.Describe(key);
  if (info.ok() && (info->kind == EntryKind::kTensor || stack.Get(key).ok()))
    return "";
  return "the members of a lazy stack differ in it";
}

// Asks the savers themselves, which check everything before they write a byte
// of any leaf, so that no second list of their limits has to be kept.
class Prober {
 public:
  Prober(Format format, std::filesystem::path scratch)
      : format_(format), scratch_(std::move(scratch)) {}

  absl::Status Visit(const TensorDict& dict, const Key& prefix) {
    if (const std::optional<int> dim = StackDim(dict))
      return VisitMembers(dict, *dim, prefix);
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           dict.backend().Keys());
    for (const std::string& name : names) {
      const Key key = prefix.Child(name);
      TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(name));
      // Of a dense leaf or a child, the content makes no difference.
      absl::StatusOr<Entry> stand_in = TensorDict();
      if (info.kind == EntryKind::kTensor) {
        stand_in = Tensor::Empty(info.dtype, Shape(info.shape.size(), 0));
      } else if (info.kind != EntryKind::kDict) {
        stand_in = dict.Get(name);
      }
      TDICT_RETURN_IF_ERROR(stand_in.status());
      // Some formats refuse a dict that has no tensor.
      const Key companion(key.names()[0] == "tdict_a" ? "tdict_b" : "tdict_a");
      TDICT_ASSIGN_OR_RETURN(
          const TensorDict alone,
          TensorDict::Create({}, {{companion, Tensor()}, {key, *stand_in}}));
      if (Refuses(alone, key) || info.kind != EntryKind::kDict) continue;
      TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
      TDICT_RETURN_IF_ERROR(Visit(child, key));
    }
    return absl::OkStatus();
  }

  const std::vector<Unsupported>& found() const { return found_; }

 private:
  absl::Status VisitMembers(const TensorDict& stack, int dim,
                            const Key& prefix) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<TensorDict> members,
                           stack.Unbind(dim));
    for (const TensorDict& member : members)
      TDICT_RETURN_IF_ERROR(Visit(member, prefix));
    if (format_ != Format::kHdf5) return absl::OkStatus();
    for (const TensorDict& member : members) {
      TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys,
                             member.Keys({.nested = true}));
      for (const Key& key : keys) {
        Key whole = prefix;
        for (const std::string& name : key.names()) whole = whole.Child(name);
        if (listed_.contains(whole) || !stacked_.insert(whole).second) continue;
        if (const std::string_view flaw = WhyNotStackable(stack, key);
            !flaw.empty())
          Add(whole, absl::StrCat(whole, " cannot be saved in HDF5: ", flaw));
      }
    }
    return absl::OkStatus();
  }

  bool Refuses(const TensorDict& alone, const Key& key) {
    if (listed_.contains(key)) return true;
    const std::filesystem::path path = scratch_ / "probe";
    const absl::Status status = Save(
        alone, path, format_,
        {.if_exists = IfExists::kReplace,
         .sync = false,
         .checksums = false,
         .progress = [](int64_t, int64_t) { return absl::CancelledError(); }});
    if (!absl::IsInvalidArgument(status) && !absl::IsUnimplemented(status))
      return false;
    Add(key,
        absl::StripPrefix(status.message(),
                          absl::StrCat("cannot save ", path.native(), ": ")));
    return true;
  }

  void Add(const Key& key, std::string_view reason) {
    listed_.insert(key);
    found_.push_back({key, std::string(reason)});
  }

  Format format_;
  std::filesystem::path scratch_;
  std::vector<Unsupported> found_;
  absl::flat_hash_set<Key> listed_;
  absl::flat_hash_set<Key> stacked_;  // Tried with WhyNotStackable().
};

}  // namespace

absl::StatusOr<std::vector<Unsupported>> FindUnsupported(const TensorDict& dict,
                                                         Format format) {
  std::error_code ignored;
  std::string scratch =
      std::filesystem::temp_directory_path(ignored) / "tdict-XXXXXX";
  TDICT_RETURN_IF_ERROR(internal::Perform("create", scratch, [&] {
    return mkdtemp(scratch.data()) != nullptr ? 0 : -1;
  }));
  const absl::Cleanup remove = [&] {
    internal::RemoveTree(scratch).IgnoreError();
  };
  Prober prober(format, scratch);
  TDICT_RETURN_IF_ERROR(prober.Visit(dict, {}));
  return prober.found();
}

}  // namespace tdict::cli
