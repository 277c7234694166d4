// Verify() finds damage to anything that decides what a file reads as.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "hdf5.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

TensorDict Small(bool jagged, bool strings = true) {
  TensorDict dict = Dict({2}, {{"x", Iota({2, 3}, DType::kInt32, 1)},
                               {{"child", "y"}, Iota({2}, DType::kUInt8, 1)}});
  if (jagged)
    Must(dict.Set("jagged", Must(NestedTensor::FromComponents(
                                {Iota({1}), Iota({2})}, 0))));
  if (strings) {
    Must(dict.Set("note", Value("hello")));
    Must(dict.Set("labels", Must(NonTensor::PerElement({"up", "down"}))));
  }
  Must(dict.SetNames({"time"}));
  return dict;
}

TEST(Damage, ChangedMetadataIsFound) {
  struct Change {
    std::string file, from, to;
  };
  for (const auto& [file, from, to] :
       std::vector<Change>{{"d/meta.json", "torch.int32", "torch.float32"},
                           {"d/meta.json", "[2,3]", "[2,1,3]"},
                           {"d/meta.json", "time", "tame"},
                           {"d/child/meta.json", R"("shape":[2],"device")",
                            R"("shape":[2,1],"device")"},
                           {"d/child/meta.json", "torch.uint8", "torch.int8"},
                           {"d.mmap", "torch.uint8\"", "torch.int8\" "},
                           {"d.safetensors", "I32", "F32"},
                           {"d.safetensors", "time", "tame"},
                           {"d.npz", "tdict ", "tdicu "},
                           {"d.npz", "time", "tame"},
                           {"d.h5", "time", "tame"}}) {
    const TempDir temp;
    const fs::path path = temp / *fs::path(file).begin();
    ASSERT_OK(Save(Small(/*jagged=*/false), path, kOverwrite));
    Patch(temp / file, from, to);
    EXPECT_FALSE(IsUndamaged(path)) << file << " with " << to;
  }
}

TEST(Damage, Hdf5AttributesThatAnotherProgramChangedAreFound) {
  const TempDir temp;
  const fs::path path = temp / "d.h5";
  const std::string names = R"(["tame"])";
  for (const bool rewritten : {false, true}) {
    ASSERT_OK(Save(Small(/*jagged=*/false), path, kOverwrite));
    {
      RawH5 file(path);
      ASSERT_GE(H5Adelete(file.id(), "tdict.names"), 0);
      const hid_t type = file.Own(H5Tcopy(H5T_C_S1));
      H5Tset_size(type, names.size() + 1);
      if (rewritten)
        H5Awrite(file.Own(H5Acreate2(file.id(), "tdict.names", type,
                                     file.Own(H5Screate(H5S_SCALAR)),
                                     H5P_DEFAULT, H5P_DEFAULT)),
                 type, names.c_str());
    }
    EXPECT_FALSE(IsUndamaged(path)) << "rewritten: " << rewritten;
  }
}

TEST(Damage, IndentingMetadataIsNoDamage) {
  const TempDir temp;
  ASSERT_OK(Save(Small(/*jagged=*/true), temp / "d", kOverwrite));
  for (const char* folder : {"d", "d/child", "d/note", "d/labels"}) {
    const fs::path meta = temp / folder / "meta.json";
    Patch(meta, ",", ",\r\n  ");
    WriteBytes(meta, "\xef\xbb\xbf" + ReadBytes(meta) + "\r\n");
  }
  EXPECT_EQ(Must(Verify(temp / "d")).integrity(), Integrity::kOk);
}

// HDF5 can loop for ever in a global heap that is damaged.
TEST(Damage, Hdf5FileWithoutStringsHasNoGlobalHeap) {
  const TempDir temp;
  ASSERT_OK(Save(Small(/*jagged=*/true, /*strings=*/false), temp / "d.h5"));
  {
    TensorDict dict = Load(temp / "d.h5", Access::kReadWrite);
    ASSERT_OK(dict.Set("small", Iota({2}, DType::kFloat8E5M2)));
    ASSERT_OK(dict.Rename("x", "z"));
  }
  EXPECT_FALSE(absl::StrContains(ReadBytes(temp / "d.h5"), "GCOL"));
}

