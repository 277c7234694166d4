// The members of a lazy concatenation, held in memory or opened on demand.
#ifndef TDICT_TENSORDICT_INTERNAL_BACKENDS_CONCAT_MEMBERS_H_
#define TDICT_TENSORDICT_INTERNAL_BACKENDS_CONCAT_MEMBERS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensordict/internal/boundaries.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Refuses a member that differs from the first in its keys, dtypes or trailing
// dimensions.
absl::Status CheckAlike(const TensorDict& member, const TensorDict& first);

// Refuses an entry of a member that differs from `first`, that of member 0.
absl::Status CheckAlike(std::string_view key, const EntryInfo& entry,
                        const EntryInfo& first);

// Thread-safe, and never changes.
class ConcatMembers {
 public:
  using Pointer = std::shared_ptr<const ConcatMembers>;
  using Opener = std::function<absl::StatusOr<TensorDict>(int64_t)>;
  using Derivation =
      std::function<absl::StatusOr<TensorDict>(const TensorDict&)>;

  ConcatMembers(const ConcatMembers&) = delete;
  ConcatMembers& operator=(const ConcatMembers&) = delete;
  virtual ~ConcatMembers() = default;

  // Checks that the members are alike.
  static absl::StatusOr<Pointer> Hold(std::vector<TensorDict> members);
  // The arguments are as in lazy_concat.h.
  static absl::StatusOr<Pointer> OnDemand(int64_t count, Opener open,
                                          int64_t max_open,
                                          std::vector<int64_t> lengths,
                                          std::vector<std::string> labels);

  int64_t count() const { return std::ssize(*starts_) - 1; }
  // The first row of a member. That of count() is the number of rows.
  int64_t start(int64_t member) const { return (*starts_)[member]; }
  int64_t MemberAt(int64_t row) const;

  virtual absl::StatusOr<TensorDict> Get(int64_t member) const = 0;
  // An episode starts with each member, and wherever a member records one.
  // They are found by the first call.
  virtual absl::StatusOr<Boundaries> GetBoundaries() const = 0;

  // What `derive` makes of each member, which keeps its length.
  virtual absl::StatusOr<Pointer> Map(Derivation derive) const = 0;
  // Empty if they are opened on demand.
  virtual absl::Span<const TensorDict> held() const { return {}; }

  // How many members can be in use together without one being opened twice.
  virtual int64_t most_open() const { return count(); }

  virtual absl::Status Flush() const = 0;

 protected:
  using Starts = std::shared_ptr<const std::vector<int64_t>>;

  explicit ConcatMembers(Starts starts) : starts_(std::move(starts)) {}
  const Starts& starts() const { return starts_; }

 private:
  Starts starts_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_BACKENDS_CONCAT_MEMBERS_H_
