// Opens a dataset, hands a view of it to a second process, sees that process's
// write, and draws minibatches.
//
//   tools/bazel run //examples:quickstart [-- DIRECTORY_OR_CONSOLIDATED_FILE]
//
// A dataset that you name is only read.
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <random>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tdict/parallel/channel.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"

namespace {

namespace fs = std::filesystem;
using tdict::Channel;
using tdict::DType;
using tdict::TensorDict;

// Prints how long each step took.
class Steps {
 public:
  void Done(std::string_view what, int repeats = 1) {
    absl::PrintF("%12.1f us  %s\n",
                 absl::ToDoubleMicroseconds(absl::Now() - start_) / repeats,
                 what);
    start_ = absl::Now();
  }

 private:
  absl::Time start_ = absl::Now();
};

absl::Status MakeDataset(const fs::path& path) {
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict data,
      tdict::CreateDirectory(path, {200'000},
                             {
                                 {"obs", DType::kFloat32, {17}},
                                 {"action", DType::kFloat32, {6}},
                                 {"reward", DType::kFloat32},
                                 {{"next", "obs"}, DType::kFloat32, {17}},
                             }));
  TDICT_ASSIGN_OR_RETURN(const auto reward, data.GetSpan<float>("reward"));
  std::iota(reward.begin(), reward.end(), 1.0F);
  return absl::OkStatus();
}

// A view of the last rows, or of all of a dict that has no batch dimensions.
absl::StatusOr<TensorDict> Last(const TensorDict& data, int64_t count) {
  return data.rank() > 0 ? data.Index({tdict::Slice(-count, tdict::kEnd)})
                         : data;
}

// The second process: copies the last row of a view into the dict that comes
// after it.
absl::Status Work(const Channel& channel) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict view, channel.ReceiveDict());
  TDICT_ASSIGN_OR_RETURN(const TensorDict out, channel.ReceiveDict());
  TDICT_ASSIGN_OR_RETURN(const TensorDict last, Last(view, 1));
  TDICT_RETURN_IF_ERROR(out.Write(last));
  return channel.Send(tdict::Value("done"));
}

absl::Status HandOff(const TensorDict& data, const Channel& channel,
                     Steps& steps) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict recent, Last(data, 1000));
  steps.Done("viewed the last 1000 rows");
  TDICT_ASSIGN_OR_RETURN(const TensorDict expected, Last(data, 1));
  TDICT_ASSIGN_OR_RETURN(const TensorDict zeros, tdict::ZerosLike(expected));
  TDICT_ASSIGN_OR_RETURN(const TensorDict out, tdict::Share(zeros));
  steps.Done("made one row of zeros in shared memory");

  // Only descriptions travel. The bytes stay where they are.
  TDICT_RETURN_IF_ERROR(channel.Send(recent));
  TDICT_RETURN_IF_ERROR(channel.Send(out));
  TDICT_RETURN_IF_ERROR(channel.Receive().status());
  TDICT_ASSIGN_OR_RETURN(const bool seen, tdict::Identical(out, expected));
  if (!seen)
    return absl::InternalError(
        "the write of the second process did not arrive");
  steps.Done(
      "handed both to a second process, and saw it write the last row there");
  return absl::OkStatus();
}

absl::Status Sample(const TensorDict& data, Steps& steps) {
  if (data.size(0) <= 0) {
    std::puts("This dataset has no rows to sample.");
    return absl::OkStatus();
  }
  constexpr int kBatches = 200;
  std::mt19937_64 random(std::random_device{}());
  std::uniform_int_distribution<int64_t> any_row(0, data.size(0) - 1);
  std::vector<int64_t> rows(256);
  TensorDict batch;
  for (int i = 0; i < kBatches; ++i) {
    for (int64_t& row : rows) row = any_row(random);
    TDICT_ASSIGN_OR_RETURN(batch, data.Gather(rows));
  }
  steps.Done("drew a minibatch of 256 random rows (the mean of 200)", kBatches);
  absl::PrintF("\nThe last minibatch: %v\n", batch);
  return absl::OkStatus();
}

absl::Status Tour(const fs::path& path, bool make, const Channel& channel) {
  Steps steps;
  if (make) {
    TDICT_RETURN_IF_ERROR(MakeDataset(path));
    steps.Done("made a dataset");
  }
  std::error_code ignored;
  TDICT_ASSIGN_OR_RETURN(const TensorDict data,
                         fs::is_regular_file(path, ignored)
                             ? tdict::OpenConsolidated(path)
                             : tdict::OpenDirectory(path));
  steps.Done(absl::StrCat("opened a dataset of batch size ",
                          tdict::ShapeToString(data.batch_size())));
  TDICT_RETURN_IF_ERROR(HandOff(data, channel, steps));
  return Sample(data, steps);
}

absl::Status Run(const fs::path& path, bool make) {
  TDICT_ASSIGN_OR_RETURN(auto ends, Channel::Pair());
  const pid_t worker = fork();
  if (worker < 0)
    return absl::ErrnoToStatus(errno, "cannot start a second process");
  if (worker == 0) {
    ends.first.Close();
    const absl::Status status = Work(ends.second);
    // Unavailable means that the first process has given up, and says why
    // itself.
    if (!status.ok() && !absl::IsUnavailable(status))
      absl::FPrintF(stderr, "second process: %s\n", status.message());
    _exit(status.ok() ? 0 : 1);
  }
  ends.second.Close();
  absl::Status status = Tour(path, make, ends.first);
  ends.first.Close();
  waitpid(worker, nullptr, 0);
  return status;
}

fs::path DirectoryFrom(const char* variable, const char* otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2) {
    absl::FPrintF(stderr,
                  "usage: quickstart [DIRECTORY_OR_CONSOLIDATED_FILE]\n");
    return 2;
  }
  const bool make = argc < 2;
  // `bazel run` starts a program in a directory of its own.
  const fs::path path =
      make ? DirectoryFrom("TMPDIR", "/tmp") /
                 absl::StrCat("tdict-quickstart-", getpid())
           : DirectoryFrom("BUILD_WORKING_DIRECTORY", "") / argv[1];
  const absl::Status status = Run(path, make);
  std::error_code ignored;
  if (make && !absl::IsAlreadyExists(status)) fs::remove_all(path, ignored);
  if (!status.ok()) absl::FPrintF(stderr, "quickstart: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
