#include "tdict/tensordict/internal/backends/concat_members.h"

#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"

namespace tdict::internal {
namespace {

std::string InWords(const EntryInfo& info) {
  if (info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested)
    return TypeString(info.dtype, info.shape);
  return absl::StrCat(KindName(info.kind), " of shape ",
                      ShapeToString(info.shape));
}

bool SameBeyondFirst(Dims a, Dims b) {
  return a.size() == b.size() && (a.empty() || a.subspan(1) == b.subspan(1));
}

// The keys that only some members of a lazy stack have are not among its own,
// and would be dropped unnoticed.
absl::Status CheckHasAllItsKeys(const TensorDict& dict, size_t key_count) {
  const LazyStackBackend* stack = LazyStackBackend::Of(dict);
  if (stack == nullptr) return absl::OkStatus();
  for (const TensorDict& member : stack->members()) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                           member.backend().Keys());
    if (keys.size() != key_count)
      return Invalid("it is a lazy stack whose members have different keys");
    TDICT_RETURN_IF_ERROR(CheckHasAllItsKeys(member, key_count));
  }
  return absl::OkStatus();
}

absl::Status CheckSameEntries(const TensorDict& member,
                              const TensorDict& first_member) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict dict, ExemplarOf(member));
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, ExemplarOf(first_member));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                         dict.backend().Keys());
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> wanted,
                         first.backend().Keys());
  TDICT_RETURN_IF_ERROR(CheckHasAllItsKeys(dict, keys.size()));
  for (size_t i = 0; keys.size() < wanted.size() && i < wanted.size(); ++i) {
    if (!dict.Contains(wanted[i]))
      return Invalid("it lacks ", Quote(wanted[i]), ", which member 0 has");
  }
  for (const std::string& key : keys) {
    const absl::StatusOr<EntryInfo> model = first.backend().Describe(key);
    if (absl::IsNotFound(model.status()))
      return Invalid("it has ", Quote(key), ", which member 0 lacks");
    TDICT_RETURN_IF_ERROR(model.status());
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.backend().Describe(key));
    TDICT_RETURN_IF_ERROR(CheckAlike(key, info, *model));
    if (info.kind != EntryKind::kDict) continue;
    TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(key));
    TDICT_ASSIGN_OR_RETURN(const TensorDict first_child, first.GetDict(key));
    TDICT_RETURN_IF_ERROR(
        Annotate(CheckSameEntries(child, first_child), Quote(key)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<std::vector<int64_t>>> StartsOf(Dims lengths) {
  auto starts = std::make_shared<std::vector<int64_t>>(1, 0);
  for (const int64_t length : lengths) {
    int64_t end = 0;
    if (length < 0 || __builtin_add_overflow(starts->back(), length, &end))
      return Invalid("member ", starts->size() - 1, " cannot have ", length,
                     " rows");
    starts->push_back(end);
  }
  return starts;
}

// One for every cache, so that a fork can hold it. Nothing is opened or closed
// under it.
std::mutex& CacheMutex() {
  static absl::NoDestructor<std::mutex> mutex;
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { mutex->lock(); }, [] { mutex->unlock(); }, [] { mutex->unlock(); });
  return *mutex;
}

// Appends the starts of the episodes of `member`, whose first row is `offset`.
absl::Status AppendEpisodes(const TensorDict& member, int64_t offset,
                            std::vector<int64_t>& starts) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> own,
                         member.GetEpisodeStarts());
  if (member.size(0) > 0) starts.push_back(offset);
  for (const int64_t start : own) {
    if (start > 0) starts.push_back(offset + start);
  }
  return absl::OkStatus();
}

// The boundaries of `members`, which `known` keeps once they have been found.
absl::StatusOr<Boundaries> FindBoundaries(const ConcatMembers& members,
                                          std::optional<Boundaries>& known) {
  if (const std::scoped_lock lock(CacheMutex()); known) return *known;
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < members.count(); ++i) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict member, members.Get(i));
    TDICT_RETURN_IF_ERROR(AppendEpisodes(member, members.start(i), starts));
  }
  const std::scoped_lock lock(CacheMutex());
  return known.emplace(std::move(starts));
}

class Held final : public ConcatMembers {
 public:
  Held(Starts starts, std::vector<TensorDict> members)
      : ConcatMembers(std::move(starts)), members_(std::move(members)) {}

  absl::StatusOr<TensorDict> Get(int64_t member) const override {
    return held()[member];
  }

