#include "tdict/tools/cli/unsupported.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/io/internal/formats.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::cli {
namespace {

// Why the members' leaves at `key` cannot be stacked into one. Empty if they
// can.
std::string_view WhyNotStackable(const TensorDict& stack, const Key& key) {
  if (!stack.Contains(key)) return "only some members of a lazy stack have it";
  const absl::StatusOr<EntryInfo> info = stack.Describe(key);
  if (info.ok() && (info->kind == EntryKind::kTensor || stack.Get(key).ok()))
    return "";
  return "the members of a lazy stack differ in it";
}

// Offers the format each entry alone, so that no second list of its limits has
// to be kept.
class Prober {
 public:
  explicit Prober(const internal::FormatRow& format) : format_(format) {}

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
      TDICT_ASSIGN_OR_RETURN(const TensorDict alone,
                             TensorDict::Create({}, {{key, *stand_in}}));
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
    if (format_.holds_lazy_stacks) return absl::OkStatus();
    for (const TensorDict& member : members) {
      TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys,
                             member.Keys({.nested = true}));
      for (const Key& key : keys) {
        Key whole = prefix;
        for (const std::string& name : key.names()) whole = whole.Child(name);
        if (listed_.contains(whole) || !stacked_.insert(whole).second) continue;
        if (const std::string_view flaw = WhyNotStackable(stack, key);
            !flaw.empty())
          Add(whole, absl::StrCat(whole, " cannot be saved in ", format_.name,
                                  ": ", flaw));
      }
    }
    return absl::OkStatus();
  }

  bool Refuses(const TensorDict& alone, const Key& key) {
    if (listed_.contains(key)) return true;
    const absl::Status status = format_.check_holds(alone);
    if (!absl::IsInvalidArgument(status) && !absl::IsUnimplemented(status))
      return false;
    Add(key, status.message());
    return true;
  }

  void Add(const Key& key, std::string_view reason) {
    listed_.insert(key);
    found_.push_back({key, std::string(reason)});
  }

  const internal::FormatRow& format_;
  std::vector<Unsupported> found_;
  absl::flat_hash_set<Key> listed_;
  absl::flat_hash_set<Key> stacked_;  // Tried with WhyNotStackable().
};

}  // namespace

absl::StatusOr<std::vector<Unsupported>> FindUnsupported(const TensorDict& dict,
                                                         Format format) {
  const internal::FormatRow& row = internal::RowOf(format);
  if (row.check_holds == nullptr) return std::vector<Unsupported>();
  Prober prober(row);
  TDICT_RETURN_IF_ERROR(prober.Visit(dict, {}));
  return prober.found();
}

}  // namespace tdict::cli
