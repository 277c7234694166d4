#include "tdict/tools/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace tdict::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

std::atomic<bool> line_is_shown = false;
std::atomic<bool> signals_wait = false;
std::atomic<int> waiting_signal = 0;

void Show(std::string_view text) {
  // The work does not depend on its progress being seen.
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, text.data(), text.size());
}

void ClearLine() {
  if (line_is_shown.exchange(false)) Show(kClearLine);
}

// Dying of the signal, and not with a status, lets a shell stop its loop too.
void DieOf(int signal) {
  ClearLine();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void OnSignal(int signal) {
  if (!signals_wait || waiting_signal.exchange(signal) != 0) DieOf(signal);
}

bool CanDraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

std::string SizeInWords(double bytes) {
  constexpr std::array<std::string_view, 6> kUnits = {"B",   "KiB", "MiB",
                                                      "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, bytes, kUnits[unit]);
}

ProgressBar::ProgressBar(std::string label, Work work)
    : label_(std::move(label)) {
  signals_wait = work == Work::kSaving;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // What nohup or a shell has set to be ignored stays so.
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 ||
        action.sa_handler == SIG_IGN)
      continue;
    action.sa_handler = OnSignal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  // Without a thread there is no line, and the work goes on.
  if (CanDraw()) drawer_.Start([this] { Draw(); }).IgnoreError();
}

ProgressBar::~ProgressBar() {
  finished_.Notify();
  drawer_.Join();
  ClearLine();
  signals_wait = false;
  if (waiting_signal != 0) DieOf(waiting_signal);
}

absl::Status ProgressBar::Report(int64_t done_bytes, int64_t total_bytes) {
  done_ = done_bytes;
  total_ = total_bytes;
  return waiting_signal == 0 ? absl::OkStatus()
                             : absl::CancelledError("interrupted");
}

void ProgressBar::Draw() const {
  constexpr int kWidth = 24;
  const absl::Time start = absl::Now();
  for (absl::Duration pause = absl::Milliseconds(500);
       !finished_.WaitForNotificationWithTimeout(pause);
       pause = absl::Milliseconds(100)) {
    std::string line =
        absl::StrFormat("%s%s  %.0f s", kClearLine, label_,
                        absl::ToDoubleSeconds(absl::Now() - start));
    if (const auto total = static_cast<double>(total_); total > 0) {
      const double part = std::min(static_cast<double>(done_) / total, 1.0);
      absl::StrAppendFormat(
          &line, "  [%-*s] %3.0f%% of %s", kWidth,
          std::string(static_cast<size_t>(part * kWidth), '#'), 100 * part,
          SizeInWords(total));
    }
    line_is_shown = true;
    Show(line);
  }
}

}  // namespace tdict::cli
