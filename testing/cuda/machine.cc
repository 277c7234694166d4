#include "tdict/testing/cuda/machine.h"

#include <sys/mman.h>

#include <bit>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <iterator>
#include <memory>
#include <string_view>
#include <utility>

namespace tdict::stand_in {

void Require(bool holds, std::string_view rule) {
  if (holds) return;
  std::cerr << "the stand-in for CUDA demands that " << rule << '\n';
  std::abort();
}

bool Mark::IsReached() const {
  return stream == nullptr || stream->done >= count;
}

void Mark::Reach() const {
  while (!IsReached()) {
    const Work work = stream->queue.front();
    work.after.Reach();
    if (work.size > 0) std::memcpy(work.to, work.from, work.size);
    stream->queue.pop_front();
    ++stream->done;
  }
}

const std::shared_ptr<Stream>& Machine::StreamOf(const void* handle) {
  Require(streams.contains(handle), "a stream exists while it is used");
  return streams[handle];
}

Mark Machine::End(const void* handle) {
  const std::shared_ptr<Stream>& stream = StreamOf(handle);
  return {stream, stream->done + std::ssize(stream->queue)};
}

void Machine::FinishAll() {
  for (const auto& [handle, stream] : streams) End(handle).Reach();
}

Address Machine::Reserve(size_t size) {
  void* address = mmap(nullptr, size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(address != MAP_FAILED, "there are addresses left");
  return std::bit_cast<Address>(address);
}

bool Machine::Add(Address address, Range range) {
  const auto after = ranges.lower_bound(address + range.size);
  if (after != ranges.begin() &&
      std::prev(after)->first + std::prev(after)->second->size > address)
    return false;
  ranges[address] = std::make_shared<Range>(range);
  return true;
}

Range& Machine::Idle(Address address, Range::Kind kind) {
  const auto found = ranges.find(address);
  Require(found != ranges.end() && found->second->kind == kind,
          "memory is given back at the address that it was made with");
  Require(found->second.use_count() == 1,
          "memory is not given back while queued work uses it");
  return *found->second;
}

std::pair<std::byte*, std::shared_ptr<Range>> Machine::Resolve(Address address,
                                                               size_t size,
                                                               bool on_device) {
  const char* rule = on_device
                         ? "a copy stays within accessible device memory"
                         : "the host's side of an asynchronous copy is pinned";
  const auto after = ranges.upper_bound(address);
  Require(after != ranges.begin(), rule);
  const auto& [begin, range] = *std::prev(after);
  const bool is_device = range->kind == Range::Kind::kDevice ||
                         range->kind == Range::Kind::kReserved;
  Require(is_device == on_device && range->is_accessible &&
              address + size <= begin + range->size,
          rule);
  return {range->bytes + (address - begin), range};
}

void Machine::Copy(const void* stream, Address device, Address host,
                   size_t size, bool to_device) {
  auto [there, device_range] = Resolve(device, size, /*on_device=*/true);
  auto [here, host_range] = Resolve(host, size, /*on_device=*/false);
  StreamOf(stream)->queue.push_back({to_device ? there : here,
                                     to_device ? here : there,
                                     size,
                                     {device_range, host_range}});
}

}  // namespace tdict::stand_in
