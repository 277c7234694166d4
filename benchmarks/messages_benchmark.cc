// Small messages between two processes. Each has 4 KiB in 8 leaves, of which 16
// bytes are written and read. iceoryx_peer.c does the same with iceoryx.
//
//   NAME_round_trip    one message there, and one back
//   NAME_rate          one message of many that go one way
//   percentiles/NAME   round trips, timed one by one
//   percentiles/wake   from publishing until a sleeping subscriber has it
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/parallel/channel.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/share.h"

namespace tdict::benchmarks {
namespace {

constexpr int64_t kSlots = 64;

Schema Leaves() {
  Schema schema;
  for (int i = 0; i < 8; ++i)
    schema.push_back({absl::StrCat("leaf", i), DType::kInt64, {64}});
  return schema;
}

void Put(int64_t number, int64_t* words) {
  words[0] = number;
  words[1] = ~number;
}

int64_t Get(const int64_t* words) {
  if (words[1] != ~words[0]) Require(absl::DataLossError("a torn message"));
  return words[0];
}

void Put(int64_t number, const TensorDict& message) {
  Put(number, Require(message.GetSpan<int64_t>("leaf0")).data());
}

int64_t Get(const TensorDict& message) {
  return Get(Require(message.GetSpan<const int64_t>("leaf0")).data());
}

// Each kind of link is made of two ends, before the fork, and then started.

class StreamEnd {
 public:
  static std::pair<StreamEnd, StreamEnd> Pair() {
    auto [near, far] = Require(Channel::Pair());
    return {StreamEnd(std::move(near)), StreamEnd(std::move(far))};
  }
  void Start() {
    out_ = Require(Publisher::Create(Leaves()));
    Require(out_->Invite(channel_));
    in_ = Require(Subscriber::Subscribe(channel_));
    Require(out_->AwaitSubscribers(1));
  }
  void Send(int64_t number) {
    StreamSlot slot = Require(out_->Borrow());
    Put(number, slot.dict());
    Require(out_->Publish(std::move(slot)));
  }
  int64_t Receive() { return Get(Require(in_->Receive()).dict()); }

 private:
  explicit StreamEnd(Channel channel) : channel_(std::move(channel)) {}

  Channel channel_;
  std::optional<Publisher> out_;
  std::optional<Subscriber> in_;
};

template <bool kSoleReceiver>
class ChannelEnd {
 public:
  static std::pair<ChannelEnd, ChannelEnd> Pair() {
    auto [near, far] = Require(Channel::Pair({.sole_receiver = kSoleReceiver}));
    return {ChannelEnd(std::move(near)), ChannelEnd(std::move(far))};
  }
  void Start() {
    for (TensorDict& slot : slots_)
      slot = Require(Share(Require(Zeros({}, Leaves()))));
  }
  void Send(int64_t number) {
    const TensorDict& slot = slots_[sent_++ % slots_.size()];
    Put(number, slot);
    Require(channel_.Send(slot));
  }
  int64_t Receive() { return Get(Require(channel_.ReceiveDict())); }

 private:
  explicit ChannelEnd(Channel channel) : channel_(std::move(channel)) {}

  Channel channel_;
  std::array<TensorDict, 2> slots_;
  size_t sent_ = 0;
};

// The floor: one writer and one reader, who never sleep, check or die.
class RingEnd {
 public:
  static std::pair<RingEnd, RingEnd> Pair() {
    const Storage memory = Require(MemmapStorage(2 * sizeof(Ring)));
    auto* rings =
        reinterpret_cast<Ring*>(Require(memory.MutableBytes()).data());
    return {RingEnd(memory, rings[0], rings[1]),
            RingEnd(memory, rings[1], rings[0])};
  }
  void Start() {}
  void Send(int64_t number) {
    while (sent_ == room_) room_ = out_->read.load() + kSlots;
    Put(number, out_->slots[sent_ % kSlots].data());
    out_->written.store(++sent_, std::memory_order_release);
  }
  int64_t Receive() {
    while (received_ == available_) available_ = in_->written.load();
    const int64_t number = Get(in_->slots[received_ % kSlots].data());
    in_->read.store(++received_, std::memory_order_release);
    return number;
  }

 private:
  struct Ring {
    alignas(128) std::atomic<int64_t> written;
    alignas(128) std::atomic<int64_t> read;
    alignas(128) std::array<std::array<int64_t, 520>, kSlots> slots;
  };

