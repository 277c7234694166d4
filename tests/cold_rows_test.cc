// What a sample reads from disk when its files are not in the page cache.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kRows = 1 << 18;
constexpr int64_t kSample = 32;

int64_t PagesRead(absl::FunctionRef<void()> work) {
  const auto so_far = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_inblock * 512 / getpagesize();
  };
  const int64_t before = so_far();
  work();
  return so_far() - before;
}

class ColdRows : public ::testing::Test {
 protected:
  void SetUp() override {
    WriteBytes(temp_ / "trial", "text");
    Evict();
    if (PagesRead([&] { ReadBytes(temp_ / "trial"); }) == 0)
      GTEST_SKIP() << "this file system does not count what it reads from disk";
    std::mt19937_64 random(TestSeed());
    for (int64_t& row : rows_) row = static_cast<int64_t>(random() % kRows);
  }

  void Evict() const {
    for (const fs::directory_entry& file :
         fs::recursive_directory_iterator(temp_.path())) {
      const int fd = open(file.path().c_str(), O_RDONLY);
      fsync(fd);
      posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
      close(fd);
    }
    // Longer than a dict waits before it looks again whether it is cold.
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }

  // `work` reads at most 1.5 times `pages_per_row` for each row of a sample.
  void ExpectReadsLittle(int64_t pages_per_row,
                         absl::FunctionRef<void()> work) const {
    Evict();
    const int64_t pages = PagesRead(work);
    EXPECT_GE(pages, kSample / 2);
    EXPECT_LE(pages, kSample * pages_per_row * 3 / 2);
  }

  void ExpectSampleReadsLittle(int64_t pages_per_row,
                               const TensorDict& dict) const {
    ExpectReadsLittle(pages_per_row, [&] {
      EXPECT_EQ(IntsAt(dict.Gather(rows_), {"next", "obs"}),
                IntsAt(data_.Gather(rows_), {"next", "obs"}));
    });
  }

  TensorDict Saved(const TensorDict& dict, const std::string& name) const {
    Must(Save(dict, temp_ / name));
    return Must(OpenDict(temp_ / name));
  }

  const TempDir temp_;
  const TensorDict data_ =
      Dict({kRows}, {{"obs", Iota({kRows, 8})},
                     {{"next", "obs"}, Iota({kRows, 8}, DType::kInt64, 5)}});
  std::vector<int64_t> rows_ = std::vector<int64_t>(kSample);
};

TEST_F(ColdRows, EveryMappedFormatReadsOnlyThePagesOfTheRows) {
  for (const char* name : {"a", "a.mmap", "a.tdz", "a.safetensors", "a.h5"}) {
    SCOPED_TRACE(name);
    const TensorDict dict = Saved(data_, name);
    // It opens the datasets of HDF5, and shows that the data was warm before.
    ASSERT_OK(dict.Gather({kRows / 3}));
    ExpectSampleReadsLittle(2, dict);
  }
}

TEST_F(ColdRows, ChunkedHdf5ReadsOnlyItsChunksOrWithoutFiltersItsRows) {
  ASSERT_OK(SaveH5(data_, temp_ / "z.h5", {}, {.zstd_level = 1}));
  ASSERT_OK(SaveH5(data_, temp_ / "a.h5", {}, {.chunk_rows = 4096}));
  for (const char* name : {"z.h5", "a.h5"}) {
    const TensorDict dict = Must(OpenH5(temp_ / name));
    ASSERT_OK(dict.Gather({kRows / 3}));
    ExpectSampleReadsLittle(name[0] == 'z' ? 4 : 2, dict);
  }
}

TEST_F(ColdRows, ATensorByItselfIsServedAlongAnyDimensionAndDirection) {
  const Tensor leaf = Must(Saved(data_, "a").GetTensor("obs"));
  const Tensor view =
      Must(Must(leaf.Reshape({4, kRows, 2})).Index({Slice(kEnd, kBegin, -1)}));
  ExpectReadsLittle(4, [&] { EXPECT_OK(view.Gather(rows_, 1)); });
}

TEST_F(ColdRows, JaggedRowsAreServed) {
  const NestedTensor jagged = Must(NestedTensor::Jagged(
      Iota({kRows * 8}), Must(Iota({kRows / 8 + 1, 64}).Index({Slice(), 0})),
      0));
  for (int64_t& row : rows_) row /= 8;
  for (const char* name : {"a", "a.h5"}) {
    SCOPED_TRACE(name);
    const TensorDict dict = Saved(Dict({kRows / 8}, {{"x", jagged}}), name);
    ASSERT_OK(dict.Gather({kRows / 24}));
    ExpectReadsLittle(3, [&] { EXPECT_OK(dict.Gather(rows_)); });
  }
}

TEST_F(ColdRows, ConcatenationsAreServedWhetherHeldOrOpenedOnDemand) {
  std::vector<TensorDict> members;
  for (const TensorDict& part : Must(data_.Split(kRows / 4)))
    members.push_back(Saved(part, absl::StrCat(members.size())));
  ExpectSampleReadsLittle(2, Must(LazyConcat(members)));
  members.clear();
  const auto open = [&](int64_t i) {
    return OpenDict(temp_ / absl::StrCat(i));
  };
  ExpectSampleReadsLittle(2, Must(LazyConcat(4, open)));
}

TEST_F(ColdRows, AShuffledLoaderAlsoAsksForItsNextBatch) {
  Loader loader = Must(Loader::Create(Saved(data_, "a"),
                                      {.batch_size = kSample, .prefetch = 0}));
  Evict();
  const int64_t pages = PagesRead([&] { EXPECT_OK(loader.Next()); });
  EXPECT_GT(pages, 3 * kSample);
  EXPECT_LE(pages, 6 * kSample);
}

TEST_F(ColdRows, ALoaderThatShufflesBlocksKeepsTheReadAhead) {
  const TensorDict dict = Saved(data_, "a");
  Evict();
  const int64_t untold =
      PagesRead([&] { EXPECT_OK(Must(dict.Index({kRows / 2})).Clone()); });
  Loader loader = Must(Loader::Create(
      dict, {.batch_size = 2, .shuffle = Shuffle::kBlocks, .prefetch = 0}));
  EXPECT_GE(PagesRead([&] { EXPECT_OK(loader.Next()); }), untold / 2);
}

TEST_F(ColdRows, ConsecutiveRowsKeepTheReadAhead) {
  const TensorDict dict = Saved(data_, "a");
  Evict();
  const int64_t untold =
      PagesRead([&] { EXPECT_OK(Must(dict.Index({kRows / 2})).Clone()); });
  const int64_t gathered =
      PagesRead([&] { EXPECT_OK(dict.Gather(Range(0, 64))); });
  EXPECT_GE(gathered, untold / 2);
}

TEST_F(ColdRows, AReplayBufferOnDiskIsServed) {
  ASSERT_OK(Must(ReplayBuffer::Create(kRows, Must(data_.Index({0})),
                                      {.path = temp_ / "replay"}))
                .Append(data_));
  const ReplayBuffer buffer = Must(ReplayBuffer::Open(temp_ / "replay"));
  ExpectReadsLittle(3, [&] { EXPECT_OK(buffer.Sample(kSample, 1)); });
}

}  // namespace
}  // namespace tdict
