#include <cmath>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/tuple.h"
#include "tdict/parallel/stream.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/closable.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::python {
namespace {

using Path = std::filesystem::path;
using Seconds = std::optional<double>;

// An end of a stream, which Python's threads take turns to use.
template <typename End>
struct Shared {
  explicit Shared(End its_end) : end(std::move(its_end)) {}

  std::unique_ptr<std::timed_mutex> mutex =
      std::make_unique<std::timed_mutex>();
  mutable End end;
};

using SharedPublisher = Closable<Shared<Publisher>>;
using SharedSubscriber = Closable<Shared<Subscriber>>;

// Calls `call` with the end, in this thread's turn, as Closable::Await() does.
template <typename End, typename Call>
auto InTurn(const Closable<Shared<End>>& shared, Seconds seconds,
            const Call& call, Released::Work work = Released::Work::kWaiting) {
  return shared.Await(
      seconds,
      [&](const Shared<End>& open,
          absl::Duration slice) -> decltype(call(open.end, slice)) {
        const std::unique_lock turn(*open.mutex,
                                    absl::ToChronoNanoseconds(slice));
        if (!turn) return absl::DeadlineExceededError("");
        return call(open.end, slice);
      },
      work);
}

absl::Duration PollTime(double seconds) {
  if (std::isnan(seconds)) Raise(PyExc_ValueError, "poll_for is NaN");
  return absl::Seconds(seconds);
}

// A slot that Python can give back before it collects the object.
struct Borrowed {
  std::optional<StreamSlot> slot;
};

void BindPublisher(nb::module_& module) {
  nb::class_<Borrowed>(module, "Slot")
      .def("dict", [](const Borrowed& it) { return it.slot.value().dict(); })
      .def("close", [](Borrowed& it) { it.slot.reset(); });

  nb::class_<SharedPublisher>(module, "Publisher")
      .def_static(
          "create",
          [](const TensorDict& example, const std::optional<Path>& path,
             std::optional<int> slots, double poll_for) {
            return SharedPublisher(Shared(
                Unwrap(Publisher::Create(example, {path.value_or(Path()), slots,
                                                   PollTime(poll_for)}),
                       Subject::kFile)));
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def(
          "invite",
          [](const SharedPublisher& self, const Closable<Channel>& channel,
             Seconds seconds) {
            const std::shared_ptr<const Channel> open = channel.Open();
            InTurn(self, seconds, [&](Publisher& end, absl::Duration slice) {
              return end.Invite(*open, slice);
            });
          },
          nb::arg(), nb::arg().none())
      .def(
          "await_subscribers",
          [](const SharedPublisher& self, int count, Seconds seconds) {
            InTurn(self, seconds, [&](Publisher& end, absl::Duration slice) {
              return end.AwaitSubscribers(count, slice);
            });
          },
          nb::arg(), nb::arg().none())
      .def(
          "borrow",
          [](const SharedPublisher& self, Seconds seconds) {
            return Borrowed{
                InTurn(self, seconds, [](Publisher& end, absl::Duration slice) {
                  return end.Borrow(slice);
                })};
          },
          nb::arg().none())
      .def("publish_slot",
           [](const SharedPublisher& self, Borrowed& borrowed) {
             StreamSlot slot = std::exchange(borrowed.slot, {}).value();
             InTurn(self, {}, [&](Publisher& end, absl::Duration) {
               return end.Publish(std::move(slot));
             });
           })
      .def(
          "publish",
          [](const SharedPublisher& self, const TensorDict& data,
             Seconds seconds) {
            const TensorDict own = Snapshot(data);
            return InTurn(
                self, seconds,
                [&](Publisher& end, absl::Duration slice) {
                  return end.Publish(own, slice);
                },
                Released::WorkFor(own));
          },
          nb::arg(), nb::arg().none())
      .def("close", &SharedPublisher::Close);
}

SharedSubscriber Subscribe(nb::handle source, int delivery,
                           const std::optional<TensorDict>& example,
                           double poll_for, Seconds seconds) {
  SubscriberOptions options{.delivery = static_cast<Delivery>(delivery),
                            .poll_for = PollTime(poll_for)};
  if (example) options.layout = Snapshot(*example);
  const auto work =
      example ? Released::WorkFor(*example) : Released::Work::kWaiting;
  std::shared_ptr<const Channel> channel;
  Path path;
  if (nb::isinstance<Closable<Channel>>(source)) {
    channel = nb::cast<const Closable<Channel>&>(source).Open();
  } else {
    path = nb::cast<Path>(source);
  }
  absl::StatusOr<Subscriber> result;
  const absl::Status status = WaitInSlices(seconds, [&](absl::Duration slice) {
    const Released released(work);
    options.timeout = slice;
    result = channel ? Subscriber::Subscribe(*channel, options)
                     : Subscriber::Subscribe(path, options);
    return result.status();
  });
  // The last attempt's error says what was missing.
  Check(channel ? status : result.status(), Subject::kPeer);
  return SharedSubscriber(Shared(*std::move(result)));
}

void BindSubscriber(nb::module_& module) {
  using Received = std::tuple<TensorDict, int64_t, int64_t>;
  nb::class_<SharedSubscriber>(module, "Subscriber")
      .def_static("subscribe", Subscribe, nb::arg(), nb::arg(),
                  nb::arg().none(), nb::arg(), nb::arg().none())
      .def(
          "receive",
          [](const SharedSubscriber& self, Seconds seconds) {
            return InTurn(self, seconds,
                          [](Subscriber& end,
                             absl::Duration slice) -> absl::StatusOr<Received> {
                            TDICT_ASSIGN_OR_RETURN(const StreamMessage message,
                                                   end.Receive(slice));
                            return Received(message.dict(), message.version(),
                                            end.missed());
                          });
          },
          nb::arg().none())
      .def("fileno",
           [](const SharedSubscriber& self) {
             return InTurn(self, {}, [](Subscriber& end, absl::Duration) {
               return absl::StatusOr<int>(end.fd());
             });
           })
      .def("close", &SharedSubscriber::Close);
}

}  // namespace

void BindStreams(nb::module_& module) {
  BindPublisher(module);
  BindSubscriber(module);
}

}  // namespace tdict::python
