#include "tdict/memmap/memmap_tensor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/tensor/ops.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr DType kByte = DType::kUInt8;
constexpr MapOptions kReadWrite = {.access = Access::kReadWrite};

Tensor Table(const std::vector<int64_t>& sizes, int64_t columns) {
  return Must(Tensor::FromValues<int64_t>(sizes, {-1, columns}));
}

class MemmapTest : public ::testing::Test {
 protected:
  void TearDown() override { internal::SetFaultHook(nullptr); }

  const TempDir directory_;
  const fs::path path_ = directory_ / "tensor.memmap";
};

TEST_F(MemmapTest, FileHoldsRowMajorBytesAndOutlivesItsTensor) {
  ASSERT_OK(MemmapFrom(Must(Iota({2, 3}, kByte, 'a').Transpose(0, 1)),
                       {.path = path_}));
  EXPECT_EQ(ReadBytes(path_), "adbecf");
  EXPECT_THAT(directory_.List(), ElementsAre("tensor.memmap"));
}

TEST_F(MemmapTest, FactoriesFillFilesAndHandlers) {
  const Tensor model = Iota({2}, DType::kFloat16);
  for (const fs::path& path : {fs::path(), path_}) {
    const MemmapOptions options = {.path = path,
                                   .if_exists = IfExists::kReplace};
    EXPECT_THAT(Ints(Must(MemmapFull(DType::kInt32, {}, -7, options))),
                ElementsAre(-7));
    EXPECT_THAT(Ints(Must(MemmapZeros(kByte, {2}, options))),
                ElementsAre(0, 0));
    EXPECT_THAT(Ints(Must(MemmapOnes(DType::kBool, {2}, options))),
                ElementsAre(1, 1));
    EXPECT_THAT(Ints(Must(MemmapEmptyLike(model, options))), ElementsAre(0, 0));
    EXPECT_THAT(Ints(Must(MemmapOnesLike(model, options))), ElementsAre(1, 1));
    EXPECT_THAT(Ints(Must(MemmapZerosLike(model, options))), ElementsAre(0, 0));
    const Tensor full = Must(MemmapFullLike(model, 2.5, options));
    EXPECT_THAT(Doubles(full), ElementsAre(2.5, 2.5));
    EXPECT_EQ(full.dtype(), DType::kFloat16);
    EXPECT_TRUE(full.storage().is_shared());
    EXPECT_TRUE(std::signbit(
        Doubles(Must(MemmapFull(DType::kFloat32, {1}, -0.0, options)))[0]));
  }
}

TEST_F(MemmapTest, EveryDtypeAndNoElementsWorkInBothPlaces) {
  for (const DType dtype : AllDTypes()) {
    EXPECT_THAT(Ints(Must(MemmapOnes(dtype, {2}))), ElementsAre(1, 1));
  }
  EXPECT_EQ(Must(MemmapOnes(kByte, {0, 3})).shape(), Shape({0, 3}));
  ASSERT_OK(MemmapOnes(kByte, {0, 3}, {.path = path_}));
  EXPECT_EQ(ReadBytes(path_), "");
  EXPECT_OK(Flush(Must(MapTensor(path_, kByte, {0, 3}, kReadWrite))));
}

TEST_F(MemmapTest, EmptyReservesItsSpaceAndTouchesNoPage) {
  constexpr int64_t kSize = 1 << 20;
  const Tensor tensor = Must(MemmapEmpty(kByte, {kSize}, {.path = path_}));
  struct stat info{};
  ASSERT_EQ(stat(path_.c_str(), &info), 0);
  EXPECT_GE(info.st_blocks * 512, kSize);

  // A sparse region gains a block for each page that is touched.
  const Tensor sparse = Must(MemmapZerosLike(tensor, {.sparse = true}));
  ASSERT_EQ(fstat(Must(HandlerOf(sparse.storage())).fd(), &info), 0);
  EXPECT_EQ(info.st_blocks, 0);
}

