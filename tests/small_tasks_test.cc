// The short ways to do what a newcomer tries first.

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/io/io.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

template <typename T>
std::string Printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

TEST(FromVector, CopiesAVectorUnlessItIsMovedIn) {
  std::vector<float> values = {1, 2, 3, 4};
  const void* memory = values.data();
  const Tensor copy = Must(Tensor::FromVector(values, {2, -1}));
  EXPECT_NE(copy.data(), memory);
  EXPECT_EQ(copy.shape(), Shape({2, 2}));
  EXPECT_ERROR(kInvalidArgument, "[3]", Tensor::FromVector(values, {3}));

  const Tensor moved = Must(Tensor::FromVector(std::move(values)));
  EXPECT_EQ(moved.data(), memory);
  EXPECT_EQ(Ints(moved), Numbers({1, 2, 3, 4}));
}

TEST(FromVector, TakesBoolsAndNothing) {
  const Tensor flags = Must(Tensor::FromVector<bool>({true, false, true}));
  EXPECT_EQ(flags.dtype(), DType::kBool);
  EXPECT_EQ(Ints(flags), Numbers({1, 0, 1}));
  EXPECT_EQ(Must(Tensor::FromVector(std::vector<double>())).shape(),
            Shape({0}));
}

TEST(HalfFloats, HaveTheBitsOfTheirFormats) {
  const Tensor half =
      Must(Tensor::FromVector<Float16>({1.0F, -2.0F, 65504.0F, 1e6F}));
  EXPECT_EQ(half.dtype(), DType::kFloat16);
  EXPECT_EQ(Ints(Must(half.ViewAs(DType::kUInt16))),
            Numbers({0x3c00, 0xc000, 0x7bff, 0x7c00}));

  const Tensor brain = Must(Tensor::Zeros(DType::kBFloat16, {2}));
  const absl::Span<BFloat16> elements = Must(brain.AsSpan<BFloat16>());
  elements[0] = 257.0F;  // Halfway between 256 and 258.
  elements[1] = elements[0] / 512;
  EXPECT_EQ(Ints(Must(brain.ViewAs(DType::kUInt16))),
            Numbers({0x4380, 0x3f00}));
  EXPECT_EQ(Scalar(elements[1]), Scalar(0.5));
  EXPECT_EQ(Must(brain.ToVector<Float16>())[0], 256.0F);
}

TEST(Size, CountsFromEitherEndAndIsMinusOnePastThem) {
  const Tensor tensor = Iota({4, 3});
  EXPECT_EQ(Numbers({tensor.size(0), tensor.size(-1), tensor.size(2),
                     tensor.size(-3)}),
            Numbers({4, 3, -1, -1}));
  const TensorDict dict = Dict({4}, {{"x", tensor}});
  EXPECT_EQ(Numbers({dict.size(-1), dict.size(1)}), Numbers({4, -1}));
}

TEST(GatherByTensor, TakesIntegersOfAnyDTypeAndStride) {
  const Tensor tensor = Iota({5}, DType::kInt64, 10);
  EXPECT_EQ(Ints(Must(tensor.Gather(Must(
                Iota({5}, DType::kUInt8).Index({Slice(kEnd, kBegin, -2)}))))),
            Numbers({14, 12, 10}));
  EXPECT_EQ(Must(tensor.Gather({})).numel(), 0);
  EXPECT_ERROR(kInvalidArgument, "float32[1]",
               tensor.Gather(Iota({1}, DType::kFloat32)));
  EXPECT_ERROR(kInvalidArgument, "[1, 1]", tensor.Gather(Iota({1, 1})));
  EXPECT_ERROR(kInvalidArgument, "MaskedSelect",
               tensor.Gather(Mask({1, 0, 0, 0, 1})));
  EXPECT_ERROR(kOutOfRange, "18446744073709551615",
               tensor.Gather(Iota({1}, DType::kUInt64, -1)));
}