  absl::StatusOr<Pointer> Map(Derivation derive) const override {
    std::vector<TensorDict> derived;
    derived.reserve(held().size());
    for (const TensorDict& member : held()) {
      TDICT_ASSIGN_OR_RETURN(
          TensorDict made, Annotate(derive(member), "member ", derived.size()));
      derived.push_back(std::move(made));
    }
    return std::make_shared<Held>(starts(), std::move(derived));
  }

  absl::StatusOr<Boundaries> GetBoundaries() const override {
    return FindBoundaries(*this, boundaries_);
  }

  absl::Span<const TensorDict> held() const override { return members_.get(); }

  absl::Status Flush() const override {
    for (const TensorDict& member : held())
      TDICT_RETURN_IF_ERROR(member.Flush());
    return absl::OkStatus();
  }

 private:
  PinnedMembers members_;
  mutable std::optional<Boundaries> boundaries_;
};

std::string Label(absl::Span<const std::string> labels, int64_t member) {
  return member < std::ssize(labels) ? Printable(labels[member])
                                     : absl::StrCat("member ", member);
}

// The first member, and those that were used last.
class Cache {
 public:
  Cache(ConcatMembers::Opener open, TensorDict first, int64_t max_open,
        std::vector<std::string> labels)
      : open_(std::move(open)),
        first_(std::move(first)),
        max_open_(max_open),
        labels_(std::move(labels)) {}

  // `length`, if given, is the one that the member must have.
  absl::StatusOr<TensorDict> Get(int64_t member,
                                 std::optional<int64_t> length) {
    std::optional<TensorDict> dict = Find(member);
    if (!dict) {
      TDICT_ASSIGN_OR_RETURN(dict, Annotate(open_(member), "member ", member));
      TDICT_RETURN_IF_ERROR(
          Annotate(CheckAlike(*dict, first_), Label(labels_, member)));
      // A later Flush() could not reach it.
      if (const std::optional<TensorDict> dropped = Keep(member, *dict))
        TDICT_RETURN_IF_ERROR(dropped->Flush());
    }
    if (length && dict->batch_size()[0] != *length)
      return Precondition(Label(labels_, member), " has ",
                          dict->batch_size()[0], " rows, but was joined with ",
                          *length);
    return *std::move(dict);
  }

  // Opens each member once, for its length and its boundaries.
  absl::StatusOr<std::vector<int64_t>> Survey(int64_t count) {
    std::vector<int64_t> lengths;
    std::vector<int64_t> starts;
    for (int64_t offset = 0; std::ssize(lengths) < count;) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict member,
                             Get(std::ssize(lengths), std::nullopt));
      lengths.push_back(member.size(0));
      // StartsOf() refuses such lengths.
      if (lengths.back() > std::numeric_limits<int64_t>::max() - offset) break;
      TDICT_RETURN_IF_ERROR(AppendEpisodes(member, offset, starts));
      offset += lengths.back();
    }
    boundaries_.emplace(std::move(starts));
    return lengths;
  }

  // Guarded by CacheMutex().
  std::optional<Boundaries>& boundaries() { return boundaries_; }

  // The first member takes one place for good.
  int64_t most_open() const { return max_open_ - 1; }

  absl::Status Flush() {
    std::unique_lock lock(CacheMutex());
    const Recent open = recent_;
    lock.unlock();
    for (const auto& [member, dict] : open) TDICT_RETURN_IF_ERROR(dict.Flush());
    return first_.Flush();
  }

 private:
  using Recent = std::list<std::pair<int64_t, TensorDict>>;

  std::optional<TensorDict> Find(int64_t member) {
    if (member == 0) return first_;
    const std::scoped_lock lock(CacheMutex());
    const auto found = places_.find(member);
    if (found == places_.end()) return std::nullopt;
    recent_.splice(recent_.begin(), recent_, found->second);
    return found->second->second;
  }

  // Returns the member that had to make room.
  std::optional<TensorDict> Keep(int64_t member, const TensorDict& dict) {
    const std::scoped_lock lock(CacheMutex());
    if (places_.contains(member)) return std::nullopt;
    places_[member] = recent_.emplace(recent_.begin(), member, dict);
    if (std::ssize(recent_) < max_open_) return std::nullopt;
    TensorDict oldest = std::move(recent_.back().second);
    places_.erase(recent_.back().first);
    recent_.pop_back();
    return oldest;
  }

  ConcatMembers::Opener open_;
  TensorDict first_;
  int64_t max_open_;
  std::vector<std::string> labels_;

  std::optional<Boundaries> boundaries_;
  Recent recent_;
  absl::flat_hash_map<int64_t, Recent::iterator> places_;
};

