// Real files and real processes for tests.

#ifndef TDICT_TESTING_PROCESS_H_
#define TDICT_TESTING_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tdict {

// A new directory, which is removed with all that it holds.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  // Absolute, with links resolved.
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const {
    return path_ / name;
  }

  // The names in it, sorted. Hidden ones count.
  std::vector<std::string> List() const;

 private:
  std::filesystem::path path_;
};

// A TempDir that is the working directory while it lives, for the paths of
// sockets, which must be short.
class WorkingDir : public TempDir {
 public:
  WorkingDir() { std::filesystem::current_path(path()); }
  ~WorkingDir() { std::filesystem::current_path(previous_); }

 private:
  const std::filesystem::path previous_ = std::filesystem::current_path();
};

// These two end the test program on an error.
std::string ReadBytes(const std::filesystem::path& path);
void WriteBytes(const std::filesystem::path& path, std::string_view bytes);

// A forked process, which is killed if it is not waited for.
class Child {
 public:
  // Runs `body` there. It exits with 1 if a check in `body` fails, and
  // otherwise with 0.
  explicit Child(absl::FunctionRef<void()> body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

  // The exit code, or minus the signal that ended it.
  int Wait();

  // Sends SIGKILL, and waits.
  int Kill();

 private:
  pid_t pid_;
};

// EXPECT_EQ(RunInChild([&] { EXPECT_OK(...); }), 0);
int RunInChild(absl::FunctionRef<void()> body);

// Runs `body` in a child that alone sees an empty file system of `size` (such
// as "1m") on `directory`. Skips the test where the system does not allow that.
void WithTmpfs(const std::filesystem::path& directory, std::string_view size,
               absl::FunctionRef<void()> body);

// The open descriptors of this process.
int CountDescriptors();

// Its mappings whose name contains `name`, such as "memfd:tdict" or a path.
int CountMappings(std::string_view name);

// These two cannot be undone, so call them in a Child.

// Allows `count` open descriptors.
void LimitDescriptors(int count);

// Gives up the right of root to ignore the modes of files.
void ObeyFileModes();

}  // namespace tdict

#endif  // TDICT_TESTING_PROCESS_H_
