#include "tdict/tests/integrity/support.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/threads.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::string> Text(const Entry& entry) {
  if (const auto* values = entry.As<NonTensor>())
    return values->ToValue().ToString(1 << 16);
  if (const auto* tensor = entry.As<Tensor>()) {
    TDICT_ASSIGN_OR_RETURN(const Tensor dense, tensor->Contiguous());
    return absl::StrCat(
        dense.dtype(), ShapeToString(dense.shape()),
        absl::BytesToHexString({reinterpret_cast<const char*>(dense.data()),
                                static_cast<size_t>(dense.nbytes())}));
  }
  std::vector<std::string> parts;
  if (const auto* nested = entry.As<NestedTensor>()) {
    TDICT_ASSIGN_OR_RETURN(const auto components, nested->Unbind());
    for (const Tensor& component : components) {
      TDICT_ASSIGN_OR_RETURN(parts.emplace_back(), Text(component));
    }
    return absl::StrCat("(", absl::StrJoin(parts, " "), ")");
  }
  const auto* dict = entry.As<TensorDict>();
  if (dict == nullptr) return "opaque";
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys, dict->Keys());
  for (const Key& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict->Describe(key));
    std::string text = ShapeToString(info.shape);
    // Damage can declare a leaf of any size. Its shape shows that well enough.
    if (std::ranges::all_of(info.shape, [](int64_t n) { return n < 10'000; })) {
      TDICT_ASSIGN_OR_RETURN(const Entry child, dict->Get(key));
      TDICT_ASSIGN_OR_RETURN(text, Text(child));
    }
    parts.push_back(absl::StrCat(key, "=", text));
  }
  std::ranges::sort(parts);
  std::string text = ShapeToString(dict->batch_size());
  for (const auto& name : dict->names())
    absl::StrAppend(&text, name.value_or("-"), ",");
  return absl::StrCat(text, "{", absl::StrJoin(parts, " "), "}");
}

uint32_t Crc32(std::string_view bytes) {
  std::array<uint32_t, 256> table{};
  for (uint32_t i = 0; i < table.size(); ++i) {
    table[i] = i;
    for (int bit = 0; bit < 8; ++bit)
      table[i] = (table[i] >> 1) ^ (table[i] % 2 * 0xedb88320);
  }
  uint32_t crc = ~0U;
  for (const char byte : bytes)
    crc = table[static_cast<uint8_t>(crc ^ byte)] ^ (crc >> 8);
  return ~crc;
}

int steps_left = 0;
int signal_to_raise = 0;

}  // namespace

TensorDict Version(int64_t number) {
  const Tensor leaf = Iota({4, number}, DType::kInt64, 100 * number);
  return Dict({4}, {{"x", leaf}, {{"child", "y"}, leaf}});
}

TensorDict Load(const fs::path& path, Access access) {
  return *Must(Open(path, {.access = access})).As<TensorDict>();
}

std::string Content(const absl::StatusOr<Entry>& entry) {
  const absl::StatusOr<std::string> text =
      entry.ok() ? Text(*entry) : entry.status();
  return text.ok() ? *text : absl::StrCat("error: ", text.status().message());
}

bool IsUndamaged(const fs::path& path) {
  const absl::StatusOr<Verification> result = Verify(path);
  return result.ok() && result->integrity() != Integrity::kDiffers;
}

void Patch(const fs::path& path, std::string_view from, std::string_view to) {
  std::string bytes = ReadBytes(path);
  ASSERT_GT(absl::StrReplaceAll({{from, to}}, &bytes), 0)
      << path << " has no " << from;
  WriteBytes(path, bytes);
}

void Put(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  WriteBytes(path, bytes);
}

std::string LittleEndian(uint64_t number, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i, number >>= 8)
    bytes += static_cast<char>(number);
  return bytes;
}

std::string Npy(std::string_view descr, std::string_view shape,
                std::string_view data) {
  std::string header = absl::StrCat(
      "{'descr': ", descr, ", 'fortran_order': False, 'shape': ", shape, ", }");
  header.resize(181, ' ');  // The data then starts at byte 192.
  return absl::StrCat("\x93NUMPY", LittleEndian(1, 2), LittleEndian(182, 2),
                      header, "\n", data);
}