TEST_F(MemmapTest, BroadcastSourceIsWrittenOutInFull) {
  const Tensor mapped = Must(MemmapFrom(Must(Iota({2}).Expand({2, 2}))));
  ASSERT_OK(Must(mapped.Index({0, 0})).Fill(9));
  EXPECT_THAT(Ints(mapped), ElementsAre(9, 1, 0, 1));
}

TEST_F(MemmapTest, ExistingFileIsRefusedByEveryFactory) {
  WriteBytes(path_, "old");
  const MemmapOptions options = {.path = path_};
  EXPECT_ERROR(kAlreadyExists, "tensor.memmap",
               MemmapEmpty(kByte, {3}, options));
  EXPECT_ERROR(kAlreadyExists, "kReplace", MemmapOnesLike(Iota({3}), options));
  EXPECT_ERROR(kAlreadyExists, "", MemmapFrom(Iota({3}), options));
  EXPECT_ERROR(kAlreadyExists, "",
               MemmapNested(kByte, Table({1, 2}, 1), 0, options));
  EXPECT_ERROR(kAlreadyExists, "", MemmapStorage(3, options));
  EXPECT_EQ(ReadBytes(path_), "old");
}

TEST_F(MemmapTest, ReplacedFileShowsNoOldBytesAndReadersKeepTheirs) {
  WriteBytes(path_, "abcd");
  const Tensor reader = Must(MapTensor(path_, kByte, {4}));
  ASSERT_OK(MemmapEmpty(kByte, {2},
                        {.path = path_, .if_exists = IfExists::kReplace}));
  EXPECT_EQ(ReadBytes(path_), std::string(2, '\0'));
  EXPECT_THAT(Ints(reader), ElementsAre('a', 'b', 'c', 'd'));
}

TEST_F(MemmapTest, TransposeCanBeSavedOverItsOwnFile) {
  const Tensor tensor =
      Must(MemmapFrom(Iota({2, 3}, kByte, 'a'), {.path = path_}));
  ASSERT_OK(MemmapFrom(Must(tensor.Transpose(0, 1)),
                       {.path = path_, .if_exists = IfExists::kReplace}));
  EXPECT_EQ(ReadBytes(path_), "adbecf");
}

TEST_F(MemmapTest, SourceThatIsInPlaceIsNotCopied) {
  const Tensor anonymous = Must(MemmapOnes(kByte, {4}));
  EXPECT_EQ(Must(MemmapFrom(anonymous)).data(), anonymous.data());
  const Tensor named = Must(MemmapFrom(anonymous, {.path = path_}));
  fs::create_symlink(path_, directory_ / "link");
  EXPECT_EQ(Must(MemmapFrom(named, {.path = directory_ / "link"})).data(),
            named.data());
}

TEST_F(MemmapTest, PartOfAFileDoesNotCountAsTheFile) {
  WriteBytes(path_, "abcd");
  const Tensor view =
      Must(Must(MapTensor(path_, kByte, {4})).Index({Slice(0, 2)}));
  EXPECT_ERROR(kAlreadyExists, "", MemmapFrom(view, {.path = path_}));
  EXPECT_ERROR(kAlreadyExists, "",
               MemmapFrom(Must(MapTensor(path_, kByte, {2})), {.path = path_}));
}

TEST_F(MemmapTest, FileIsCopiedToAnotherOnlyOnRequest) {
  const Tensor named = Must(MemmapFrom(Iota({2}, kByte, 'a'), {.path = path_}));
  EXPECT_ERROR(kFailedPrecondition, "copy_existing",
               MemmapFrom(named, {.path = directory_ / "copy"}));
  ASSERT_OK(
      MemmapFrom(named, {.path = directory_ / "copy", .copy_existing = true}));
  EXPECT_EQ(ReadBytes(directory_ / "copy"), "ab");
  const Tensor anonymous = Must(MemmapFrom(named));
  ASSERT_OK(anonymous.Fill(0));
  EXPECT_OK(HandlerOf(anonymous.storage()));
  EXPECT_EQ(ReadBytes(path_), "ab");
}

