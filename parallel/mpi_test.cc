// Starts itself again as three ranks on this machine, each of which runs every
// test.

#include "tdict/parallel/mpi.h"

#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/mpi_job.h"

namespace {
int sends = 0;
int reductions = 0;

// The faults of some MPI libraries, in their own operations on uint8.
MPI_Op signed_max = MPI_OP_NULL;
MPI_Op saturating_sum = MPI_OP_NULL;

// NOLINTBEGIN(readability-non-const-parameter): MPI fixes the signature.
void SignedMax(void* from, void* to, int* count, MPI_Datatype* /*type*/) {
  auto* const out = static_cast<int8_t*>(to);
  for (int i = 0; i < *count; ++i)
    out[i] = std::max(out[i], static_cast<int8_t*>(from)[i]);
}

void SaturatingSum(void* from, void* to, int* count, MPI_Datatype* /*type*/) {
  auto* const out = static_cast<uint8_t*>(to);
  for (int i = 0; i < *count; ++i)
    out[i] = std::min(out[i] + static_cast<uint8_t*>(from)[i], 255);
}
// NOLINTEND(readability-non-const-parameter)

MPI_Op WithFaults(MPI_Op op, MPI_Datatype type) {
  if (type != MPI_UINT8_T || signed_max == MPI_OP_NULL) return op;
  if (op == MPI_MAX) return signed_max;
  return op == MPI_SUM ? saturating_sum : op;
}
}  // namespace

// MPI's profiling interface, through which the tests count messages and inject
// faults.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag,
              MPI_Comm comm, MPI_Request* request) {
  ++sends;
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type,
                   MPI_Op op, MPI_Comm comm, MPI_Request* request) {
  ++reductions;
  return PMPI_Iallreduce(from, to, count, type, WithFaults(op, type), comm,
                         request);
}