std::string Zip(
    const std::vector<std::pair<std::string, std::string>>& members) {
  std::string bytes;
  std::string listing;
  for (const auto& [name, data] : members) {
    const std::string common =
        absl::StrCat(LittleEndian(20, 10), LittleEndian(Crc32(data), 4),
                     LittleEndian(data.size(), 4), LittleEndian(data.size(), 4),
                     LittleEndian(name.size(), 4));
    absl::StrAppend(&listing, "PK\1\2", LittleEndian(20, 2), common,
                    LittleEndian(0, 10), LittleEndian(bytes.size(), 4), name);
    absl::StrAppend(&bytes, "PK\3\4", common, name, data);
  }
  const std::string count = LittleEndian(members.size(), 2);
  return absl::StrCat(bytes, listing, "PK\5\6", LittleEndian(0, 4), count,
                      count, LittleEndian(listing.size(), 4),
                      LittleEndian(bytes.size(), 6));
}

RawH5::RawH5(const fs::path& path, hid_t access) {
  Own(fs::exists(path)
          ? H5Fopen(path.c_str(), H5F_ACC_RDWR, access)
          : H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access));
}

RawH5::~RawH5() {
  for (const hid_t id : std::views::reverse(owned_)) H5Idec_ref(id);
}

hid_t RawH5::Own(hid_t id) {
  EXPECT_GE(id, 0);
  return owned_.emplace_back(id);
}

hid_t RawH5::Chunked(const std::vector<hsize_t>& chunk) {
  const hid_t creation = Own(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(creation, static_cast<int>(chunk.size()), chunk.data());
  return creation;
}

hid_t RawH5::Add(const std::string& name, hid_t type,
                 const std::vector<hsize_t>& shape, const void* data,
                 hid_t creation, const hsize_t* limits) {
  const hid_t links = Own(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links, 1);
  const hid_t space = Own(
      H5Screate_simple(static_cast<int>(shape.size()), shape.data(), limits));
  const hid_t dataset = Own(H5Dcreate2(id(), name.c_str(), type, space, links,
                                       creation, H5P_DEFAULT));
  EXPECT_TRUE(data == nullptr || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL,
                                          H5P_DEFAULT, data) >= 0);
  return dataset;
}

void RawH5::Mark(hid_t object, const char* name, int64_t value) {
  const hsize_t one = 1;
  H5Awrite(Own(H5Acreate2(object, name, H5T_STD_I64LE,
                          Own(H5Screate_simple(1, &one, nullptr)), H5P_DEFAULT,
                          H5P_DEFAULT)),
           H5T_STD_I64LE, &value);
}

void RaiseAtStep(int step, int signal) {
  SetMaxThreads(1);
  steps_left = step;
  signal_to_raise = signal;
  internal::SetFaultHook([](std::string_view operation) {
    // This is how a file system says that it has nothing to sync.
    if (operation == "sync") return EINVAL;
    return steps_left-- == 0 ? raise(signal_to_raise) : 0;
  });
}

bool KilledAtStep(int step, absl::FunctionRef<absl::Status()> body) {
  const int code = RunInChild([&] {
    RaiseAtStep(step, SIGKILL);
    EXPECT_OK(body());
  });
  EXPECT_TRUE(code == 0 || code == -SIGKILL) << code << " at step " << step;
  return code == -SIGKILL;
}

bool WaitUntilStopped(pid_t pid) {
  siginfo_t info{};
  waitid(P_PID, pid, &info, WSTOPPED | WEXITED | WNOWAIT);
  return info.si_code == CLD_STOPPED;
}

CommandResult Tdict(std::vector<std::string> words) {
  const TempDir streams;
  words.insert(words.begin(), "tools/tdict");
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  const int output = creat((streams / "output").c_str(), 0600);
  const pid_t pid = fork();
  if (pid == 0) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  close(output);
  int status = 0;
  rusage usage{};
  EXPECT_EQ(wait4(pid, &status, 0, &usage), pid);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          ReadBytes(streams / "output"), usage.ru_maxrss * 1024};
}

void LimitMemory() {
  // Each thread would take address space for a stack and a heap of its own.
  SetMaxThreads(1);
  setenv("TDICT_MAX_THREADS", "1", 1);
  const rlimit limit{rlim_t{2} << 30, rlim_t{2} << 30};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

}  // namespace tdict