TEST_F(MemmapTest, FullDiskIsAnErrorWithPlaceAndSize) {
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "reserve" ? ENOSPC : 0;
  });
  EXPECT_ERROR(kResourceExhausted, "4000 bytes for " + path_.string(),
               MemmapOnes(DType::kFloat32, {1000}, {.path = path_}));
  EXPECT_THAT(directory_.List(), IsEmpty());
}

TEST_F(MemmapTest, FailureAtAnyStepLeavesNoFileOrTheWholeOne) {
  static int steps_left = 0;
  int failures = 0;
  for (int step = 0; steps_left <= 0; ++step) {
    steps_left = step + 1;
    internal::SetFaultHook(
        [](std::string_view) { return --steps_left == 0 ? EIO : 0; });
    const bool made = MemmapFrom(Iota({3}, kByte, 'a'), {.path = path_}).ok();
    internal::SetFaultHook(nullptr);
    failures += made ? 0 : 1;
    if (made || fs::exists(path_)) {
      EXPECT_EQ(ReadBytes(path_), "abc");
      fs::remove(path_);
    }
    EXPECT_THAT(directory_.List(), IsEmpty()) << "step " << step;
  }
  EXPECT_GE(failures, 5);
}

TEST_F(MemmapTest, FileIsCreatedWithoutFallocateRenameat2OrHardLinks) {
  internal::SetFaultHook([](std::string_view operation) {
    if (operation == "reserve") return EOPNOTSUPP;
    return operation == "renameat2" || operation == "link" ? EPERM : 0;
  });
  constexpr int64_t kSize = (1 << 20) + 5;
  ASSERT_OK(MemmapEmpty(kByte, {kSize}, {.path = path_}));
  EXPECT_TRUE(ReadBytes(path_) == std::string(kSize, '\0'));
  EXPECT_THAT(directory_.List(), ElementsAre("tensor.memmap"));
}

TEST_F(MemmapTest, BadArgumentsCreateNothing) {
  const MemmapOptions options = {.path = path_};
  EXPECT_FALSE(MemmapFull(kByte, {2}, 300, options).ok());
  EXPECT_FALSE(MemmapEmpty(kByte, {-1}, options).ok());
  EXPECT_FALSE(
      MemmapEmpty(kByte, {int64_t{1} << 40, int64_t{1} << 40}, options).ok());
  EXPECT_FALSE(MemmapNested(kByte, Table({2, -1}, 1), 0, options).ok());
  EXPECT_FALSE(MemmapStorage(-1, options).ok());
  EXPECT_ERROR(
      kInvalidArgument, "NUL",
      MemmapStorage(1, {.path = directory_ / std::string("a\0b/c", 5)}));
  EXPECT_THAT(directory_.List(), IsEmpty());
}

TEST_F(MemmapTest, OpeningNeverCreatesOrExtendsAFile) {
  EXPECT_ERROR(kNotFound, "tensor.memmap",
               MapTensor(path_, kByte, {4}, kReadWrite));
  EXPECT_THAT(directory_.List(), IsEmpty());
  WriteBytes(path_, "abc");
  EXPECT_ERROR(kDataLoss, "has 3 bytes, but uint8[4] needs 4",
               MapTensor(path_, kByte, {4}, kReadWrite));
  EXPECT_THAT(Ints(Must(MapTensor(path_, kByte, {2}, kReadWrite))),
              ElementsAre('a', 'b'));
  EXPECT_EQ(ReadBytes(path_), "abc");
  EXPECT_ERROR(kInvalidArgument, "directory",
               MapTensor(directory_.path(), kByte, {1}));
  EXPECT_ERROR(kDataLoss, "3 bytes",
               MapTensor(Must(Handler::Create(3)), kByte, {4}));
}