class Opened final : public ConcatMembers {
 public:
  Opened(Starts starts, std::shared_ptr<Cache> cache,
         std::vector<Derivation> derivations)
      : ConcatMembers(std::move(starts)),
        cache_(std::move(cache)),
        derivations_(std::move(derivations)) {}

  absl::StatusOr<TensorDict> Get(int64_t member) const override {
    TDICT_ASSIGN_OR_RETURN(
        TensorDict dict,
        cache_->Get(member, start(member + 1) - start(member)));
    for (const Derivation& derive : derivations_) {
      TDICT_ASSIGN_OR_RETURN(dict, Annotate(derive(dict), "member ", member));
    }
    return dict;
  }

  absl::StatusOr<Pointer> Map(Derivation derive) const override {
    std::vector<Derivation> derivations = derivations_;
    derivations.push_back(std::move(derive));
    return std::make_shared<Opened>(starts(), cache_, std::move(derivations));
  }

  absl::StatusOr<Boundaries> GetBoundaries() const override {
    return FindBoundaries(Opened(starts(), cache_, {}), cache_->boundaries());
  }

  int64_t most_open() const override { return cache_->most_open(); }

  absl::Status Flush() const override { return cache_->Flush(); }

 private:
  std::shared_ptr<Cache> cache_;
  std::vector<Derivation> derivations_;
};

absl::Status CheckCount(int64_t count) {
  if (count < 1)
    return Invalid("a lazy concatenation needs at least one member");
  if (count > kMaxEntries)
    return Exhausted("a lazy concatenation cannot have ", count,
                     " members; the limit is ", kMaxEntries);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAlike(const TensorDict& member, const TensorDict& first) {
  if (member.rank() == 0)
    return Invalid("it has no batch dimension to join along");
  if (!SameBeyondFirst(member.batch_size(), first.batch_size()))
    return Invalid("it has batch size ", ShapeToString(member.batch_size()),
                   ", but member 0 has ", ShapeToString(first.batch_size()));
  return CheckSameEntries(member, first);
}

absl::Status CheckAlike(std::string_view key, const EntryInfo& entry,
                        const EntryInfo& first) {
  if (entry.kind == first.kind && entry.dtype == first.dtype &&
      SameBeyondFirst(entry.shape, first.shape))
    return absl::OkStatus();
  return Invalid(Quote(key), " is ", InWords(entry), ", but in member 0 ",
                 InWords(first));
}

absl::StatusOr<ConcatMembers::Pointer> ConcatMembers::Hold(
    std::vector<TensorDict> members) {
  TDICT_RETURN_IF_ERROR(CheckCount(std::ssize(members)));
  std::vector<int64_t> lengths;
  for (const TensorDict& member : members) {
    TDICT_RETURN_IF_ERROR(
        Annotate(CheckAlike(member, members[0]), "member ", lengths.size()));
    lengths.push_back(member.batch_size()[0]);
  }
  TDICT_ASSIGN_OR_RETURN(Starts starts, StartsOf(lengths));
  return std::make_shared<Held>(std::move(starts), std::move(members));
}

absl::StatusOr<ConcatMembers::Pointer> ConcatMembers::OnDemand(
    int64_t count, Opener open, int64_t max_open, std::vector<int64_t> lengths,
    std::vector<std::string> labels) {
  TDICT_RETURN_IF_ERROR(CheckCount(count));
  if (!open) return Invalid("the function that opens a member is empty");
  if (max_open < 2)
    return Invalid("max_open is ", max_open, ", but must be at least 2");
  if (!lengths.empty() && std::ssize(lengths) != count)
    return Invalid("there are ", lengths.size(), " lengths for ", count,
                   " members");

  TDICT_ASSIGN_OR_RETURN(const TensorDict first, Annotate(open(0), "member 0"));
  TDICT_RETURN_IF_ERROR(Annotate(CheckAlike(first, first), Label(labels, 0)));
  auto cache = std::make_shared<Cache>(std::move(open), first, max_open,
                                       std::move(labels));
  if (lengths.empty()) {
    TDICT_ASSIGN_OR_RETURN(lengths, cache->Survey(count));
  }
  TDICT_ASSIGN_OR_RETURN(Starts starts, StartsOf(lengths));
  return std::make_shared<Opened>(std::move(starts), std::move(cache),
                                  std::vector<Derivation>());
}

int64_t ConcatMembers::MemberAt(int64_t row) const {
  return std::upper_bound(starts_->begin(), starts_->end(), row) -
         starts_->begin() - 1;
}

}  // namespace tdict::internal
