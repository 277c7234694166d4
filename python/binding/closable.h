#ifndef TDICT_PYTHON_BINDING_CLOSABLE_H_
#define TDICT_PYTHON_BINDING_CLOSABLE_H_

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"

namespace tdict::python {

// A channel, listener or end of a stream, which one thread may close while
// another waits on it.
template <typename Socket>
class Closable {
 public:
  explicit Closable(Socket socket)
      : socket_(std::make_shared<const Socket>(std::move(socket))) {}

  // The result keeps the socket open. Raises ValueError after Close().
  std::shared_ptr<const Socket> Open() const {
    if (socket_ == nullptr) Raise(PyExc_ValueError, "it is closed");
    return socket_;
  }
  void Close() { socket_.reset(); }

  int Descriptor() const { return Open()->fd(); }

  // Calls `call` with the socket and short timeouts, and without the GIL, until
  // it does not time out. Returns its value, if it has one, or raises its
  // error.
  template <typename Call>
  auto Await(std::optional<double> seconds, const Call& call,
             Released::Work work = Released::Work::kWaiting) const {
    using Result = decltype(call(*socket_, absl::Duration()));
    constexpr bool kHasValue = !std::is_same_v<Result, absl::Status>;
    Result result;
    Check(WaitInSlices(seconds,
                       [&](absl::Duration slice) {
                         const std::shared_ptr<const Socket> open = Open();
                         const Released released(work);
                         result = call(*open, slice);
                         if constexpr (kHasValue) {
                           return result.status();
                         } else {
                           return result;
                         }
                       }),
          Subject::kPeer);
    if constexpr (kHasValue) return *std::move(result);
  }

 private:
  std::shared_ptr<const Socket> socket_;
};

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_CLOSABLE_H_