// Whether the byte is in a collection of HDF5's global heap.
bool InGlobalHeap(const std::string& bytes, size_t offset) {
  const size_t start = bytes.rfind("GCOL", offset);
  if (start == std::string::npos) return false;
  uint64_t size = 0;
  bytes.copy(reinterpret_cast<char*>(&size), sizeof(size), start + 8);
  return offset - start < size;
}

// Reads and verifies `path`, which one changed byte may have damaged.
void ExpectSameOrFound(const fs::path& path, const std::string& original) {
  const std::string content = Content(Open(path));
  const absl::StatusOr<Verification> verified = Verify(path);
  if (content == original || !verified.ok()) return;
  if (content.starts_with("error")) {
    EXPECT_NE(verified->integrity(), Integrity::kOk) << content;
  } else {
    EXPECT_EQ(verified->integrity(), Integrity::kDiffers) << content;
  }
}

// Changes each byte of `file` in turn, in a child. After a crash or a hang,
// another child goes on from the next byte.
void ChangeEachByte(const fs::path& path, const fs::path& file, uint64_t seed) {
  const std::string original = Content(Open(path));
  ASSERT_FALSE(original.starts_with("error")) << original;
  const std::string bytes = ReadBytes(file);
  const bool every = std::getenv("TDICT_TEST_EVERY_VALUE") != nullptr;
  struct Shared {
    size_t offset;
    // A child that hangs later cannot report this by its exit code.
    bool failed;
  };
  void* shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  size_t& offset = static_cast<Shared*>(shared)->offset;
  bool& failed = static_cast<Shared*>(shared)->failed;
  for (; offset < bytes.size(); ++offset) {
    const int code = RunInChild([&] {
      LimitMemory();
      const int fd = open(file.c_str(), O_WRONLY);
      for (; offset < bytes.size(); ++offset) {
        std::minstd_rand random(seed * bytes.size() + offset);
        std::vector<int64_t> masks = {1 << random() % 8,
                                      static_cast<int>(1 + random() % 255)};
        // Half of a small HDF5 file is padding, for which one value will do.
        if (offset >= 32 &&
            bytes.substr(offset - 32, 64) == std::string(64, '\0'))
          masks.pop_back();
        // A hang that is tolerated need not be waited for as long. Elsewhere,
        // HDF5 may take seconds to clear the memory that a damaged length
        // claims.
        const itimerval limit = {.it_value = InGlobalHeap(bytes, offset)
                                                 ? timeval{0, 50'000}
                                                 : timeval{30, 0}};
        for (const int64_t mask : every ? Range(1, 256) : masks) {
          SCOPED_TRACE(absl::StrCat("byte ", offset, " ^ ", mask));
          const char changed = static_cast<char>(bytes[offset] ^ mask);
          ASSERT_EQ(pwrite(fd, &changed, 1, offset), 1);
          setitimer(ITIMER_PROF, &limit, nullptr);
          ExpectSameOrFound(path, original);
          failed |= ::testing::Test::HasFailure();
        }
        ASSERT_EQ(pwrite(fd, &bytes[offset], 1, offset), 1);
      }
    });
    WriteBytes(file, bytes);
    if (code == -SIGPROF) {
      EXPECT_TRUE(InGlobalHeap(bytes, offset)) << "a hang at byte " << offset;
    } else {
      EXPECT_EQ(code, 0) << "at or before byte " << offset;
    }
  }
  EXPECT_FALSE(failed);
  munmap(shared, sizeof(Shared));
}

class OneChangedByte : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Formats, OneChangedByte,
                         ::testing::Values("directory", "mmap", "tdz",
                                           "deflated", "safetensors", "npz",
                                           "h5"),
                         [](const auto& test) { return test.param; });

TEST_P(OneChangedByte, NeverGivesOtherContentThatVerifies) {
  const std::string& format = GetParam();
  const TempDir temp;
  fs::path path = temp / "d";
  if (format != "directory")
    path.replace_extension(format == "deflated" ? "tdz" : format);
  SaveOptions options = kOverwrite;
  if (format == "deflated") options.compression = Compression::kDeflate;
  ASSERT_OK(Save(Small(/*jagged=*/format != "safetensors" && format != "npz"),
                 path, options));
  const uint64_t seed = TestSeed();
  for (const auto& file : fs::recursive_directory_iterator(temp.path())) {
    SCOPED_TRACE(file.path().lexically_relative(temp.path()).native());
    if (file.is_regular_file()) ChangeEachByte(path, file, seed);
  }
}

}  // namespace
}  // namespace tdict