  RingEnd(Storage memory, Ring& out, Ring& in)
      : memory_(std::move(memory)), out_(&out), in_(&in) {}

  Storage memory_;
  Ring* out_;
  Ring* in_;
  int64_t sent_ = 0;
  int64_t room_ = 0;
  int64_t received_ = 0;
  int64_t available_ = 0;
};

// An end whose peer runs `serve` again and again in a process of its own.
template <typename End>
class Link {
 public:
  explicit Link(const std::function<void(End&)>& serve)
      : ends_(End::Pair()), pid_(fork()) {
    if (pid_ < 0) Require(absl::ErrnoToStatus(errno, "fork"));
    if (pid_ > 0) {
      ends_.first.Start();
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ends_.second.Start();
    while (true) serve(ends_.second);
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  End& end() { return ends_.first; }

 private:
  std::pair<End, End> ends_;
  pid_t pid_;
};

template <typename End>
void Echo(End& end) {
  end.Send(end.Receive());
}

template <typename End>
absl::Status GoRound(End& end, int64_t number) {
  end.Send(number);
  return end.Receive() == number ? absl::OkStatus()
                                 : absl::DataLossError("another number came");
}

template <typename End>
absl::StatusOr<Workload> RoundTrip() {
  const auto link = std::make_shared<Link<End>>(Echo<End>);
  return Workload{.run =
                      [link, number = int64_t{0}]() mutable {
                        return GoRound(link->end(), ++number);
                      },
                  .check = [link] { return GoRound(link->end(), -1); }};
}

// The peer adds the numbers up, and answers a zero with their sum.
template <typename End>
absl::StatusOr<Workload> Rate() {
  const auto link = std::make_shared<Link<End>>([](End& end) {
    int64_t sum = 0;
    while (const int64_t number = end.Receive()) sum += number;
    end.Send(sum);
  });
  return Workload{.run =
                      [link] {
                        link->end().Send(7);
                        return absl::OkStatus();
                      },
                  .check =
                      [link] {
                        link->end().Send(0);
                        return link->end().Receive() == 7
                                   ? absl::OkStatus()
                                   : absl::DataLossError("a message was lost");
                      }};
}

int64_t Nanoseconds() {
  return std::chrono::steady_clock::now().time_since_epoch() /
         std::chrono::nanoseconds(1);
}

void ReportPercentiles(benchmark::State& state,
                       const std::function<int64_t()>& measure) {
  std::vector<int64_t> times;
  while (state.KeepRunning()) times.push_back(measure());
  std::ranges::sort(times);
  state.counters["median_us"] = times[times.size() / 2] / 1e3;
  state.counters["p99_us"] = times[times.size() * 99 / 100] / 1e3;
}

template <typename End>
void RoundTripPercentiles(benchmark::State& state) {
  Link<End> link(Echo<End>);
  ReportPercentiles(state, [&] {
    const int64_t start = Nanoseconds();
    Require(GoRound(link.end(), start));
    return Nanoseconds() - start;
  });
}

void WakePercentiles(benchmark::State& state) {
  Link<StreamEnd> link([](StreamEnd& end) {
    const int64_t sent = end.Receive();
    end.Send(Nanoseconds() - sent);
  });
  ReportPercentiles(state, [&] {
    absl::SleepFor(absl::Milliseconds(1));
    link.end().Send(Nanoseconds());
    return link.end().Receive();
  });
}

void RegisterAll() {
  // These come first, since a workload's process lives until the next starts.
  for (const auto& [name, measure] :
       {std::pair("stream", &RoundTripPercentiles<StreamEnd>),
        std::pair("channel", &RoundTripPercentiles<ChannelEnd<false>>),
        std::pair("sole_channel", &RoundTripPercentiles<ChannelEnd<true>>),
        std::pair("ring", &RoundTripPercentiles<RingEnd>),
        std::pair("wake", &WakePercentiles)}) {
    benchmark::RegisterBenchmark(absl::StrCat("percentiles/", name), measure)
        ->UseRealTime();
  }
  Register("stream_round_trip", RoundTrip<StreamEnd>);
  Register("channel_round_trip", RoundTrip<ChannelEnd<false>>);
  Register("sole_channel_round_trip", RoundTrip<ChannelEnd<true>>);
  Register("ring_round_trip", RoundTrip<RingEnd>);
  Register("stream_rate", Rate<StreamEnd>);
  Register("ring_rate", Rate<RingEnd>);
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
