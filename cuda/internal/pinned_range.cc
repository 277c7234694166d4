#include "tdict/cuda/internal/pinned_range.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/types/span.h"

namespace tdict::internal {
namespace {

struct Registry {
  struct Item {
    const std::byte* end;
    std::weak_ptr<PinnedRange> range;
  };

  static Registry& Get() {
    static absl::NoDestructor<Registry> registry;
    return *registry;
  }

  std::mutex mutex;
  // By their first byte. They do not overlap.
  std::map<const std::byte*, Item> items;
};

}  // namespace

std::shared_ptr<PinnedRange> PinnedRange::Add(absl::Span<const std::byte> bytes,
                                              Release release) {
  auto range = std::make_shared<PinnedRange>(bytes.data(), std::move(release));
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  registry.items[bytes.data()] = {bytes.data() + bytes.size(), range};
  return range;
}

std::shared_ptr<PinnedRange> PinnedRange::Find(
    absl::Span<const std::byte> bytes) {
  if (bytes.empty() || CudaContext::IsInherited()) return nullptr;
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  auto found = registry.items.upper_bound(bytes.data());
  if (found == registry.items.begin()) return nullptr;
  --found;
  if (std::less()(found->second.end, bytes.data() + bytes.size()))
    return nullptr;
  return found->second.range.lock();
}

PinnedRange::~PinnedRange() {
  if (CudaContext::IsInherited()) return;
  {
    Registry& registry = Registry::Get();
    const std::lock_guard lock(registry.mutex);
    registry.items.erase(begin_);
  }
  release_(std::move(uses_));
}

void PinnedRange::AddUse(CudaEvent event) {
  // Memory that is copied again and again must not collect events.
  constexpr size_t kMostUses = 64;
  const std::lock_guard lock(mutex_);
  if (uses_.size() == kMostUses) uses_.front().Await().IgnoreError();
  uses_.erase(uses_.begin(),
              std::ranges::find_if_not(uses_, &CudaEvent::IsDone));
  uses_.push_back(std::move(event));
}

}  // namespace tdict::internal
