// Tests dtypes, and the scalars and shapes that go with them.

#include "tdict/tensor/dtype.h"

#include <complex>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/tensor/scalar.h"
#include "tdict/tensor/shape.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using enum DType;

TEST(DType, HasTheNameAndSizeThatPyTorchGivesIt) {
  struct Known {
    DType dtype;
    std::string_view name;
    int64_t size;
  };
  const std::vector<Known> known = {{kBool, "bool", 1},
                                    {kUInt8, "uint8", 1},
                                    {kUInt16, "uint16", 2},
                                    {kUInt32, "uint32", 4},
                                    {kUInt64, "uint64", 8},
                                    {kInt8, "int8", 1},
                                    {kInt16, "int16", 2},
                                    {kInt32, "int32", 4},
                                    {kInt64, "int64", 8},
                                    {kFloat8E4M3FN, "float8_e4m3fn", 1},
                                    {kFloat8E5M2, "float8_e5m2", 1},
                                    {kFloat16, "float16", 2},
                                    {kBFloat16, "bfloat16", 2},
                                    {kFloat32, "float32", 4},
                                    {kFloat64, "float64", 8},
                                    {kComplex32, "complex32", 4},
                                    {kComplex64, "complex64", 8},
                                    {kComplex128, "complex128", 16},
                                    {kQInt8, "qint8", 1},
                                    {kQUInt8, "quint8", 1},
                                    {kQInt32, "qint32", 4},
                                    {kQUInt4x2, "quint4x2", 1},
                                    {kQUInt2x4, "quint2x4", 1}};
  EXPECT_EQ(AllDTypes().size(), known.size());
  for (const auto& [dtype, name, size] : known) {
    EXPECT_EQ(DTypeName(dtype), name);
    EXPECT_EQ(ElementSize(dtype), size) << name;
    EXPECT_EQ(Must(ParseDType(name)), dtype);
    EXPECT_EQ(Must(ParseDType("torch." + std::string(name))), dtype);
  }
}

TEST(DType, AnUnknownNameIsQuotedWithoutItsControlCodes) {
  EXPECT_ERROR(kInvalidArgument, "float33", ParseDType("float33"));
  EXPECT_ERROR(kInvalidArgument, "unknown dtype", ParseLegacyStorageName(""));
  EXPECT_EQ(ParseDType("\x1b[2J").status().message().find('\x1b'),
            std::string_view::npos);
}

TEST(DType, SeventeenMapToAndFromLegacyStorageNames) {
  int named = 0;
  for (const DType dtype : AllDTypes()) {
    if (const auto name = LegacyStorageName(dtype); name.ok()) {
      ++named;
      EXPECT_EQ(Must(ParseLegacyStorageName(*name)), dtype);
    }
  }
  EXPECT_EQ(named, 17);
  EXPECT_EQ(Must(LegacyStorageName(kFloat32)), "FloatStorage");
  EXPECT_EQ(Must(ParseLegacyStorageName("torch.CharStorage")), kInt8);
  EXPECT_ERROR(kNotFound, "uint16", LegacyStorageName(kUInt16));
}

static_assert(DTypeOf<const uint16_t>() == kUInt16 &&
              DTypeOf<int64_t>() == kInt64);
static_assert(Carrier(kQInt8) == kInt8 && Carrier(kQUInt2x4) == kUInt8 &&
              Carrier(kQInt32) == kInt32);

TEST(Scalar, ComparesExactValuesAcrossDTypes) {
  EXPECT_TRUE(Scalar(1) == Scalar(1.0));
  EXPECT_TRUE(Scalar(true) == Scalar(std::complex<float>(1, 0)));
  EXPECT_FALSE(Scalar(1) == Scalar(std::complex<float>(1, 1)));
  EXPECT_FALSE(Scalar(-1) == Scalar(~uint64_t{0}));
  EXPECT_FALSE(Scalar((int64_t{1} << 53) + 1) == Scalar(0x1p53));
}

TEST(Scalar, FitsADTypeThatLosesOnlyRounding) {
  EXPECT_OK(Scalar(255).CheckFits(kUInt8));
  EXPECT_OK(Scalar(-1.7).CheckFits(kInt8));
  EXPECT_OK(Scalar(65504).CheckFits(kFloat16));
  EXPECT_OK(
      Scalar(std::numeric_limits<double>::infinity()).CheckFits(kFloat16));
  EXPECT_ERROR(kOutOfRange, "uint8 cannot hold 256",
               Scalar(256).CheckFits(kUInt8));
  EXPECT_ERROR(kOutOfRange, "-1", Scalar(-1).CheckFits(kUInt64));
  EXPECT_ERROR(
      kOutOfRange, "nan",
      Scalar(std::numeric_limits<float>::quiet_NaN()).CheckFits(kInt32));
  EXPECT_ERROR(kOutOfRange, "float16", Scalar(1e10).CheckFits(kFloat16));
  EXPECT_ERROR(kOutOfRange, "1+2j",
               Scalar(std::complex<double>(1, 2)).CheckFits(kFloat64));
  EXPECT_ERROR(kOutOfRange, "complex32",
               Scalar(std::complex<double>(0, 1e10)).CheckFits(kComplex32));
  EXPECT_ERROR(
      kOutOfRange, "inf",
      Scalar(std::numeric_limits<double>::infinity()).CheckFits(kFloat8E4M3FN));
}

TEST(Scalar, PrintsTheShortestTextThatReadsBack) {
  EXPECT_EQ(Scalar(0.1F).ToString(), "0.1");
  EXPECT_EQ(Scalar(0.1 + 0.2).ToString(), "0.30000000000000004");
  EXPECT_EQ(Scalar(~uint64_t{0}).ToString(), "18446744073709551615");
  EXPECT_EQ(Scalar(false).ToString(), "false");
  EXPECT_EQ(Scalar(std::complex<float>(1.5, -2)).ToString(), "1.5-2j");
}

TEST(Shape, CountsPastThirtyTwoBits) {
  EXPECT_EQ(Must(CountElements({})), 1);
  EXPECT_EQ(Must(CountElements({4, 0, 3})), 0);
  EXPECT_EQ(Must(CountBytes(kFloat32, {1 << 20, 1 << 20})), int64_t{1} << 42);
}

TEST(Shape, RefusesNegativeSizesOverflowAndTooManyDimensions) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_ERROR(kInvalidArgument, "[2, -3] has a negative size",
               CountElements({2, -3}));
  EXPECT_ERROR(kInvalidArgument, "too many elements",
               CountElements({kHuge, kHuge}));
  EXPECT_ERROR(kInvalidArgument, "too many elements",
               CountElements({0, kHuge, kHuge}));
  EXPECT_ERROR(kInvalidArgument, "too many elements",
               CountBytes(kComplex128, {int64_t{1} << 60}));
  EXPECT_ERROR(kInvalidArgument, "65 dimensions", CountElements(Shape(65, 1)));
}

}  // namespace

}  // namespace tdict
