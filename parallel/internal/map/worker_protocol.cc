#include "tdict/parallel/internal/map/worker_protocol.h"

#include <poll.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "tdict/base/internal/deadline.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/parallel/internal/channel/packet.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// The numbers of a MapTask, which travel as one tensor.
enum Field : uint8_t {
  kIndex,
  kFirstRow,
  kEndRow,
  kWorker,
  kWorkerSeed,
  kChunkSeed,
  kFieldCount
};

absl::StatusOr<std::string> GetText(const TensorDict& message, const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const Value value, message.GetValue(key));
  if (const auto* text = value.As<std::string>()) return *text;
  return DataLoss(key, " is not text");
}

// Keeps what the first assignment of a map said.
class Worker {
 public:
  explicit Worker(const Registry& registry) : registry_(registry) {}

  absl::StatusOr<TensorDict> Handle(const absl::StatusOr<TensorDict>& request) {
    if (!request.ok()) return request.status();
    if (request->Contains("function")) {
      TDICT_ASSIGN_OR_RETURN(function_, GetText(*request, "function"));
      TDICT_ASSIGN_OR_RETURN(arguments_, request->GetDict("arguments"));
    }
    const auto function = registry_.functions.find(function_);
    if (function == registry_.functions.end())
      return NotFound("the worker has no function ", Quote(function_));

    TDICT_ASSIGN_OR_RETURN(const Tensor table, request->GetTensor("numbers"));
    TDICT_ASSIGN_OR_RETURN(const auto numbers, table.AsSpan<const int64_t>());
    if (numbers.size() != kFieldCount)
      return DataLoss("the assignment has ", numbers.size(), " numbers");
    TDICT_ASSIGN_OR_RETURN(TensorDict input, request->GetDict("input"));
    Assignment assignment{
        .task = {.input = std::move(input),
                 .arguments = arguments_,
                 .index = numbers[kIndex],
                 .begin = numbers[kFirstRow],
                 .end = numbers[kEndRow],
                 .worker = static_cast<int>(numbers[kWorker]),
                 .worker_seed = static_cast<uint64_t>(numbers[kWorkerSeed]),
                 .chunk_seed = static_cast<uint64_t>(numbers[kChunkSeed])}};
    if (request->Contains("out")) {
      TDICT_ASSIGN_OR_RETURN(assignment.out, request->GetDict("out"));
    }
    return Execute(function->second, assignment);
  }

 private:
  const Registry& registry_;
  std::string function_;
  TensorDict arguments_;
};

absl::Status SendReply(const Channel& channel,
                       const absl::StatusOr<TensorDict>& result) {
  TensorDict reply;
  if (result.ok()) {
    TDICT_RETURN_IF_ERROR(reply.Set("result", *result));
  } else {
    TDICT_RETURN_IF_ERROR(reply.Set("code", Value(result.status().raw_code())));
    TDICT_RETURN_IF_ERROR(
        reply.Set("message", Value(result.status().message())));
  }
  return channel.Send(reply);
}

[[noreturn]] void Serve(const Registry& registry, int fd) {
  // An idle worker should keep none of the pool's memory alive.
  const absl::StatusOr<Channel> channel =
      Channel::Adopt(fd, {.read_only_copies = true,
                          .codecs = registry.codecs,
                          .retained_bytes = 0});
  if (!channel.ok()) {
    absl::FPrintF(stderr, "%s: %s\n", kWorkerVariable,
                  channel.status().message());
    std::_Exit(1);
  }
  // Ends the worker with its pool, even in the middle of a chunk. The kernel's
  // signal for the death of a parent would come when one thread of it ends.
  const absl::Status watching = Thread::StartDetached([fd] {
    AwaitSocket(fd, POLLRDHUP, Deadline(absl::InfiniteDuration()));
    std::_Exit(0);
  });

  Worker worker(registry);
  while (true) {
    absl::StatusOr<TensorDict> result = channel->ReceiveDict();
    result = watching.ok() ? worker.Handle(result)
                           : Annotate(watching, "the worker");
    // The pool may end this process as soon as it has the reply.
    std::fflush(nullptr);
    const absl::Status sent = SendReply(*channel, result);
    if (!sent.ok() &&
        !SendReply(*channel, Annotate(sent, "sending the result")).ok())
      std::_Exit(0);
  }
}

}  // namespace

std::optional<Registry>& ProgramRegistry() {
  static absl::NoDestructor<std::optional<Registry>> registry;
  return *registry;
}

void ServeIfStartedAsWorker(const Registry& registry) {
  const std::string variable(kWorkerVariable);
  const char* value = std::getenv(variable.c_str());
  if (value == nullptr) return;
  int fd = -1;
  if (!absl::SimpleAtoi(value, &fd)) fd = -1;
  // Programs that the worker starts are not workers.
  unsetenv(variable.c_str());
  Serve(registry, fd);
}

absl::Status SendAssignment(const Channel& channel,
                            const Assignment& assignment,
                            std::optional<std::string_view> function) {
  const MapTask& task = assignment.task;
  TDICT_ASSIGN_OR_RETURN(const Tensor numbers,
                         Tensor::FromValues<int64_t>(
                             {task.index, task.begin, task.end, task.worker,
                              static_cast<int64_t>(task.worker_seed),
                              static_cast<int64_t>(task.chunk_seed)}));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict request,
      TensorDict::Create({}, {{"numbers", numbers}, {"input", task.input}}));
  if (assignment.out)
    TDICT_RETURN_IF_ERROR(request.Set("out", *assignment.out));
  if (function) {
    TDICT_RETURN_IF_ERROR(request.Set("function", Value(*function)));
    TDICT_RETURN_IF_ERROR(request.Set("arguments", task.arguments));
  }
  return channel.Send(request);
}

absl::StatusOr<TensorDict> OpenReply(const TensorDict& reply) {
  if (reply.Contains("result")) return reply.GetDict("result");
  TDICT_ASSIGN_OR_RETURN(const std::string message, GetText(reply, "message"));
  TDICT_ASSIGN_OR_RETURN(const Value code, reply.GetValue("code"));
  const auto* number = code.As<int64_t>();
  return absl::Status(number != nullptr && *number != 0
                          ? static_cast<absl::StatusCode>(*number)
                          : absl::StatusCode::kUnknown,
                      message);
}

}  // namespace tdict::internal
