#include "tdict/parallel/internal/channel/ledger.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/memmap/internal/mapping.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr int64_t kBytes = (RepeatLedger::kWords + 1) * sizeof(uint64_t);
constexpr uint64_t kOpen = uint64_t{1} << 16;
constexpr uint64_t kCount = kOpen - 1;

}  // namespace

absl::StatusOr<RepeatLedger> RepeatLedger::Create() {
  TDICT_ASSIGN_OR_RETURN(const Handler handler, Handler::Create(kBytes));
  TDICT_ASSIGN_OR_RETURN(Storage page,
                         LoadHandler(handler, Access::kReadWrite));
  return RepeatLedger(std::move(page));
}

absl::StatusOr<RepeatLedger> RepeatLedger::Accept(const Handler& handler) {
  if (!handler.is_sealed() || handler.size() != kBytes)
    return DataLoss("a descriptor of the message is not a ledger");
  TDICT_ASSIGN_OR_RETURN(Storage page,
                         LoadHandler(handler, Access::kReadWrite));
  RepeatLedger ledger(std::move(page));
  ledger.Word(kWords) = 1;
  return ledger;
}

const Handler& RepeatLedger::handler() const {
  return *MappingOf(page_)->handler;
}

bool RepeatLedger::Claim(uint64_t id) const {
  const std::atomic_ref word = Word(id % kWords);
  for (uint64_t seen = word; (seen & ~kCount) == ((id & ~kCount) | kOpen) &&
                             (seen & kCount) != kCount;) {
    if (word.compare_exchange_weak(seen, seen + 1)) return true;
  }
  return false;
}

bool RepeatLedger::Open(uint64_t id) const {
  uint64_t free = 0;
  return Word(id % kWords)
      .compare_exchange_strong(free, (id & ~kCount) | kOpen);
}

bool RepeatLedger::Close(uint64_t id) const {
  const std::atomic_ref word = Word(id % kWords);
  if ((word.fetch_and(~kOpen) & kCount) != 0) return false;
  word = 0;
  return true;
}

std::atomic_ref<uint64_t> RepeatLedger::Word(uint64_t position) const {
  return std::atomic_ref(reinterpret_cast<uint64_t*>(
      const_cast<std::byte*>(page_.data()))[position]);
}

}  // namespace tdict::internal
