// Sends a shared dict of 64 leaves to a process that does not have it mapped.
// That process reads one element, drops the dict and replies.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/parallel/channel.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/share.h"

namespace tdict::benchmarks {
namespace {

constexpr int kLeaves = 64;

absl::StatusOr<float> LastElement(const absl::StatusOr<TensorDict>& dict) {
  TDICT_RETURN_IF_ERROR(dict.status());
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, dict->GetTensor("leaf63"));
  TDICT_ASSIGN_OR_RETURN(const Scalar element, leaf.Item({-1}));
  return element.As<float>();
}

[[noreturn]] void Serve(const Channel& channel, int replies) {
  while (true) {
    const absl::StatusOr<float> element = LastElement(channel.ReceiveDict());
    if (!element.ok() || write(replies, &*element, sizeof(float)) < 0) _exit(0);
  }
}

// The sender's hold on the other process.
class Receiver {
 public:
  Receiver(Channel channel, int replies, pid_t pid)
      : channel_(std::move(channel)), replies_(replies), pid_(pid) {}
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() {
    channel_.Shutdown();
    waitpid(pid_, nullptr, 0);
    close(replies_);
  }

  static absl::StatusOr<std::shared_ptr<Receiver>> Start() {
    // A channel would otherwise keep the small region mapped between messages.
    TDICT_ASSIGN_OR_RETURN(auto ends, Channel::Pair({.retained_bytes = 0}));
    std::array<int, 2> replies{};
    if (pipe(replies.data()) != 0) return absl::ErrnoToStatus(errno, "pipe");
    const pid_t pid = fork();
    if (pid < 0) return absl::ErrnoToStatus(errno, "fork");
    if (pid == 0) {
      ends.first.Close();
      Serve(ends.second, replies[1]);
    }
    close(replies[1]);
    return std::make_shared<Receiver>(std::move(ends.first), replies[0], pid);
  }

  absl::Status Hand(const TensorDict& dict) {
    TDICT_RETURN_IF_ERROR(channel_.Send(dict));
    return read(replies_, &reply_, sizeof(reply_)) > 0
               ? absl::OkStatus()
               : absl::UnavailableError("the receiver did not reply");
  }

  float reply() const { return reply_; }

 private:
  Channel channel_;
  int replies_;
  pid_t pid_;
  float reply_ = -1;
};

absl::StatusOr<Workload> Handoff(int64_t bytes) {
  // It starts first, so that it does not inherit the mapping.
  TDICT_ASSIGN_OR_RETURN(const std::shared_ptr<Receiver> receiver,
                         Receiver::Start());
  TDICT_ASSIGN_OR_RETURN(const TensorDict source,
                         RandomLeaves(kLeaves, bytes / kLeaves));
  TDICT_ASSIGN_OR_RETURN(const float expected, LastElement(source));
  TDICT_ASSIGN_OR_RETURN(const TensorDict shared, Share(source));
  return Workload{
      .run = [=] { return receiver->Hand(shared); },
      .check =
          [=] {
            return receiver->reply() == expected
                       ? absl::OkStatus()
                       : absl::InternalError("the receiver read another value");
          },
  };
}

void RegisterAll() {
  Register("handoff", [] { return Handoff(int64_t{1} << 30); });
  Register("handoff_1mib", [] { return Handoff(int64_t{1} << 20); });
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
