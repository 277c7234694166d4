// Two processes that change one path take turns. The first is stopped at a
// step, the second runs until it ends or waits, and then both finish.
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

constexpr int kRefused = 2;
constexpr int kNever = -1;

struct Operation {
  std::string name;
  // `number` tells the data of one process from that of the other.
  std::function<absl::Status(const fs::path& path, int number)> run;
  // Whether, as the second, it stops once its directory has taken the name.
  bool pauses = false;
};

const Operation kSave = {"Save", [](const fs::path& path, int number) {
                           return Save(Version(number), path, kOverwrite);
                         }};
const Operation kSeal = {"Seal",
                         [](const fs::path& path, int) { return Seal(path); }};

const Operation kSealChild = {
    "Seal of run/child",
    [](const fs::path& path, int) { return Seal(path / "child"); }};
const Operation kAdd = {"AddToDirectory", [](const fs::path& path, int number) {
                          return AddToDirectory(path,
                                                absl::StrCat("added", number),
                                                Iota({4}), {.sync = false});
                        }};

// Starts from Version(1), with writes in place that no checksum covers yet.
void Reset(const fs::path& path) {
  fs::remove_all(path.parent_path());
  Must(Save(Version(1), path, kOverwrite));
  RaiseAtStep(kNever, SIGSTOP);
  const TensorDict dict = Load(path, Access::kReadWrite);
  Must(dict.Write("x", Iota({4, 1})));
  Must(dict.Write({"child", "y"}, Iota({4, 1})));
}

std::string Outcome(const fs::path& path) {
  const std::string own =
      Content(Open(path)) + (IsUndamaged(path) ? "" : " damaged");
  return fs::exists(path / "eval") ? own + " and " + Outcome(path / "eval")
                                   : own;
}

void Perform(const Operation& operation, const fs::path& path, int number,
             int stop_at) {
  alarm(60);  // Ends a deadlock.
  RaiseAtStep(stop_at, SIGSTOP);
  if (operation.pauses) {
    internal::SetFaultHook([](std::string_view name) {
      static bool exchanged = false;
      if (std::exchange(exchanged, name == "renameat2")) raise(SIGSTOP);
      return name == "sync" ? EINVAL : 0;
    });
  }
  if (!operation.run(path, number).ok()) _exit(kRefused);
}

// Waits until a process is stopped (T), has ended (Z) or sleeps (S). With one
// thread, it sleeps in that way only to wait for another process.
void WaitUntilIdle(pid_t pid) {
  while (true) {
    const std::string stat = ReadBytes(absl::StrCat("/proc/", pid, "/stat"));
    if (absl::StrContains("STZ", stat[stat.rfind(')') + 2])) return;
    usleep(100);
  }
}

void ExpectTurns(const Operation& first, const Operation& second,
                 const fs::path& path, int start, int stride) {
  SCOPED_TRACE(absl::StrCat(second.name, " during ", first.name));
  // What each serial order leaves, by which of the two were not refused.
  std::vector<std::string> serial[2][2];
  for (const std::string_view order : {"", "1", "2", "12", "21"}) {
    Reset(path);
    bool done[2] = {};
    for (const char which : order) {
      const int i = which - '1';
      done[i] = (i == 0 ? first : second).run(path, 2 + i).ok();
    }
    serial[int{done[0]}][int{done[1]}].push_back(Outcome(path));
  }
  ASSERT_FALSE(serial[1][1].empty());
  for (int step = start;; step += stride) {
    Reset(path);
    Child stopped([&] { Perform(first, path, 2, step); });
    if (!WaitUntilStopped(stopped.pid())) {
      EXPECT_EQ(stopped.Wait(), 0);
      return;
    }
    Child other([&] { Perform(second, path, 3, kNever); });
    WaitUntilIdle(other.pid());
    kill(stopped.pid(), SIGCONT);
    WaitUntilIdle(stopped.pid());
    while (WaitUntilStopped(other.pid())) kill(other.pid(), SIGCONT);
    const std::vector<int> codes = {stopped.Wait(), other.Wait()};
    SCOPED_TRACE(absl::StrCat("at step ", step, ", ending with ", codes[0],
                              " and ", codes[1]));
    for (const int code : codes) ASSERT_TRUE(code == 0 || code == kRefused);
    const std::string outcome = Outcome(path);
    ASSERT_THAT(serial[int{codes[0] == 0}][int{codes[1] == 0}],
                ::testing::Contains(outcome));
    ASSERT_FALSE(absl::StrContains(outcome, "error") ||
                 absl::StrContains(outcome, "damaged"))
        << outcome;
  }
}

// Tries a save at every step of each operation, and the others at one step in
// `stride`, or at all if TDICT_TEST_EVERY_VALUE is set.
void ExpectAllPairsTakeTurns(const char* name,
                             const std::vector<Operation>& operations,
                             int stride) {
  if (std::getenv("TDICT_TEST_EVERY_VALUE") != nullptr) stride = 1;
  std::mt19937_64 random(TestSeed());
  const TempDir temp;
  const int code = RunInChild([&] {
    for (const Operation& first : operations) {
      for (const Operation& second : operations) {
        const int gap = second.name == kSave.name ? 1 : stride;
        ExpectTurns(first, second, temp / "parent" / name,
                    static_cast<int>(random() % gap), gap);
      }
    }
  });
  EXPECT_EQ(code, 0);
}

absl::Status CreateZeros(const fs::path& path, int number) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict made,
                         CreateDirectory(path, {}, Version(number),
                                         {.if_exists = IfExists::kReplace}));
  EXPECT_EQ(IntsAt(made, "x"), std::vector<int64_t>(4 * number))
      << "it opened the directory that another process saved";
  return absl::OkStatus();
}

TEST(Turns, ChangesOfADirectoryEndAsIfOneCameFirst) {
  ExpectAllPairsTakeTurns("run",
                          {kSave,
                           kSeal,
                           {"CreateDirectory", CreateZeros},
                           kAdd,
                           {"Save of run/eval",
                            [](const fs::path& path, int number) {
                              return kSave.run(path / "eval", number);
                            }},
                           kSealChild},
                          /*stride=*/10);
}

TEST(Turns, OldMetadataNeverLandsInADirectoryThatHasJustReplacedIt) {
  const Operation save = {"Save",
                          [](const fs::path& path, int number) {
                            return Save(Version(number), path,
                                        {.if_exists = IfExists::kReplace});
                          },
                          /*pauses=*/true};
  const TempDir temp;
  const int code = RunInChild([&] {
    for (const Operation& first : {kSeal, kSealChild, kAdd})
      ExpectTurns(first, save, temp / "parent/run", 0, 1);
  });
  EXPECT_EQ(code, 0);
}

TEST(Turns, ChangesOfAConsolidatedFileEndAsIfOneCameFirst) {
  ExpectAllPairsTakeTurns("run.mmap", {kSave, kSeal}, /*stride=*/1);
}

absl::Status Append(const fs::path& path, int number) {
  TDICT_ASSIGN_OR_RETURN(
      TensorDict log,
      OpenH5(path, {.access = Access::kReadWrite, .sync = false}));
  const int64_t width = Must(log.Describe("x")).shape[1];
  TDICT_RETURN_IF_ERROR(AppendH5(log, Must(Version(width).Gather({number}))));
  return CloseH5(log);
}

TEST(Turns, ChangesOfAnHdf5FileEndAsIfOneCameFirst) {
  ExpectAllPairsTakeTurns("run.h5", {kSave, kSeal, {"AppendH5", Append}},
                          /*stride=*/3);
}

}  // namespace
}  // namespace tdict