TEST_F(MemmapTest, AccessModeDecidesWhereAWriteGoes) {
  WriteBytes(path_, "ab");
  const Tensor reader = Must(MapTensor(path_, kByte, {2}));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(reader.Index({0})).Fill('x'));
  EXPECT_ERROR(kFailedPrecondition, "read-only", reader.AsSpan<uint8_t>());

  const Tensor scratch =
      Must(MapTensor(path_, kByte, {2}, {.access = Access::kCopyOnWrite}));
  ASSERT_OK(scratch.Fill('y'));
  EXPECT_THAT(Ints(scratch), ElementsAre('y', 'y'));
  EXPECT_FALSE(scratch.storage().is_shared());
  EXPECT_EQ(ReadBytes(path_), "ab");

  const Tensor last =
      Must(Must(MapTensor(path_, kByte, {2}, kReadWrite)).Index({1}));
  ASSERT_OK(last.Fill('z'));
  ASSERT_OK(Flush(last));
  EXPECT_EQ(ReadBytes(path_), "az");
  EXPECT_THAT(Ints(reader), ElementsAre('a', 'z'));
}

TEST_F(MemmapTest, UnwritableFileOpensButNotForWriting) {
  WriteBytes(path_, "ab");
  fs::permissions(path_, fs::perms::owner_read);
  EXPECT_EQ(RunInChild([&] {
              ObeyFileModes();
              EXPECT_THAT(Ints(Must(MapTensor(path_, kByte, {2}))),
                          ElementsAre('a', 'b'));
              EXPECT_OK(MapTensor(path_, kByte, {2},
                                  {.access = Access::kCopyOnWrite}));
              EXPECT_ERROR(kPermissionDenied, "tensor.memmap",
                           MapTensor(path_, kByte, {2}, kReadWrite));
            }),
            0);
}

TEST_F(MemmapTest, FileThatIsReadSurvivesItsTruncation) {
  WriteBytes(path_, "ab");
  const Tensor tensor =
      Must(MapTensor(path_, kByte, {2}, {.loading = Loading::kRead}));
  EXPECT_ERROR(
      kInvalidArgument, "kRead",
      MapTensor(path_, kByte, {2},
                {.access = Access::kReadWrite, .loading = Loading::kRead}));
  fs::resize_file(path_, 0);
  EXPECT_THAT(Ints(tensor), ElementsAre('a', 'b'));
  EXPECT_EQ(tensor.access(), Access::kReadOnly);
}

TEST_F(MemmapTest, FileSystemThatCannotMapIsReadInstead) {
  WriteBytes(path_, "ab");
  internal::SetFaultHook([](std::string_view operation) {
    return operation == "map" ? ENODEV : 0;
  });
  EXPECT_THAT(Ints(Must(MapTensor(path_, kByte, {2}))), ElementsAre('a', 'b'));
  EXPECT_FALSE(MapTensor(path_, kByte, {2}, kReadWrite).ok());
}

TEST_F(MemmapTest, ViewKeepsTheMappingAliveWithoutADescriptor) {
  WriteBytes(path_, "abcd");
  const int descriptors = CountDescriptors();
  {
    const Tensor view =
        Must(Must(MapTensor(path_, kByte, {4})).Index({Slice(2, 4)}));
    EXPECT_EQ(CountDescriptors(), descriptors);
    EXPECT_EQ(CountMappings(path_.native()), 1);
    EXPECT_THAT(Ints(view), ElementsAre('c', 'd'));
  }
  EXPECT_EQ(CountMappings(path_.native()), 0);
}

