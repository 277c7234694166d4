// The C++ end of the package's tests.
//
//   peer listen|connect SOCKET
//
// It receives a dict and the handle of a replay buffer, appends the dict's rows
// to the buffer, sets the dict's "x" to 7, and sends a sample back.
#include <filesystem>
#include <string_view>

#include "tdict/parallel/channel.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/matchers.h"

int main(int argc, char** argv) {
  using tdict::Must;
  if (argc != 3) return 2;
  const std::filesystem::path path = argv[2];
  const tdict::Channel channel =
      std::string_view(argv[1]) == "listen"
          ? Must(Must(tdict::Listener::Listen(path)).Accept())
          : Must(tdict::Channel::Connect(path));
  const tdict::TensorDict rows = Must(channel.ReceiveDict());
  const tdict::ReplayBuffer buffer = Must(tdict::ReplayBuffer::Attach(
      Must(channel.ReceiveDict()), tdict::Access::kReadWrite));
  Must(buffer.Append(rows));
  Must(rows.Write("x", 7));
  Must(channel.Send(Must(buffer.Sample(4, /*seed=*/1)).rows));
}
