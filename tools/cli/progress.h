// What the terminal shows during long work, and Ctrl-C.
#ifndef TDICT_TOOLS_CLI_PROGRESS_H_
#define TDICT_TOOLS_CLI_PROGRESS_H_

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/serialization/options.h"

namespace tdict::cli {

// Such as "1.5 MiB".
std::string SizeInWords(double bytes);

// While it lives, and once the work has lasted half a second, keeps a line on
// standard error, if that is a terminal. There is one at a time, and nothing
// else may print meanwhile.
//
// SIGINT, SIGTERM or SIGHUP ends the program, and clears the line first.
class ProgressBar {
 public:
  enum class Work : uint8_t {
    kReading,
    // The first signal only makes Report() fail, so that the save can clear up.
    // The destructor then ends the program.
    kSaving,
  };

  ProgressBar(std::string label, Work work);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Until it is called, the line shows only the time. Thread-safe.
  absl::Status Report(int64_t done_bytes, int64_t total_bytes);

 private:
  void Draw() const;

  std::string label_;
  std::atomic<int64_t> done_ = 0;
  std::atomic<int64_t> total_ = 0;
  absl::Notification finished_;
  internal::Thread drawer_;
};

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_PROGRESS_H_
