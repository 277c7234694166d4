// The model behind the stand-in for libcuda: one device, whose memory the host
// cannot touch, and whose streams do their work as late as CUDA allows.
// Breaking a rule of CUDA ends the process. The caller holds one lock around
// every call.

#ifndef TDICT_TESTING_CUDA_MACHINE_H_
#define TDICT_TESTING_CUDA_MACHINE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "tdict/cuda/internal/driver_api.h"

namespace tdict::stand_in {

using internal::cu::Address;

// Ends the process unless `holds`.
void Require(bool holds, std::string_view rule);

struct Stream;

// The work of a stream up to a point.
struct Mark {
  bool IsReached() const;
  // Does that work, and whatever it waits for.
  void Reach() const;

  std::shared_ptr<Stream> stream;
  int64_t count = 0;
};

// A copy, or a wait for a mark.
struct Work {
  void* to = nullptr;
  const void* from = nullptr;
  size_t size = 0;
  // These are in use until it has run.
  std::array<std::shared_ptr<const void>, 2> holds;
  Mark after;
};

struct Stream {
  std::deque<Work> queue;
  int64_t done = 0;
};

// Memory that the driver knows.
struct Range {
  enum class Kind : uint8_t { kDevice, kPinned, kRegistered, kReserved };

  Kind kind;
  size_t size;
  // Where the bytes really are. Null for addresses that are not mapped.
  std::byte* bytes = nullptr;
  bool is_accessible = true;
};

class Machine {
 public:
  // Null is the default stream, which has no order with the others.
  const std::shared_ptr<Stream>& StreamOf(const void* handle);
  Mark End(const void* handle);
  void FinishAll();

  // Addresses that the host cannot touch.
  static Address Reserve(size_t size);

  // False if it overlaps a range.
  bool Add(Address address, Range range);
  // The range of this kind that starts at `address`, and that no queued work
  // uses.
  Range& Idle(Address address, Range::Kind kind);
  // Queues a copy between pinned memory and the device.
  void Copy(const void* stream, Address device, Address host, size_t size,
            bool to_device);

  std::map<const void*, std::shared_ptr<Stream>> streams = {
      {nullptr, std::make_shared<Stream>()}};
  std::map<const void*, std::unique_ptr<Mark>> events;
  std::map<Address, std::shared_ptr<Range>> ranges;

 private:
  // The real address, and its range.
  std::pair<std::byte*, std::shared_ptr<Range>> Resolve(Address address,
                                                        size_t size,
                                                        bool on_device);
};

}  // namespace tdict::stand_in

#endif  // TDICT_TESTING_CUDA_MACHINE_H_
