// Tests storages, untyped and typed.

#include "tdict/tensor/storage.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensor/typed_storage.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using enum DType;
using Values = std::vector<int64_t>;

Storage Of(std::string_view text) {
  return Must(Storage::CopyOf(
      {reinterpret_cast<const std::byte*>(text.data()), text.size()}));
}

std::string Text(const Storage& storage) {
  return {reinterpret_cast<const char*>(storage.data()),
          static_cast<size_t>(storage.size())};
}

TEST(Storage, ZerosAreAlignedAndZeroEvenAfterADirtyBlockIsFreed) {
  for (const int64_t size : {0, 1, 1000, 1 << 20, (2 << 20) + 1}) {
    ASSERT_OK(Must(Storage::Empty(size)).Fill(std::byte{7}));
    const Storage zeros = Must(Storage::Zeros(size));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(zeros.data()) % 64, 0U);
    EXPECT_TRUE(Text(zeros) == std::string(size, '\0')) << size;
    EXPECT_FALSE(zeros.is_shared());
  }
}

TEST(Storage, LargeBlocksThatAreAliveTogetherNeverShareBytes) {
  for (int round = 0; round < 2; ++round) {
    std::set<const std::byte*> addresses;
    std::vector<Storage> blocks;
    for (int i = 0; i < 40; ++i) {
      blocks.push_back(Must(Storage::Empty(int64_t{1 + i % 5} << 20)));
      addresses.insert(blocks.back().data());
      Must(blocks.back().MutableBytes()).back() = std::byte{1};
    }
    EXPECT_EQ(addresses.size(), 40U);
  }
}

TEST(Storage, AnImpossibleSizeIsAnError) {
  EXPECT_ERROR(kInvalidArgument, "-1 bytes", Storage::Empty(-1));
  EXPECT_ERROR(kResourceExhausted, "cannot allocate",
               Storage::Zeros(int64_t{1} << 60));
  EXPECT_ERROR(kResourceExhausted, "cannot allocate",
               Storage::Empty(std::numeric_limits<int64_t>::max()));
}

TEST(Storage, HandlesAliasAndClonesDoNot) {
  const Storage storage = Of("abc");
  const Storage clone = Must(storage.Clone());
  ASSERT_OK(Storage(storage).CopyFrom(Of("xyz")));
  EXPECT_EQ(Text(storage), "xyz");
  EXPECT_EQ(Text(clone), "abc");
  EXPECT_TRUE(storage.Is(Storage(storage)));
  EXPECT_FALSE(storage.Is(clone));
  EXPECT_ERROR(kInvalidArgument, "2 bytes into a storage of 3",
               storage.CopyFrom(Of("no")));
}

TEST(Storage, WrappedMemoryIsUsedInPlaceAndReleasedWithItsLastView) {
  std::array<std::byte, 4> bytes{};
  int released = 0;
  Tensor view = Must(Tensor::FromStorage(
      Storage::Wrap(absl::MakeSpan(bytes), [&] { ++released; }), kUInt8, {2},
      1));
  ASSERT_OK(view.Fill(9));
  EXPECT_EQ(bytes, (std::array{std::byte{0}, std::byte{9}, std::byte{9},
                               std::byte{0}}));
  EXPECT_EQ(released, 0);
  view = Tensor();
  EXPECT_EQ(released, 1);
}

TEST(Storage, ReadOnlyBytesRefuseEveryWrite) {
  const Storage owner = Of("abc");
  const Storage storage = Storage::WrapReadOnly(owner.bytes());
  EXPECT_ERROR(kFailedPrecondition, "read-only", storage.MutableBytes());
  EXPECT_ERROR(kFailedPrecondition, "read-only", storage.Fill(std::byte{0}));
  EXPECT_ERROR(kFailedPrecondition, "read-only", storage.CopyFrom(Of("xyz")));
  EXPECT_ERROR(kFailedPrecondition, "read-only",
               Must(TypedStorage::Wrap(storage, kUInt8)).Set(0, 1));
  EXPECT_EQ(Text(owner), "abc");
}

TEST(Storage, ResizeKeepsTheLeadingBytesAndZeroesNewOnes) {
  Storage storage = Of("abc");
  ASSERT_OK(storage.Resize(2));
  ASSERT_OK(storage.Resize(4));
  EXPECT_EQ(Text(storage), std::string("ab\0\0", 4));
  ASSERT_OK(storage.Resize(3 << 20));
  ASSERT_OK(storage.Resize(1));
  EXPECT_ERROR(kInvalidArgument, "-1", storage.Resize(-1));
  EXPECT_EQ(Text(storage), "a");
}

TEST(Storage, ResizeIsRefusedWhileViewedOrBorrowed) {
  Storage storage = Of("abcd");
  Tensor view = Must(Tensor::FromStorage(storage, kUInt8, {4}));
  EXPECT_ERROR(kFailedPrecondition, "a tensor or another handle",
               storage.Resize(1));
  EXPECT_EQ(Ints(view), (Values{'a', 'b', 'c', 'd'}));
  EXPECT_ERROR(kFailedPrecondition, "borrowed",
               Storage::Wrap(Must(storage.MutableBytes())).Resize(8));
  view = Tensor();
  EXPECT_OK(storage.Resize(1));
}

