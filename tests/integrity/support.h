// What the tests of this package share: stored dicts as text, files written
// without tdict, and processes that stop or die at a chosen step.

#ifndef TDICT_TESTS_INTEGRITY_SUPPORT_H_
#define TDICT_TESTS_INTEGRITY_SUPPORT_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/io/io.h"

namespace tdict {

inline const SaveOptions kOverwrite = {.if_exists = IfExists::kReplace,
                                       .sync = false};

// A dict of batch size [4] with the leaves x and child/y. Versions differ in
// their values and in the width of both leaves.
TensorDict Version(int64_t number);

// The dict at `path`. An error ends the test program.
TensorDict Load(const std::filesystem::path& path,
                Access access = Access::kReadOnly);

// The sorted keys, batch sizes, names, dtypes, shapes and values of a dict, as
// text to compare. It starts with "error" if anything could not be read.
std::string Content(const absl::StatusOr<Entry>& entry);

// Whether Verify() succeeds and finds no difference.
bool IsUndamaged(const std::filesystem::path& path);

// Replaces each `from` in a file, which must have one.
void Patch(const std::filesystem::path& path, std::string_view from,
           std::string_view to);

// Writes a file, and makes its missing parents.
void Put(const std::filesystem::path& path, std::string_view bytes);

// The lowest `size` bytes of `number`, least significant first.
std::string LittleEndian(uint64_t number, int size);

// The bytes of a .npy file. `descr` and `shape` are Python literals.
std::string Npy(std::string_view descr, std::string_view shape,
                std::string_view data);

// The bytes of a zip file whose members are stored without alignment.
std::string Zip(
    const std::vector<std::pair<std::string, std::string>>& members);

// An HDF5 file that is open through the C API, as in another program.
class RawH5 {
 public:
  // Opens `path` for writing, and creates it if it is missing.
  explicit RawH5(const std::filesystem::path& path, hid_t access = H5P_DEFAULT);
  RawH5(const RawH5&) = delete;
  RawH5& operator=(const RawH5&) = delete;
  ~RawH5();

  hid_t id() const { return owned_[0]; }

  // Returns `id`, which is closed with the file.
  hid_t Own(hid_t id);

  // Creation properties for a dataset with chunks of that shape.
  hid_t Chunked(const std::vector<hsize_t>& chunk);

  // Makes a dataset and its parents. Writes nothing if `data` is null.
  hid_t Add(const std::string& name, hid_t type,
            const std::vector<hsize_t>& shape, const void* data,
            hid_t creation = H5P_DEFAULT, const hsize_t* limits = nullptr);

  // Gives `object` an attribute that is a list of one int64.
  void Mark(hid_t object, const char* name, int64_t value);

 private:
  std::vector<hid_t> owned_;
};

// Makes this process raise `signal` before its file operation number `step`,
// counted from 0. Syncs are skipped, and are not steps. Call it in a Child.
void RaiseAtStep(int step, int signal);

// Runs `body` in a child that is killed at `step`. Returns false if `body`
// finished first.
bool KilledAtStep(int step, absl::FunctionRef<absl::Status()> body);

// Waits until a child has stopped or ended, and returns whether it stopped.
// Child::Wait() can still be called.
bool WaitUntilStopped(pid_t pid);

struct CommandResult {
  // The exit code, or minus the signal that ended the command.
  int code = 0;
  // Standard output and standard error.
  std::string output;
  // The peak resident memory, which is at least that of the caller.
  int64_t peak_bytes = 0;
};

// Runs the tdict command.
CommandResult Tdict(std::vector<std::string> words);

// Limits this process and those that it starts to 2 GiB of address space and
// one thread of work. Call it in a Child, and not under a sanitizer.
void LimitMemory();

}  // namespace tdict

#endif  // TDICT_TESTS_INTEGRITY_SUPPORT_H_
