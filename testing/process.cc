#include "tdict/testing/process.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

void Require(bool done, const std::string& what) {
  if (done) return;
  std::perror(what.c_str());
  std::abort();
}

int CountTestParts() {
  const ::testing::TestInfo* test =
      ::testing::UnitTest::GetInstance()->current_test_info();
  return test == nullptr ? 0 : test->result()->total_part_count();
}

// The child inherits the failures that the test had before the fork.
bool FailedSince(int first_part) {
  for (int i = first_part; i < CountTestParts(); ++i) {
    if (::testing::UnitTest::GetInstance()
            ->current_test_info()
            ->result()
            ->GetTestPartResult(i)
            .failed())
      return true;
  }
  return false;
}

pid_t Fork(absl::FunctionRef<void()> body) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  Require(pid >= 0, "fork");
  if (pid > 0) return pid;
  const int first_part = CountTestParts();
  body();
  std::fflush(nullptr);
  _exit(FailedSince(first_part) ? 1 : 0);
}

}  // namespace

TempDir::TempDir() {
  std::string name = ::testing::TempDir() + "tdict-XXXXXX";
  Require(mkdtemp(name.data()) != nullptr, name);
  path_ = fs::canonical(name);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<std::string> TempDir::List() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_))
    names.push_back(entry.path().filename().string());
  std::sort(names.begin(), names.end());
  return names;
}

std::string ReadBytes(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  Require(file.is_open(), path.string());
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void WriteBytes(const fs::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  Require(file.good(), path.string());
}

Child::Child(absl::FunctionRef<void()> body) : pid_(Fork(body)) {}

Child::~Child() {
  if (pid_ > 0) Kill();
}

int Child::Wait() {
  Require(pid_ > 0, "the child was waited for already");
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0) Require(errno == EINTR, "waitpid");
  pid_ = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int Child::Kill() {
  if (pid_ > 0) kill(pid_, SIGKILL);
  return Wait();
}

int RunInChild(absl::FunctionRef<void()> body) { return Child(body).Wait(); }

void WithTmpfs(const std::filesystem::path& directory, std::string_view size,
               absl::FunctionRef<void()> body) {
  constexpr int kCannotMount = 77;
  std::error_code ignored;
  std::filesystem::create_directories(directory, ignored);
  const int code = RunInChild([&] {
    const std::string user = absl::StrCat("0 ", getuid(), " 1");
    const std::string group = absl::StrCat("0 ", getgid(), " 1");
    if (unshare(CLONE_NEWNS) != 0) {
      if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(kCannotMount);
      std::ofstream("/proc/self/setgroups") << "deny";
      std::ofstream("/proc/self/uid_map") << user;
      std::ofstream("/proc/self/gid_map") << group;
    }
    if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", directory.c_str(), "tmpfs", 0,
              absl::StrCat("size=", size).c_str()) != 0)
      _exit(kCannotMount);
    body();
  });
  if (code == kCannotMount)
    GTEST_SKIP() << "this system allows no private mounts";
  EXPECT_EQ(code, 0);
}

int CountDescriptors() {
  // One of them is the listing's own.
  return static_cast<int>(std::distance(fs::directory_iterator("/proc/self/fd"),
                                        fs::directory_iterator())) -
         1;
}

int CountMappings(std::string_view name) {
  std::ifstream maps("/proc/self/maps");
  Require(maps.is_open(), "/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += absl::StrContains(line, name) ? 1 : 0;
  return count;
}

void LimitDescriptors(int count) {
  const rlimit limit{static_cast<rlim_t>(count), static_cast<rlim_t>(count)};
  Require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

void ObeyFileModes() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  Require(syscall(SYS_capset, &header, none.data()) == 0, "capset");
}

}  // namespace tdict