int MPI_Ireduce(const void* from, void* to, int count, MPI_Datatype type,
                MPI_Op op, int root, MPI_Comm comm, MPI_Request* request) {
  return PMPI_Ireduce(from, to, count, type, WithFaults(op, type), root, comm,
                      request);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace tdict::mpi {
namespace {

using ::testing::ElementsAre;

class MpiTest : public ::testing::Test {
 protected:
  MpiTest() {
    MPI_Comm_dup(MPI_COMM_WORLD, &comm_);
    MPI_Comm_rank(comm_, &rank_);
  }
  ~MpiTest() override { MPI_Comm_free(&comm_); }

  // Its values tell which rank made it.
  static TensorDict Sample(int rank, int64_t width = 1) {
    return Dict({2}, {{"x", Iota({2, width}, DType::kInt32, 10 * rank)},
                      {{"next", "y"}, Iota({2}, DType::kBFloat16, rank + 1)},
                      {"from", Value(rank)}});
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
};

TEST_F(MpiTest, ADictArrivesNewOrInAnExistingOne) {
  const TensorDict mine = Sample(rank_);
  if (rank_ == 0) {
    for (const int to : {1, 2}) EXPECT_OK(Send(mine, to, 7, comm_));
    return;
  }
  if (rank_ == 2) {
    EXPECT_OK(ReceiveInto(mine, 0, 7, comm_));
  }
  EXPECT_TRUE(Must(
      Identical(rank_ == 1 ? Must(Receive(0, 7, comm_)) : mine, Sample(0))));
}

TEST_F(MpiTest, ARingOfBlockingSendsFinishesIfTheReceivesWereStarted) {
  const int left = (rank_ + 2) % 3;
  Request first = Must(Request::Receive(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_));
  Request second = Must(Request::Receive(left, 5, comm_));
  // Too large for MPI to buffer.
  for (const int64_t width : {500000, 1})
    EXPECT_OK(Send(Sample(rank_, width), (rank_ + 1) % 3, 5, comm_));
  EXPECT_THAT(IntsAt(second.Wait(), "x"),
              ElementsAre(10 * left, 10 * left + 1));
  EXPECT_TRUE(Must(Identical(Must(first.Wait()), Sample(left, 500000))));
  EXPECT_EQ(first.peer(), left);
  EXPECT_EQ(first.tag(), 5);
}

TEST_F(MpiTest, ADroppedReceiveTakesNoMessageAndAStartedSendHasItsOwnCopy) {
  EXPECT_FALSE(Must(Request::Receive(rank_, 0, comm_)).Test());
  const TensorDict sent = Sample(0);
  Request sending = Must(Request::Send(sent, rank_, 0, comm_));
  Must(Fill(sent, 9));
  EXPECT_THAT(IntsAt(Receive(rank_, 0, comm_), "x"), ElementsAre(0, 1));
  EXPECT_OK(sending.Wait());
}

TEST_F(MpiTest, TheNumberOfMessagesDoesNotGrowWithTheLeaves) {
  TensorDict dict;
  for (int i = 0; i < 1000; ++i)
    Must(dict.Set(std::to_string(i), Iota({1}, DType::kInt64, i)));
  sends = reductions = 0;
  EXPECT_OK(AllReduce(dict, Op::kSum, comm_));
  Request sending = Must(Request::Send(dict, (rank_ + 1) % 3, 0, comm_));
  EXPECT_THAT(IntsAt(Receive(MPI_ANY_SOURCE, 0, comm_), "999"),
              ElementsAre(2997));
  EXPECT_OK(sending.Wait());
  EXPECT_EQ(sends, 1);
  EXPECT_EQ(reductions, 2);
}

TEST_F(MpiTest, ABroadcastGivesEveryRankTheDictOfTheRoot) {
  const TensorDict stack = Must(LazyStack({Sample(1), Sample(1, 3)}));
  EXPECT_TRUE(Must(Identical(
      Must(Broadcast(rank_ == 1 ? stack : TensorDict(), 1, comm_)), stack)));
  const TensorDict mine = Sample(rank_);
  EXPECT_OK(BroadcastInto(mine, 2, comm_));
  EXPECT_TRUE(Must(Identical(mine, Sample(2))));
}

TEST_F(MpiTest, ReductionsCombineEachLeafInPlace) {
  const auto reduced = [&](Op op, const Key& key) {
    TensorDict dict = Sample(rank_);
    Must(dict.Set("flag", Mask({rank_ == 1, 1})));
    Must(AllReduce(dict, op, comm_));
    EXPECT_EQ(Must(dict.GetValue("from")), Value(rank_));
    return IntsAt(dict, key);
  };
  EXPECT_THAT(reduced(Op::kSum, "x"), ElementsAre(30, 33));
  EXPECT_THAT(reduced(Op::kProduct, {"next", "y"}), ElementsAre(6, 24));
  EXPECT_THAT(reduced(Op::kMin, "x"), ElementsAre(0, 1));
  EXPECT_THAT(reduced(Op::kMax, "x"), ElementsAre(20, 21));
  EXPECT_THAT(reduced(Op::kSum, "flag"), ElementsAre(1, 1));
  EXPECT_THAT(reduced(Op::kMin, "flag"), ElementsAre(0, 1));

  const TensorDict mine = Sample(rank_);
  EXPECT_OK(Reduce(mine, Op::kSum, 1, comm_));
  EXPECT_EQ(IntsAt(mine, "x")[0], rank_ == 1 ? 30 : 10 * rank_);
}

TEST_F(MpiTest, EveryDTypeCanBeSummed) {
  TensorDict dict;
  for (const DType dtype : AllDTypes())
    Must(dict.Set(DTypeName(dtype), Must(Tensor::Full(dtype, {2}, 1))));
  EXPECT_OK(AllReduce(dict, Op::kSum, comm_));
  for (const DType dtype : AllDTypes())
    EXPECT_EQ(IntsAt(dict, DTypeName(dtype))[1], dtype == DType::kBool ? 1 : 3)
        << DTypeName(dtype);
  EXPECT_ERROR(kInvalidArgument, "complex", AllReduce(dict, Op::kMax, comm_));
}

// Runs with the faulty operations in place of the library's.
class MpiReductionTest : public MpiTest {
 protected:
  MpiReductionTest() {
    MPI_Op_create(SignedMax, 1, &signed_max);
    MPI_Op_create(SaturatingSum, 1, &saturating_sum);
  }
  ~MpiReductionTest() override {
    MPI_Op_free(&signed_max);
    MPI_Op_free(&saturating_sum);
  }

  // Combines `values`, of which each rank has a third, as `dtype`. Checks that
  // Reduce() to each root gives the same bits as AllReduce().
  template <typename T>
  Tensor Reduced(Op op, DType dtype, const std::vector<T>& values) const {
    const Tensor rows = Must(Must(Tensor::FromValues<T>(values)).View({3, -1}));
    const auto mine = [&] {
      return Dict(
          {}, {{"x", Must(Must(Must(rows.Index({rank_})).To(dtype)).Clone())}});
    };
    const TensorDict everywhere = mine();
    EXPECT_OK(AllReduce(everywhere, op, comm_));
    for (const int root : {0, 1, 2}) {
      const TensorDict at_root = mine();
      EXPECT_OK(Reduce(at_root, op, root, comm_));
      EXPECT_TRUE(rank_ != root || Must(Identical(at_root, everywhere)));
    }
    return Must(everywhere.GetTensor("x"));
  }
};

TEST_F(MpiReductionTest, IntegersKeepTheirOrderAndWrapWithAFaultyLibrary) {
  for (const DType dtype : AllDTypes()) {
    if (!IsInteger(dtype)) continue;
    SCOPED_TRACE(DTypeName(dtype));
    const auto wrapped = [&](int64_t value) {
      return Ints(Must(Must(Tensor::FromValues<int64_t>({value})).To(dtype)));
    };
    const bool is_signed =
        Doubles(Must(Iota({1}, DType::kInt64, -1).To(dtype)))[0] < 0;
    const auto reduced = [&](Op op) {
      return Ints(Reduced<int64_t>(op, dtype, {100, -2, 120}));
    };
    EXPECT_EQ(reduced(Op::kMax), wrapped(is_signed ? 120 : -2));
    EXPECT_EQ(reduced(Op::kMin), wrapped(is_signed ? -2 : 100));
    EXPECT_EQ(reduced(Op::kSum), wrapped(218));
    EXPECT_EQ(reduced(Op::kProduct), wrapped(-24000));
  }
}

TEST_F(MpiReductionTest, ANanAtAnyRankIsTheMinimumAndTheMaximum) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : AllDTypes()) {
    if (!IsFloating(dtype)) continue;
    for (const Op op : {Op::kMin, Op::kMax}) {
      const auto nan = ::testing::IsNan();
      EXPECT_THAT(
          Doubles(Reduced<double>(
              op, dtype, {kNan, 1, 1, 2, 2, kNan, 2, 1, 3, 3, kNan, 3})),
          ElementsAre(nan, nan, nan, op == Op::kMin ? 1 : 3))
          << DTypeName(dtype);
    }
  }
}

TEST_F(MpiReductionTest, OfZerosWithDifferentSignsTheLowestRanksIsTheExtreme) {
  for (const Op op : {Op::kMin, Op::kMax}) {
    const std::vector<double> zeros = Doubles(Reduced<double>(
        op, DType::kFloat32, {-0.0, 0.0, 0.0, -0.0, 0.0, -0.0}));
    EXPECT_TRUE(std::signbit(zeros[0]));
    EXPECT_FALSE(std::signbit(zeros[1]));
  }
}

TEST_F(MpiReductionTest, FloatSumsAndProductsAreRoundedOnce) {
  // Whichever two ranks are combined first, float32 fails in one column.
  constexpr double kBig = 0x1p100;
  constexpr double kEven = 0x1p24;
  for (const DType dtype : {DType::kFloat32, DType::kComplex64}) {
    EXPECT_THAT(Doubles(Reduced<double>(
                    Op::kSum, dtype, {kEven, 1, 1, 1, kEven, 1, 1, 1, kEven})),
                ::testing::Each(kEven + 2));
    EXPECT_THAT(Doubles(Reduced<double>(Op::kProduct, dtype,
                                        {1 / kBig, kBig, kBig, kBig, 1 / kBig,
                                         kBig, kBig, kBig, 1 / kBig})),
                ::testing::Each(kBig));
  }
}

TEST_F(MpiTest, ReductionsPairLeavesByKeyAndCountAliasesOnce) {
  const Tensor a = Iota({2});
  const NestedTensor jagged =
      Must(NestedTensor::FromComponents({Iota({1}), Iota({3})}, 0));
  std::vector<std::pair<Key, Entry>> entries = {
      {"a", a},
      {"alias", a},
      {"b", Iota({2}, DType::kInt64, 10)},
      {"jagged", jagged}};
  std::rotate(entries.begin(), entries.begin() + rank_, entries.end());
  const TensorDict dict = Dict({2}, entries);
  EXPECT_OK(AllReduce(dict, Op::kSum, comm_));
  EXPECT_THAT(Ints(a), ElementsAre(0, 3));
  EXPECT_THAT(IntsAt(dict, "b"), ElementsAre(30, 33));
  EXPECT_THAT(Ints(jagged.values()), ElementsAre(0, 0, 3, 6));
}

TEST_F(MpiTest, RanksThatDisagreeAllGetAnErrorAndKeepTheirData) {
  const int64_t width = rank_ == 2 ? 2 : 1;
  const TensorDict odd = Sample(rank_, width);
  EXPECT_ERROR(kInvalidArgument, "disagree", AllReduce(odd, Op::kSum, comm_));
  EXPECT_ERROR(kInvalidArgument, "disagree", Reduce(odd, Op::kSum, 0, comm_));
  EXPECT_ERROR(kInvalidArgument, "disagree", BroadcastInto(odd, 0, comm_));
  EXPECT_TRUE(Must(Identical(odd, Sample(rank_, width))));

  const TensorDict even = Sample(rank_);
  EXPECT_ERROR(kInvalidArgument, "disagree",
               AllReduce(even, rank_ == 0 ? Op::kMin : Op::kMax, comm_));
  EXPECT_ERROR(kInvalidArgument, "disagree", Broadcast(even, rank_, comm_));
  EXPECT_ERROR(kInvalidArgument, "disagree",
               rank_ == 0 ? BroadcastInto(even, 0, comm_)
                          : AllReduce(even, Op::kSum, comm_));
  EXPECT_ERROR(kOutOfRange, "no rank 3", Broadcast(even, 3, comm_));
}

TEST_F(MpiTest, OneRanksFailureIsAnErrorAtAll) {
  const TensorDict dict =
      Dict({}, {{"x", rank_ == 1 ? Iota({2}).AsReadOnly() : Iota({2})}});
  for (const absl::Status& status :
       {AllReduce(dict, Op::kSum, comm_), BroadcastInto(dict, 0, comm_)}) {
    EXPECT_THAT(
        status.message(),
        ::testing::HasSubstr(rank_ == 1 ? "read-only" : "rank 1 could not"));
  }
}

TEST_F(MpiTest, AReceiverLearnsOfAMismatchOrAFailedSend) {
  Value deep;
  for (int level = 0; level < 200; ++level) deep = Value::List{deep};
  if (rank_ == 0) {
    EXPECT_OK(Send(Must(Sample(0).Exclude({"x"})), 1, 0, comm_));
    EXPECT_ERROR(kResourceExhausted, "levels",
                 Send(Dict({}, {{"deep", deep}}), 2, 0, comm_));
  } else if (rank_ == 1) {
    EXPECT_ERROR(kInvalidArgument, "int32[2, 1]",
                 ReceiveInto(Sample(1), 0, 0, comm_));
  } else {
    EXPECT_ERROR(kAborted, "rank 0 could not send", Receive(0, 0, comm_));
  }
  EXPECT_ERROR(kOutOfRange, "tag -5", Send(Sample(0), 0, -5, comm_));
}

TEST_F(MpiTest, ACommunicatorThatCannotBeUsedIsAnErrorAndNotTheEndOfTheJob) {
  MPI_Comm side = MPI_COMM_NULL;
  MPI_Comm_split(comm_, int{rank_ > 0}, 0, &side);
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Intercomm_create(side, 0, comm_, int{rank_ == 0}, 0, &between);
  const TensorDict dict = Sample(rank_);
  for (MPI_Comm comm : {MPI_Comm{MPI_COMM_NULL}, between}) {
    EXPECT_ERROR(kInvalidArgument, "communicator", Send(dict, 0, 0, comm));
    EXPECT_ERROR(kInvalidArgument, "communicator",
                 Receive(MPI_ANY_SOURCE, 0, comm));
    EXPECT_ERROR(kInvalidArgument, "communicator", Broadcast(dict, 0, comm));
    EXPECT_ERROR(kInvalidArgument, "communicator",
                 AllReduce(dict, Op::kSum, comm));
  }
  MPI_Comm_free(&between);
  MPI_Comm_free(&side);
}

TEST_F(MpiTest, MappedLeavesAreSentWrittenAndReducedInPlace) {
  const TensorDict dict = Must(Share(Sample(rank_)));
  ASSERT_OK(AllReduce(dict, Op::kSum, comm_));
  EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(30, 33));
  if (rank_ == 0) Must(Send(Must(Share(Sample(5))), 1, 0, comm_));
  if (rank_ == 1) {
    EXPECT_OK(ReceiveInto(dict, 0, 0, comm_));
    EXPECT_THAT(IntsAt(dict, "x"), ElementsAre(50, 51));
  }
  EXPECT_TRUE(Must(dict.GetTensor("x")).storage().is_shared());
}

TEST_F(MpiTest, MoreThanTwoGibibytesArriveWithBothEnds) {
  constexpr int64_t kSize = (int64_t{1} << 31) + 5;
  if (rank_ == 0) {
    const Tensor large = Must(Tensor::Zeros(DType::kUInt8, {kSize}));
    for (const int end : {0, -1}) Must(Must(large.Index({end})).Fill(2 + end));
    EXPECT_OK(Send(Dict({}, {{"large", large}}), 1, 0, comm_));
  } else if (rank_ == 1) {
    const Tensor large = Must(Must(Receive(0, 0, comm_)).GetTensor("large"));
    EXPECT_THAT(Ints(Must(large.Index({Slice(0, kEnd, kSize - 1)}))),
                ElementsAre(2, 1));
  }
}

}  // namespace

}  // namespace tdict::mpi

int main(int argc, char** argv) {
  if (!tdict::IsMpiRank()) {
    // No test can run outside MPI, so this is checked on the way in.
    if (!absl::IsFailedPrecondition(tdict::mpi::Send({}, 0, 0, MPI_COMM_WORLD)))
      return 1;
    tdict::ExecMpiJob(3, {argv, argv + argc});
  }
  // The ranks would all write these files.
  for (const char* name : {"XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE"})
    unsetenv(name);
  MPI_Init(&argc, &argv);
  ::testing::InitGoogleTest(&argc, argv);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return result;
}