TEST_F(MemmapTest, ViewsAndWritesStayMappedAndCopiesDoNot) {
  const Tensor tensor = Must(MemmapFrom(Iota({2, 1, 3}), {.path = path_}));
  ASSERT_OK(tensor.Write(Iota({3})));
  for (const Tensor& view :
       {Must(tensor.Index({kEllipsis, kNewAxis, -1})),
        Must(tensor.Transpose(0, 2)), Must(tensor.Squeeze()),
        Must(tensor.Unbind(-1))[1], Must(tensor.Chunk(2))[1]}) {
    EXPECT_EQ(Must(PathOf(view.storage())), path_);
  }
  for (const Tensor& copy :
       {Must(tensor.Clone()), Must(tensor.Gather({1})),
        Must(Compare(tensor, Comparison::kEqual, 1)),
        Must(tensor.MaskedSelect(Iota({2}, DType::kBool)))}) {
    EXPECT_ERROR(kFailedPrecondition, "not mapped from a file",
                 PathOf(copy.storage()));
  }
}

TEST_F(MemmapTest, PathIsAbsoluteAndOnlyAFileHasOne) {
  EXPECT_EQ(RunInChild([&] {
              fs::current_path(directory_.path());
              const Storage storage =
                  Must(MemmapStorage(1, {.path = "new dir/é"}));
              EXPECT_EQ(Must(PathOf(storage)), directory_ / "new dir/é");
              EXPECT_EQ(Must(PathOf(Must(MapStorage("new dir/é")))),
                        directory_ / "new dir/é");
              EXPECT_ERROR(kFailedPrecondition, "not in a handler",
                           HandlerOf(storage));
            }),
            0);
  EXPECT_ERROR(kFailedPrecondition, "not mapped from a file",
               PathOf(Must(MemmapStorage(1))));
}

TEST_F(MemmapTest, WriteThroughAHandlerIsSeenByAnotherProcess) {
  const Tensor tensor = Must(MemmapFrom(Iota({3})));
  const Handler handler = Must(HandlerOf(tensor.storage()));
  EXPECT_EQ(
      RunInChild([&] {
        EXPECT_OK(
            Must(MapTensor(handler, DType::kInt64, {2}, kReadWrite)).Fill(7));
        EXPECT_OK(Must(MapTensor(handler, DType::kInt64, {3},
                                 {.access = Access::kCopyOnWrite}))
                      .Fill(8));
        EXPECT_FALSE(Must(MapTensor(handler, DType::kInt64, {3})).Fill(9).ok());
      }),
      0);
  EXPECT_THAT(Ints(tensor), ElementsAre(7, 7, 2));
  EXPECT_THAT(Ints(Must(MapTensor(handler, DType::kInt64, {3},
                                  {.loading = Loading::kRead}))),
              ElementsAre(7, 7, 2));
}

TEST_F(MemmapTest, HandlerIsFreedWithItsLastTensor) {
  const int descriptors = CountDescriptors();
  {
    const Tensor tensor = Must(MemmapOnes(kByte, {1}));
    EXPECT_EQ(CountMappings("memfd:tdict"), 1);
  }
  EXPECT_EQ(CountMappings("memfd:tdict"), 0);
  EXPECT_EQ(CountDescriptors(), descriptors);
}

TEST_F(MemmapTest, NestedComponentsLieBackToBack) {
  const Tensor shapes = Table({1, 2, 2, 2}, 2);
  const NestedTensor nested =
      Must(MemmapNested(kByte, shapes, 'a', {.path = path_}));
  ASSERT_OK(Must(nested.Component(1)).Fill('b'));
  EXPECT_EQ(ReadBytes(path_), "aabbbb");
  const NestedTensor reopened =
      Must(NestedTensor::Strided(Must(MapTensor(path_, kByte, {6})), shapes));
  EXPECT_THAT(Ints(Must(reopened.Component(0))), ElementsAre('a', 'a'));
}

