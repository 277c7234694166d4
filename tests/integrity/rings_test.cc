// Rings of rows on disk: tdict's replay buffer and TorchRL's checkpoints.
#include <sys/stat.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Schema kSchema = {{"t", DType::kInt64, {}}};

TensorDict Steps(const Shape& shape, int64_t first = 0) {
  return Dict(shape, {{"t", Iota(shape, DType::kInt64, first)}});
}

class Rings : public ::testing::Test {
 protected:
  absl::StatusOr<ReplayBuffer> Create(int64_t capacity) const {
    return ReplayBuffer::Create(
        capacity, kSchema, {.path = path_, .if_exists = IfExists::kReplace});
  }

  // Writes what TorchRL's `replay_buffer.dumps()` does.
  void Checkpoint(const TensorDict& storage, int length, int cursor,
                  int written) const {
    fs::remove_all(path_);
    Must(Save(storage, path_ / "storage", {.sync = false, .checksums = false}));
    Put(path_ / "buffer_metadata.json", R"({"batch_size": null})");
    Put(path_ / "storage/storage_metadata.json",
        absl::StrCat(R"({"metadata": {}, "is_pytree": false, "len": )", length,
                     "}"));
    Put(path_ / "writer/metadata.json",
        absl::StrCat(R"({"cursor": )", cursor, R"(, "write_count": )", written,
                     "}"));
  }

  std::vector<int64_t> Converted() const {
    const CommandResult result =
        Tdict({"convert", "--overwrite", path_, temp_ / "out.mmap"});
    EXPECT_EQ(result.code, 0) << result.output;
    return IntsAt(Load(temp_ / "out.mmap"), "t");
  }

  TempDir temp_;
  fs::path path_ = temp_ / "ring";
};

TEST_F(Rings, BufferIsNotReplacedWhileAWriterLives) {
  const auto expect_refusals = [&] {
    EXPECT_FALSE(Create(8).ok());
    EXPECT_FALSE(Save(Version(1), path_, kOverwrite).ok());
  };
  {
    const ReplayBuffer writer = Must(Create(8));
    ASSERT_OK(writer.Append(Steps({2})));
    expect_refusals();
  }
  ASSERT_OK(Create(8));
  Child writer([&] {
    const ReplayBuffer buffer =
        Must(ReplayBuffer::Open(path_, Access::kReadWrite));
    Must(buffer.Append(Steps({2})));
    raise(SIGSTOP);
  });
  ASSERT_TRUE(WaitUntilStopped(writer.pid()));
  expect_refusals();
  writer.Kill();
  EXPECT_OK(Create(8));
}

TEST_F(Rings, SparseCopyOfABufferGetsItsSpaceOnOpeningForWriting) {
  constexpr int64_t kBytes = 4 << 20;
  ASSERT_OK(ReplayBuffer::Create(4, Schema{{"t", DType::kUInt8, {kBytes / 4}}},
                                 {.path = path_}));
  const fs::path copy = temp_ / "disk/ring";
  for (const bool fits : {false, true}) {
    WithTmpfs(temp_ / "disk", fits ? "8m" : "1m", [&] {
      for (const fs::path& file : fs::directory_iterator(path_))
        Put(copy / file.filename(),
            file.filename() == "t.memmap" ? "" : ReadBytes(file));
      fs::resize_file(copy / "t.memmap", kBytes);
      EXPECT_OK(ReplayBuffer::Open(copy));
      EXPECT_EQ(
          ReplayBuffer::Open(copy, Access::kReadWrite).status().code(),
          fits ? absl::StatusCode::kOk : absl::StatusCode::kResourceExhausted);
      struct stat info{};
      stat((copy / "t.memmap").c_str(), &info);
      EXPECT_EQ(info.st_blocks * 512 >= kBytes, fits);
    });
  }
}

TEST_F(Rings, ConvertGivesTheWrittenRowsOfABufferInOrder) {
  const ReplayBuffer buffer = Must(Create(8));
  ASSERT_OK(buffer.Append(Steps({5}, 1)));
  EXPECT_EQ(Converted(), Range(1, 6));
  ASSERT_OK(buffer.Append(Steps({6}, 6)));
  EXPECT_EQ(Converted(), Range(4, 12));
}

TEST_F(Rings, ConvertGivesAWrappedTorchRlRingOldestFirst) {
  Checkpoint(Must(Steps({5}, 2).Gather({3, 4, 0, 1, 2})), 5, 2, 7);
  EXPECT_THAT(Converted(), ElementsAre(2, 3, 4, 5, 6));
}

TEST_F(Rings, TorchRlsCursorTellsHowManyRowsOfTwoDimensionsAreFilled) {
  for (const int rows : {8, 2}) {
    Checkpoint(Steps({20, 4}), 8, rows, 8);
    EXPECT_EQ(Content(Open(path_)), Content(Steps({rows, 4})));
  }
}

TEST_F(Rings, WholeTorchRlCheckpointIsSealedAndVerified) {
  Checkpoint(Steps({5}), 3, 3, 3);
  EXPECT_TRUE(IsUndamaged(path_));
  ASSERT_OK(Seal(path_));
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kOk);
  Patch(path_ / "storage/t.memmap", "\1", "\7");
  EXPECT_EQ(Must(Verify(path_)).integrity(), Integrity::kDiffers);
}

TEST_F(Rings, OtherFormsOfTorchRlCheckpointAreRefusedByName) {
  const Entry nested =
      Must(NestedTensor::FromComponents({Iota({2}), Iota({3})}));
  for (const Entry& steps : {Entry(Iota({22})), nested}) {
    Checkpoint(Dict({}, {{"t", steps},
                         {"_storage_shape", Value(Value::List{20})},
                         {"is_full", Value(false)},
                         {"shift", Value(10)}}),
               10, 10, 10);
    EXPECT_THAT(Open(path_).status().message(), HasSubstr("TorchRL"));
  }
  fs::remove_all(path_ / "storage");
  ASSERT_OK(Save(Steps({20}), path_ / "storage/checkpoint.h5"));
  EXPECT_THAT(Open(path_).status().message(), HasSubstr("TorchRL"));
}

}  // namespace
}  // namespace tdict
