// Memory, file operations and file sizes follow the data that is used, and not
// what a file declares or how many parts it has.
#include <sys/resource.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "hdf5.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The peak memory of a command includes that of the process which forks it, so
// these tests do all that takes memory in a child.
class Growth : public ::testing::Test {
 protected:
  static void InChild(absl::FunctionRef<void()> body) {
    EXPECT_EQ(RunInChild(body), 0);
  }

  static void WithinLimits(const char* what, absl::FunctionRef<void()> body) {
    SCOPED_TRACE(what);
    InChild([&] {
      LimitMemory();
      const rlimit seconds{5, 5};
      setrlimit(RLIMIT_CPU, &seconds);
      body();
    });
  }

  // Each use of the file, with its entry "a", ends in a result or a refusal.
  void ExpectListedOrRefused() const {
    const auto expect_answer = [](const absl::Status& status) {
      EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << status;
    };
    for (const char* flag : {"--depth=100", "--json"}) {
      WithinLimits(flag, [&] {
        const CommandResult result = Tdict({"inspect", flag, path_});
        EXPECT_THAT(result.code, AnyOf(0, 1));
        EXPECT_THAT(result.output, Not(HasSubstr("bad_alloc")));
      });
    }
    WithinLimits("Verify", [&] { expect_answer(Verify(path_).status()); });
    WithinLimits("reading", [&] {
      const absl::StatusOr<TensorDict> dict = OpenH5(path_);
      if (!dict.ok()) return expect_answer(dict.status());
      expect_answer(dict->Keys({.nested = true}).status());
      expect_answer(dict->Get("a").status());
    });
  }

  static void ExpectSmallListing(const fs::path& path) {
    const CommandResult result = Tdict({"inspect", "--depth=1", path});
    EXPECT_EQ(result.code, 0) << result.output;
    EXPECT_LT(result.peak_bytes, 100'000'000) << path;
  }

  TempDir temp_;
  fs::path path_ = temp_ / "data.h5";
};

TEST_F(Growth, MillionsOfUnwrittenStringsOrSequencesAreListedOrRefused) {
  for (const bool strings : {true, false}) {
    SCOPED_TRACE(strings ? "strings" : "sequences");
    fs::remove(path_);
    {
      RawH5 file(path_);
      const hid_t type = file.Own(strings ? H5Tcopy(H5T_C_S1)
                                          : H5Tvlen_create(H5T_IEEE_F32LE));
      if (strings) H5Tset_size(type, H5T_VARIABLE);
      file.Add("a", type, {strings ? 50'000'000U : 200'000'000U}, nullptr,
               file.Chunked({4096}));
    }
    ExpectListedOrRefused();
  }
}

TEST_F(Growth, HardLinksThatDoubleAtEachLevelAreListedOrRefused) {
  {
    RawH5 file(path_);
    std::string name = "a";
    for (int level = 0; level < 40; ++level) name += "/a";
    file.Add(name, H5T_STD_U8LE, {2}, "ab");
    for (; name.size() > 1; name.resize(name.size() - 2)) {
      const std::string twin = name.substr(0, name.size() - 1) + "b";
      H5Lcreate_hard(file.id(), name.c_str(), file.id(), twin.c_str(),
                     H5P_DEFAULT, H5P_DEFAULT);
    }
  }
  ExpectListedOrRefused();
}

TEST_F(Growth, TenThousandGroupsHaveOneBatchSizeAndAreListedInLittleMemory) {
  constexpr int kGroups = 10'000;
  InChild([&] {
    RawH5 file(path_);
    for (int leaf = 0; leaf < 6; ++leaf)
      file.Add(absl::StrCat("demo_0/leaf", leaf), H5T_STD_U8LE,
               {2, 1U + leaf % 2}, "abcd");
    for (int i = 1; i < kGroups; ++i)
      H5Ocopy(file.id(), "demo_0", file.id(), absl::StrCat("demo_", i).c_str(),
              H5P_DEFAULT, H5P_DEFAULT);
  });
  ExpectSmallListing(path_);
  InChild([&] {
    const TensorDict dict = Load(path_);
    for (int i = 0; i < kGroups; ++i)
      ASSERT_EQ(Must(dict.Describe(absl::StrCat("demo_", i))).shape, Shape({2}))
          << "group " << i;
  });
}

TEST_F(Growth, LargeNpzIsListedWithoutReadingIt) {
  constexpr int64_t kCount = 150'000'000 / 4;
  InChild([&] {
    WriteBytes(temp_ / "stored.npz",
               Zip({{"x.npy", Npy("'<f4'", absl::StrCat("(", kCount, ",)"),
                                  std::string(4 * kCount, '\0'))}}));
    ASSERT_OK(
        Save(Dict({}, {{"x", Must(Tensor::Zeros(DType::kFloat32, {kCount}))}}),
             temp_ / "deflated.npz",
             {.sync = false, .compression = Compression::kDeflate}));
  });
  ExpectSmallListing(temp_ / "stored.npz");
  ExpectSmallListing(temp_ / "deflated.npz");
}

TensorDict Leaves(int count, int64_t first) {
  TensorDict dict = Dict({2});
  for (int i = 0; i < count; ++i)
    Must(dict.Set(absl::StrCat("leaf_", i), Iota({2}, DType::kInt64, first)));
  return dict;
}

TEST_F(Growth, JoiningMoreFilesThanStayOpenOpensEachAFewTimes) {
  constexpr int kFiles = 70;
  std::atomic<int> opens = 0;
  InChild([&] {
    std::vector<fs::path> paths;
    for (int i = 0; i < kFiles; ++i) {
      paths.push_back(temp_ / absl::StrCat(i, ".h5"));
      ASSERT_OK(Save(Leaves(20, 2 * i), paths.back(), kOverwrite));
    }
    const auto open = [&](int64_t i) {
      ++opens;
      return OpenH5(paths[i]);
    };
    for (const char* name : {"all", "all.mmap", "all.h5"}) {
      opens = 0;
      ASSERT_OK(Save(Must(LazyConcat(kFiles, open)), temp_ / name, kOverwrite));
      EXPECT_LE(opens, 4 * kFiles) << name;
      EXPECT_EQ(IntsAt(Load(temp_ / name), "leaf_19"), Range(0, 2 * kFiles));
    }
  });
}

TEST_F(Growth, UpdatingThousandsOfHdf5KeysLeavesASmallFile) {
  InChild([&] {
    ASSERT_OK(Save(Leaves(3000, 0), path_, kOverwrite));
    TensorDict dict = Load(path_, Access::kReadWrite);
    ASSERT_OK(dict.Update(Leaves(3000, 5)));
    ASSERT_OK(CloseH5(dict));
    EXPECT_LT(fs::file_size(path_), 4'000'000);
    EXPECT_TRUE(KeysOf(Load(path_)) == KeysOf(Leaves(3000, 5)));
    EXPECT_EQ(IntsAt(Load(path_), "leaf_2999"), Range(5, 7));
  });
}

}  // namespace
}  // namespace tdict