TEST_F(MemmapTest, NestedViewIsCopiedByItsComponents) {
  const NestedTensor all = Must(NestedTensor::FromComponents(
      {Iota({1}, kByte, 'a'), Iota({2}, kByte, 'm'), Iota({3}, kByte, 'x')},
      0));
  const NestedTensor mapped =
      Must(MemmapFrom(Must(all.Index(Slice(0, 3, 2))), {.path = path_}));
  EXPECT_EQ(ReadBytes(path_), "axyz");
  EXPECT_THAT(Ints(Must(mapped.Component(1))), ElementsAre('x', 'y', 'z'));
}

TEST_F(MemmapTest, MoreThanTwoToThe32ElementsAreRightAtBothEnds) {
  constexpr int64_t kHalf = (int64_t{1} << 31) + 5;
  const NestedTensor nested = Must(MemmapNested(
      kByte, Table({kHalf, kHalf}, 1), 0, {.path = path_, .sparse = true}));
  ASSERT_OK(Must(Must(nested.Component(0)).Index({0})).Fill(1));
  ASSERT_OK(Must(Must(nested.Component(1)).Index({-1})).Fill(2));
  EXPECT_EQ(fs::file_size(path_), 4294967306U);
  EXPECT_THAT(Ints(Must(Must(MapTensor(path_, kByte, {2 * kHalf}))
                            .Gather({0, 9, 4294967305}))),
              ElementsAre(1, 0, 2));
}

TEST_F(MemmapTest, SharingAStorageCopiesItOnce) {
  const Tensor heap = Iota({2}, kByte, 'a');
  Storage shared = Must(Share(heap.storage()));
  EXPECT_TRUE(Must(Share(shared)).Is(shared));
  ASSERT_OK(heap.Fill(0));
  EXPECT_THAT(Ints(Must(Tensor::FromStorage(shared, kByte, {2}))),
              ElementsAre('a', 'b'));
  EXPECT_FALSE(shared.Resize(100).ok());
}

TEST_F(MemmapTest, RawBytesGoToAndFromAnOpenFile) {
  const internal::Fd fd(open(path_.c_str(), O_RDWR | O_CREAT, 0600));
  ASSERT_OK(WriteStorage(Iota({3}, kByte, 'a').storage(), fd.get()));
  EXPECT_EQ(ReadBytes(path_), "abc");
  ASSERT_EQ(lseek(fd.get(), 1, SEEK_SET), 1);
  const Tensor into = Iota({2}, kByte);
  ASSERT_OK(ReadStorage(fd.get(), into.storage()));
  EXPECT_THAT(Ints(into), ElementsAre('b', 'c'));
  EXPECT_ERROR(kDataLoss, "ended", ReadStorage(fd.get(), into.storage()));
}

TEST_F(MemmapTest, RawBytesCrossAPipeThatDoesNotBlock) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_NONBLOCK), 0);
  const internal::Fd out(ends[0]);
  const internal::Fd in(ends[1]);
  const Tensor sent = Iota({100'000});
  Child writer([&] { EXPECT_OK(WriteStorage(sent.storage(), in.get())); });
  const Tensor got = Must(Tensor::Zeros(sent.dtype(), sent.shape()));
  ASSERT_OK(ReadStorage(out.get(), got.storage()));
  EXPECT_TRUE(Ints(got) == Ints(sent));
  EXPECT_EQ(writer.Wait(), 0);
}

TEST_F(MemmapTest, AdviceReachesTheKernelForAnUnalignedView) {
  const Tensor tensor = Must(MemmapEmpty(kByte, {100000}, {.path = path_}));
  const Tensor view = Must(tensor.Index({Slice(90001, 70001, -1)}));
  // The kernel splits a mapping around the pages that it treats differently.
  ASSERT_OK(Advise(view, AccessPattern::kRandom));
  EXPECT_GT(CountMappings(path_.native()), 1);
  EXPECT_OK(Advise(view, AccessPattern::kWillNeed));
  EXPECT_OK(Advise(Iota({3}), AccessPattern::kSequential));
  EXPECT_OK(Flush(Iota({3})));
}

}  // namespace

}  // namespace tdict