TEST(WriteNumber, ReachesOnePartOfATensorIfItFits) {
  const Tensor tensor = Iota({2, 2}, DType::kUInt8);
  ASSERT_OK(tensor.WriteAt({1}, 9));
  EXPECT_ERROR(kOutOfRange, "300", tensor.WriteAt({0, 0}, 300));
  EXPECT_EQ(Ints(tensor), Numbers({0, 1, 9, 9}));
}

TEST(SetText, TakesEveryKindOfString) {
  TensorDict dict = Dict({2});
  ASSERT_OK(dict.Set("a", "reach"));
  ASSERT_OK(dict.Set("b", std::string("x\0y", 3)));
  ASSERT_OK(dict.Set("c", std::string_view("push")));
  EXPECT_EQ(Must(dict.GetValue("a")), Value("reach"));
  EXPECT_EQ(Must(dict.GetValue("b")), Value(std::string("x\0y", 3)));
  EXPECT_EQ(Must(dict.GetValue("c")), Value("push"));
}

TEST(GetSpan, CopiesAStridedLeafOnlyToReadIt) {
  const TensorDict dict =
      Dict({2}, {{"x", Must(Iota({2, 2}).Transpose(0, 1))}});
  const auto span = Must(dict.GetSpan<const int64_t>("x"));
  EXPECT_EQ(absl::Span<const int64_t>(span), Numbers({0, 2, 1, 3}));
  EXPECT_ERROR(kFailedPrecondition, "contiguous", dict.GetSpan<int64_t>("x"));
}

TEST(Printing, StreamsShowWhatToStringGives) {
  const Tensor tensor = Iota({2});
  const TensorDict dict = Dict({2}, {{"x", tensor}});
  EXPECT_EQ(Printed(DType::kBFloat16), "bfloat16");
  EXPECT_EQ(Printed(Key{"a", "\n"}), R"(("a", "\x0a"))");
  EXPECT_EQ(Printed(Scalar(1.5)), "1.5");
  EXPECT_EQ(Printed(Entry(Value("reach"))), "\"reach\"");
  EXPECT_EQ(Printed(Entry(Opaque{"pickle"})), "opaque (pickle)");
  EXPECT_EQ(Printed(Entry(tensor)), Printed(tensor));
  EXPECT_EQ(Printed(tensor), tensor.ToString());
  EXPECT_EQ(Printed(dict), "TensorDict[2]\n  x: int64[2]");
}

TEST(OpenDict, OpensAnyFormatThatHoldsADict) {
  const TempDir temp;
  ASSERT_OK(Save(Dict({3}, {{"x", Iota({3})}}), temp / "a.tdz"));
  EXPECT_EQ(IntsAt(OpenDict(temp / "a.tdz"), "x"), Range(0, 3));
  ASSERT_OK(Save(Iota({3}), temp / "a.npy"));
  EXPECT_ERROR(kInvalidArgument, "bare tensor", OpenDict(temp / "a.npy"));
}

TEST(Loop, ReportsEachEntryOrListingThatCannotBeRead) {
  const TempDir temp;
  ASSERT_OK(
      Save(Dict({3}, {{"x", Iota({3})}, {"y", Iota({3})}}), temp / "a.h5"));
  const TensorDict file = Must(OpenDict(temp / "a.h5"));
  std::vector<bool> read;
  for (const auto& [key, entry] : file) {
    read.push_back(entry.ok());
    CloseH5(file).IgnoreError();
  }
  EXPECT_EQ(read, std::vector({true, false}));

  std::vector<Key> keys;
  for (const auto& [key, entry] : file) {
    EXPECT_ERROR(kFailedPrecondition, "closed", entry);
    keys.push_back(key);
  }
  EXPECT_FALSE(keys.empty());
}

}  // namespace

}  // namespace tdict

// A program written before tdict printed its own types may do so itself.
std::ostream& operator<<(std::ostream& out, const tdict::Value& /*value*/) {
  return out << "mine";
}

TEST(Printing, OperatorOfTheProgramIsPreferred) {
  std::ostringstream out;
  out << tdict::Value(1);
  EXPECT_EQ(out.str(), "mine");
}