TEST(Storage, AWeakReferenceFollowsAResizeAndExpiresWithTheLastUser) {
  Storage storage = Of("abc");
  const WeakStorage weak(storage);
  ASSERT_OK(storage.Resize(2));
  EXPECT_FALSE(weak.expired());
  EXPECT_EQ(Text(weak.Lock().value_or(Storage())), "ab");
  storage = Storage();
  EXPECT_TRUE(weak.expired());
  EXPECT_FALSE(weak.Lock().has_value());
}

TEST(Storage, PrintingStaysShort) {
  EXPECT_EQ(Of("AB").ToString(), "Storage(2 bytes: 41 42)");
  EXPECT_LT(Must(Storage::Zeros(100000)).ToString().size(), 80U);
  EXPECT_LT(Must(TypedStorage::Zeros(kFloat32, 100000)).ToString().size(), 80U);
}

TEST(TypedStorage, WrappingSharesTheBytesAndRoundsTheLengthDown) {
  const Storage bytes = Of("abcde");
  const TypedStorage typed = Must(TypedStorage::Wrap(bytes, kInt16));
  EXPECT_EQ(typed.size(), 2);
  ASSERT_OK(typed.Fill(0x4142));
  EXPECT_EQ(Text(bytes), "BABAe");
  EXPECT_ERROR(kInvalidArgument, "not aligned",
               TypedStorage::Wrap(
                   Storage::WrapReadOnly(bytes.bytes().subspan(1)), kInt16));
}

TEST(TypedStorage, ElementsAndSlicesCountFromEitherEnd) {
  const TypedStorage typed =
      Must(TypedStorage::FromValues(kInt32, {1, 2, 3, 4}));
  ASSERT_OK(typed.Set(-1, 9));
  ASSERT_OK(typed.Set(Slice(0, -1, 2), 7));
  EXPECT_EQ(Must(typed.Get(-3)).As<int>(), 2);
  EXPECT_ERROR(kOutOfRange, "index 4", typed.Get(4));
  EXPECT_ERROR(kOutOfRange, "index -5", typed.Set(-5, 0));
  EXPECT_EQ(Ints(typed.AsTensor()), (Values{7, 2, 7, 9}));
  EXPECT_ERROR(kOutOfRange, "300", TypedStorage::FromValues(kUInt8, {1, 300}));
}

TEST(TypedStorage, AnEmptyOneAcceptsASliceButHasNoElement) {
  const TypedStorage empty = Must(TypedStorage::Wrap(Storage(), kFloat32));
  EXPECT_OK(empty.Set(Slice(0, 5), 1));
  EXPECT_ERROR(kOutOfRange, "index 0", empty.Get(0));
}

TEST(TypedStorage, CopyConvertsValuesInsteadOfReinterpretingBits) {
  const TypedStorage integers = Must(TypedStorage::Zeros(kInt32, 2));
  ASSERT_OK(
      integers.CopyFrom(Must(TypedStorage::FromValues(kFloat32, {1.0, -2.5}))));
  EXPECT_ERROR(kInvalidArgument, "1 elements",
               integers.CopyFrom(Must(TypedStorage::Zeros(kInt32, 1))));
  EXPECT_EQ(Ints(integers.AsTensor()), (Values{1, -2}));
}

TEST(TypedStorage, ACastToAnyDTypeCopies) {
  const TypedStorage typed = Must(TypedStorage::FromValues(kUInt8, {0, 1, 12}));
  for (const DType dtype : AllDTypes()) {
    const TypedStorage cast = Must(typed.To(dtype));
    EXPECT_EQ(cast.dtype(), dtype);
    EXPECT_NE(cast.untyped().data(), typed.untyped().data());
    EXPECT_EQ(Ints(cast.AsTensor()), (Values{0, 1, dtype == kBool ? 1 : 12}));
  }
}

TEST(TypedStorage, QuantizedElementsActAsTheirCarriers) {
  EXPECT_EQ(Text(Must(TypedStorage::FromValues(kQInt8, {-1, 65})).untyped()),
            "\xff"
            "A");
  EXPECT_ERROR(kOutOfRange, "-1", TypedStorage::FromValues(kQUInt4x2, {-1}));
}

TEST(TypedStorage, FromBufferCopiesInEitherByteOrder) {
  const Storage bytes = Of({"\x3f\x80\0\0\xc0\0\0\0", 8});
  const auto first = [&](DType dtype, std::endian order) {
    const TypedStorage typed =
        Must(TypedStorage::FromBuffer(dtype, bytes.bytes(), order));
    EXPECT_NE(typed.untyped().data(), bytes.data());
    return Must(typed.Get(0)).ToString();
  };
  EXPECT_EQ(first(kUInt16, std::endian::little), std::to_string(0x803f));
  EXPECT_EQ(first(kUInt16, std::endian::big), std::to_string(0x3f80));
  EXPECT_EQ(first(kInt64, std::endian::big),
            std::to_string(0x3f800000c0000000));
  EXPECT_EQ(first(kComplex64, std::endian::big), "1-2j");
  EXPECT_ERROR(
      kInvalidArgument, "whole number",
      TypedStorage::FromBuffer(kComplex128, bytes.bytes(), std::endian::big));
}

TEST(TypedStorage, ResizeCountsElements) {
  TypedStorage typed = Must(TypedStorage::FromValues(kInt64, {5}));
  ASSERT_OK(typed.Resize(3));
  const Tensor view = typed.AsTensor();
  EXPECT_EQ(Ints(view), (Values{5, 0, 0}));
  EXPECT_ERROR(kFailedPrecondition, "resize", typed.Resize(1));
}

}  // namespace

}  // namespace tdict
