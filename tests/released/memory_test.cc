// Tensors, mappings and dicts, as a user of version 0.1.0 wrote them. This file
// is frozen: if it stops compiling or passing, mend the library.

#include <unistd.h>

#include <array>
#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "gtest/gtest.h"
#include "tdict/memmap/handler.h"
#include "tdict/memmap/map_options.h"
#include "tdict/memmap/memmap_tensor.h"
#include "tdict/tensor/dlpack.h"
#include "tdict/tensor/dtype.h"
#include "tdict/tensor/index.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/scalar.h"
#include "tdict/tensor/shape.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/storage.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensor/threads.h"
#include "tdict/tensor/typed_storage.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/non_tensor.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/schema.h"
#include "tdict/tensordict/share.h"
#include "tdict/tensordict/tensordict.h"
#include "tdict/tensordict/value.h"
#include "tdict/tests/released/support.h"

namespace tdict::released {
namespace {

TEST(ReleasedTensor, EnumeratorsKeepTheirNumbers) {
  using enum DType;
  EXPECT_EQ(Codes(kBool, kUInt8, kUInt16, kUInt32, kUInt64, kInt8, kInt16,
                  kInt32, kInt64, kFloat8E4M3FN, kFloat8E5M2, kFloat16,
                  kBFloat16, kFloat32, kFloat64, kComplex32, kComplex64,
                  kComplex128, kQInt8, kQUInt8, kQInt32, kQUInt4x2, kQUInt2x4),
            Ints(Counting({23})));
  EXPECT_EQ(Codes(Access::kReadOnly, Access::kReadWrite, Access::kCopyOnWrite),
            Numbers({0, 1, 2}));
  EXPECT_EQ(Codes(Comparison::kEqual, Comparison::kNotEqual, Comparison::kLess,
                  Comparison::kLessEqual, Comparison::kGreater,
                  Comparison::kGreaterEqual),
            Numbers({0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(Codes(Logic::kAnd, Logic::kOr, Logic::kXor), Numbers({0, 1, 2}));
  EXPECT_EQ(Codes(Reduction::kAll, Reduction::kAny, Reduction::kSum,
                  Reduction::kMean, Reduction::kMin, Reduction::kMax),
            Numbers({0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(Codes(Loading::kMap, Loading::kRead), Numbers({0, 1}));
  EXPECT_EQ(Codes(IfExists::kFail, IfExists::kReplace), Numbers({0, 1}));
  EXPECT_EQ(Codes(AccessPattern::kNormal, AccessPattern::kRandom,
                  AccessPattern::kSequential, AccessPattern::kWillNeed),
            Numbers({0, 1, 2, 3}));
  EXPECT_EQ(Codes(EntryKind::kTensor, EntryKind::kNested, EntryKind::kDict,
                  EntryKind::kNonTensor, EntryKind::kOpaque),
            Numbers({0, 1, 2, 3, 4}));
}

TEST(ReleasedTensor, LimitsAreNeverLowered) {
  EXPECT_GE(kMaxRank, 64);
  EXPECT_GE(kMaxDepth, 128);
  EXPECT_GE(kMaxEntries, int64_t{1} << 24);
  EXPECT_GE(kMaxNonTensorElements, int64_t{1} << 26);
  EXPECT_GE(kMaxMetadataBytes, int64_t{256} << 20);
}

TEST(ReleasedTensor, DTypesKeepTheirNamesAndSizes) {
  static_assert(DTypeOf<uint16_t>() == DType::kUInt16);
  static_assert(DTypeOf<const std::complex<float>>() == DType::kComplex64);
  static_assert(Carrier(DType::kQInt32) == DType::kInt32);
  static_assert(IsFloating(DType::kBFloat16) && !IsFloating(DType::kInt8));
  static_assert(IsComplex(DType::kComplex32) && IsInteger(DType::kQUInt8));
  static_assert(ElementSize(DType::kComplex128) == 16);
  static_assert(ElementAlignment(DType::kComplex128) == 8);
  std::string listing;
  for (const DType dtype : AllDTypes().first(23)) {
    absl::StrAppend(&listing, dtype, ":", ElementSize(dtype), " ");
    EXPECT_EQ(Must(ParseDType(DTypeName(dtype))), dtype);
  }
  EXPECT_EQ(listing,
            "bool:1 uint8:1 uint16:2 uint32:4 uint64:8 int8:1 int16:2 int32:4 "
            "int64:8 float8_e4m3fn:1 float8_e5m2:1 float16:2 bfloat16:2 "
            "float32:4 float64:8 complex32:4 complex64:8 complex128:16 qint8:1 "
            "quint8:1 qint32:4 quint4x2:1 quint2x4:1 ");
  EXPECT_EQ(Must(ParseDType("torch.int16")), DType::kInt16);
  EXPECT_EQ(Must(LegacyStorageName(DType::kFloat32)), "FloatStorage");
  EXPECT_EQ(Must(ParseLegacyStorageName("LongStorage")), DType::kInt64);
  EXPECT_EQ(ShapeToString({4, 3}), "[4, 3]");
  EXPECT_EQ(Must(CountElements({4, 3})), 12);
  EXPECT_EQ(Must(CountBytes(DType::kInt16, {4, 3})), 24);
}

absl::StatusOr<int64_t> FillAndCount(const Shape& shape) {
  TDICT_ASSIGN_OR_RETURN(const Tensor tensor,
                         Tensor::Empty(DType::kUInt8, shape));
  TDICT_RETURN_IF_ERROR(tensor.Fill(1));
  return tensor.numel();
}

TEST(ReleasedTensor, MacrosPassOnValuesAndErrors) {
  EXPECT_EQ(Must(FillAndCount({2, 3})), 6);
  EXPECT_TRUE(absl::IsInvalidArgument(FillAndCount({-2}).status()));
}

TEST(ReleasedTensor, TheNumberOfThreadsCanBeSet) {
  const int before = MaxThreads();
  SetMaxThreads(3);
  EXPECT_EQ(MaxThreads(), 3);
  SetMaxThreads(before);
}

TEST(ReleasedTensor, AScalarHoldsAnyNumber) {
  const Scalar half = 0.5;
  EXPECT_EQ(half.dtype(), DType::kFloat64);
  EXPECT_EQ(half.As<float>(), 0.5F);
  EXPECT_EQ(half.ToString(), "0.5");
  EXPECT_EQ(absl::StrCat(half), "0.5");
  int16_t element = 0;
  Scalar(7).Store(DType::kInt16, &element);
  EXPECT_TRUE(Scalar(DType::kInt16, &element) == 7.0F);
  EXPECT_TRUE(Scalar(std::complex<float>(1, 2)) == std::complex<double>(1, 2));
  EXPECT_FALSE(Scalar(300).CheckFits(DType::kUInt8).ok());
}

TEST(ReleasedTensor, AStorageOwnsOrBorrowsBytes) {
  Storage storage = Must(Storage::Zeros(4));
  Must(storage.Fill(std::byte{7}));
  Must(storage.Resize(6));
  Must(storage.MutableBytes())[5] = std::byte{9};
  const Storage copy = Must(Storage::Empty(6));
  Must(copy.CopyFrom(Must(storage.Clone())));
  EXPECT_EQ(Ints(Tensor::FromStorage(copy, DType::kUInt8, {6})),
            Numbers({7, 7, 7, 7, 0, 9}));
  EXPECT_EQ(Must(Storage::CopyOf(copy.bytes())).size(), 6);
  EXPECT_FALSE(copy.Is(storage) || copy.is_shared() || copy.ToString().empty());
  EXPECT_EQ(Storage().size(), 0);

  std::array<std::byte, 2> bytes{};
  bool deleted = false;
  WeakStorage weak;
  {
    const Storage wrapped =
        Storage::Wrap({bytes.data(), bytes.size()}, [&] { deleted = true; });
    weak = WeakStorage(wrapped);
    EXPECT_EQ(weak.Lock()->data(), bytes.data());
  }
  EXPECT_TRUE(deleted && weak.expired());
  EXPECT_EQ(Storage::WrapReadOnly(bytes).access(), Access::kReadOnly);
}

TEST(ReleasedTensor, ATypedStorageReadsElements) {
  TypedStorage typed = Must(TypedStorage::FromValues(DType::kInt16, {1, 2, 3}));
  Must(typed.Resize(4));
  Must(typed.Set(0, 5));
  Must(typed.Set(Slice(2, 4), 6));
  EXPECT_EQ(Ints(typed.AsTensor()), Numbers({5, 2, 6, 6}));
  const TypedStorage floats = Must(TypedStorage::Zeros(DType::kFloat32, 4));
  Must(floats.Fill(1));
  Must(floats.CopyFrom(Must(typed.Clone())));
  EXPECT_TRUE(Must(floats.Get(-1)) == 6);
  EXPECT_EQ(Must(floats.To(DType::kInt8)).dtype(), DType::kInt8);
  EXPECT_EQ(Must(TypedStorage::Wrap(floats.untyped(), DType::kUInt8)).size(),
            16);
  const TypedStorage swapped = Must(TypedStorage::FromBuffer(
      DType::kUInt16, {std::byte{1}, std::byte{2}}, std::endian::big));
  EXPECT_TRUE(Must(swapped.Get(0)) == 258);
  EXPECT_FALSE(swapped.ToString().empty());
}

TEST(ReleasedTensor, ATensorDescribesItselfAndGivesItsElements) {
  const Tensor x = Must(Tensor::FromValues<float>({1, 2, 3, 4, 5, 6}, {2, -1}));
  EXPECT_EQ(x.dtype(), DType::kFloat32);
  EXPECT_EQ(x.shape(), Shape({2, 3}));
  EXPECT_EQ(x.strides(), Shape({3, 1}));
  EXPECT_EQ(Numbers({x.rank(), x.numel(), x.nbytes(), x.byte_offset()}),
            Numbers({2, 6, 24, 0}));
  EXPECT_TRUE(x.is_contiguous());
  EXPECT_EQ(x.access(), Access::kReadWrite);
  EXPECT_EQ(Must(x.MutableData()), x.data());
  Must(x.AsSpan<float>())[0] = 9;
  const Accessor<const float, 2> at = Must(x.AsAccessor<const float, 2>());
  EXPECT_EQ(at.size(1), 3);
  EXPECT_EQ(at(0, 0), 9);
  EXPECT_TRUE(Must(x.Item({1, 2})) == 6);
  EXPECT_TRUE(Must(Must(Tensor::Full(DType::kInt8, {}, 3)).Item()) == 3);
  EXPECT_EQ(absl::StrCat(x), x.ToString(100));
  EXPECT_EQ(Tensor().shape(), Shape({0}));
  EXPECT_EQ(Ints(Tensor::Zeros(DType::kBool, {2})), Numbers({0, 0}));
  EXPECT_EQ(Ints(Tensor::FromStorage(x.storage(), DType::kFloat32, {2}, 4)),
            Numbers({2, 3}));
  EXPECT_EQ(
      Ints(Tensor::FromStorage(x.storage(), DType::kFloat32, {2}, 4, {3})),
      Numbers({2, 5}));
}

TEST(ReleasedTensor, ViewsAndCopiesSelectElements) {
  const Tensor x = Counting({2, 3});
  EXPECT_EQ(Ints(x.Index({1})), Numbers({3, 4, 5}));
  EXPECT_EQ(Ints(x.Index({0, Slice(kEnd, kBegin, -1)})), Numbers({2, 1, 0}));
  EXPECT_EQ(Must(x.Index({kNewAxis, kEllipsis, Slice(1, 3)})).shape(),
            Shape({1, 2, 2}));
  const Slice slice = std::get<Slice>(IndexItem(Slice{1, 5}).variant());
  EXPECT_EQ(Numbers({slice.start, slice.stop, slice.step}), Numbers({1, 5, 1}));
  EXPECT_EQ(Ints(x.Permute({1, 0})), Numbers({0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(Must(Must(x.Transpose(0, 1)).Contiguous()).is_contiguous());
  EXPECT_EQ(Must(Must(x.Unsqueeze(0)).Squeeze()).shape(), x.shape());
  EXPECT_EQ(Must(x.Squeeze(0)).shape(), x.shape());
  EXPECT_EQ(Must(x.Expand({2, -1, 3})).shape(), Shape({2, 2, 3}));
  EXPECT_EQ(Must(x.View({-1})).shape(), Shape({6}));
  EXPECT_EQ(Must(x.Reshape({3, 2})).shape(), Shape({3, 2}));
  EXPECT_EQ(Must(x.ViewAs(DType::kUInt64)).data(), x.data());
  EXPECT_FALSE(x.AsReadOnly().Fill(0).ok());
  EXPECT_EQ(Ints(Must(x.Unbind())[1]), Numbers({3, 4, 5}));
  EXPECT_EQ(Ints(Must(x.Split(2, 1))[1]), Numbers({2, 5}));
  EXPECT_EQ(Ints(Must(x.SplitWithSizes({1, 2}, 1))[0]), Numbers({0, 3}));
  EXPECT_EQ(Ints(Must(x.Chunk(2))[0]), Numbers({0, 1, 2}));
  EXPECT_NE(Must(x.Clone()).data(), x.data());
  EXPECT_EQ(Must(x.To(DType::kFloat16)).dtype(), DType::kFloat16);
  EXPECT_EQ(Ints(x.Gather({0})), Numbers({0, 1, 2}));
  EXPECT_EQ(Ints(x.Gather({2, 0}, 1)), Numbers({2, 0, 5, 3}));
  EXPECT_EQ(Must(x.Gather({})).shape(), Shape({0, 3}));
  const Tensor out = Counting({1, 3});
  Must(x.GatherInto({1}, out));
  EXPECT_EQ(Ints(out), Numbers({3, 4, 5}));
  const Tensor mask = Must(Tensor::FromValues<bool>({true, false}));
  EXPECT_EQ(Ints(x.MaskedSelect(mask)), Numbers({0, 1, 2}));
  Must(x.MaskedSelectInto(mask, out));
  EXPECT_EQ(Ints(out), Numbers({0, 1, 2}));
}

TEST(ReleasedTensor, WritesReachTheElements) {
  const Tensor x = Counting({4});
  Must(x.WriteCast(Must(Tensor::Full(DType::kFloat32, {}, 9))));
  EXPECT_EQ(Ints(x), Numbers({9, 9, 9, 9}));
  Must(x.Write(Counting({4}, 10)));
  Must(x.WriteAt({1}, Counting({}, 5)));
  Must(x.Scatter({3, 0}, Counting({2})));
  EXPECT_EQ(Ints(x), Numbers({1, 5, 12, 0}));
  Must(PutAlong(x, Counting({1}, 2), Counting({1}, 7), 0));
  Must(MaskedFill(x, Must(Compare(x, Comparison::kLess, 2)), -1));
  EXPECT_EQ(Ints(x), Numbers({-1, 5, 7, -1}));
}

TEST(ReleasedTensor, OperationsJoinCompareAndReduce) {
  const Tensor a = Counting({2});
  const Tensor b = Counting({2}, 5);
  EXPECT_EQ(Ints(Cat({a, b})), Numbers({0, 1, 5, 6}));
  EXPECT_EQ(Ints(Cat({a, b}, 0)), Numbers({0, 1, 5, 6}));
  EXPECT_EQ(Ints(Stack({a, b}, 1)), Numbers({0, 5, 1, 6}));
  EXPECT_EQ(Ints(TakeAlong(b, Counting({1}, 1), 0)), Numbers({6}));
  EXPECT_EQ(Ints(Compare(a, Comparison::kLess, b)), Numbers({1, 1}));
  EXPECT_EQ(Ints(Logical(a, Logic::kXor, b)), Numbers({1, 0}));
  EXPECT_EQ(Ints(Where(Must(LogicalNot(a)), a, b)), Numbers({0, 6}));
  EXPECT_TRUE(Identical(a, Counting({2})));
  const Tensor x = Counting({2, 3});
  EXPECT_EQ(Ints(Reduce(x, Reduction::kSum)), Numbers({15}));
  const Tensor named = Must(Reduce(
      x, Reduction::kMax, {.dims = std::vector<int>{1}, .keep_dims = true}));
  EXPECT_EQ(named.shape(), Shape({2, 1}));
  EXPECT_TRUE(Identical(
      named, Must(Reduce(x, Reduction::kMax, {std::vector<int>{1}, true}))));
}

TEST(ReleasedTensor, DLPackSharesTheElements) {
  const Tensor x = Counting({3});
  DLManagedTensorVersioned* const current = ToDLPack(x);
  EXPECT_EQ(Must(FromDLPack(current)).data(), x.data());
  DLManagedTensor* const legacy = Must(ToLegacyDLPack(x));
  EXPECT_EQ(Must(FromDLPack(legacy)).data(), x.data());
}

TEST(ReleasedTensor, ANestedTensorHoldsComponentsOfUnequalSizes) {
  const NestedTensor jagged =
      Must(NestedTensor::FromComponents({Counting({1}), Counting({2}, 1)}, 0));
  EXPECT_EQ(Numbers({jagged.size(), jagged.component_rank(), jagged.numel()}),
            Numbers({2, 1, 3}));
  EXPECT_EQ(jagged.dtype(), DType::kInt64);
  EXPECT_EQ(jagged.ragged_axis(), 0);
  EXPECT_TRUE(jagged.is_packed() && !jagged.lengths().has_value());
  EXPECT_EQ(jagged.ToString(), "jagged int64[2, *]");
  EXPECT_EQ(Ints(jagged.offsets()), Numbers({0, 1, 3}));
  const Tensor shapes = Must(jagged.Shapes());
  EXPECT_EQ(Must(NestedTensor::CountValues(shapes)), 3);
  EXPECT_EQ(Ints(jagged.Component(1)), Numbers({1, 2}));
  EXPECT_EQ(Ints(Must(jagged.Unbind())[0]), Numbers({0}));
  EXPECT_EQ(Ints(Must(Must(jagged.Index({1, 2})).Packed()).values()),
            Numbers({1, 2}));
  EXPECT_EQ(Ints(Must(jagged.Gather({1, 0})).values()), Numbers({1, 2, 0}));
  EXPECT_EQ(Must(jagged.To(DType::kInt8)).dtype(), DType::kInt8);
  EXPECT_EQ(Ints(jagged.ToPadded(-1)), Numbers({0, -1, 1, 2}));
  EXPECT_EQ(Must(Cat({jagged, jagged})).size(), 4);
  EXPECT_EQ(Ints(Must(NestedTensor::FromPadded(Must(jagged.ToPadded()), shapes))
                     .values()),
            Numbers({0, 1, 2}));
  EXPECT_EQ(Must(NestedTensor::Strided(jagged.values(), shapes)).ragged_axis(),
            std::nullopt);
  EXPECT_EQ(
      Ints(Must(NestedTensor::Jagged(Counting({3}, 7), jagged.offsets(), 0))
               .Component(1)),
      Numbers({8, 9}));
  const NestedTensor copy = Must(jagged.Clone());
  Must(copy.Fill(4));
  EXPECT_EQ(Ints(copy.values()), Numbers({4, 4, 4}));
  Must(copy.Write(Must(jagged.WithValues(Counting({3}, 5))).AsReadOnly()));
  EXPECT_EQ(Ints(copy.values()), Numbers({5, 6, 7}));
}

TEST(ReleasedMemmap, OptionsKeepTheirFieldsInOrder) {
  for (const MapOptions& options :
       {MapOptions{Access::kCopyOnWrite, Loading::kRead},
        MapOptions{.access = Access::kCopyOnWrite,
                   .loading = Loading::kRead}}) {
    EXPECT_EQ(Codes(options.access, options.loading), Numbers({2, 1}));
  }
  for (const MemmapOptions& options :
       {MemmapOptions{"x", IfExists::kReplace, true, false},
        MemmapOptions{.path = "x",
                      .if_exists = IfExists::kReplace,
                      .sparse = true,
                      .copy_existing = false}}) {
    EXPECT_EQ(options.path, "x");
    EXPECT_EQ(Codes(options.if_exists, options.sparse, options.copy_existing),
              Numbers({1, 1, 0}));
  }
}

TEST(ReleasedMemmap, ATensorInAFileIsMappedAgain) {
  const std::filesystem::path path = Scratch() / "x.memmap";
  const Tensor written = Must(MemmapFrom(Counting({3}), {.path = path}));
  Must(Flush(written));
  EXPECT_EQ(Must(PathOf(written.storage())), path);
  const Tensor mapped = Must(MapTensor(path, DType::kInt64, {3}));
  Must(Advise(mapped, AccessPattern::kRandom));
  EXPECT_EQ(mapped.access(), Access::kReadOnly);
  Must(Must(MapTensor(path, DType::kInt64, {1}, {Access::kReadWrite})).Fill(7));
  EXPECT_EQ(Ints(mapped), Numbers({7, 1, 2}));
  EXPECT_EQ(Must(MapStorage(path.c_str(), {.loading = Loading::kRead})).size(),
            24);
  EXPECT_TRUE(
      absl::IsDataLoss(MapTensor(path, DType::kInt64, {4}, {}).status()));
  EXPECT_TRUE(
      absl::IsAlreadyExists(MemmapZeros(DType::kInt8, {1}, {path}).status()));
}

TEST(ReleasedMemmap, FactoriesFillSharedMemory) {
  const Tensor model = Must(MemmapEmpty(DType::kInt32, {2}));
  EXPECT_TRUE(model.storage().is_shared());
  EXPECT_EQ(Ints(MemmapZeros(DType::kInt32, {2})), Numbers({0, 0}));
  EXPECT_EQ(Ints(MemmapOnes(DType::kInt32, {2}, {})), Numbers({1, 1}));
  EXPECT_EQ(Ints(MemmapFull(DType::kInt32, {2}, 5)), Numbers({5, 5}));
  EXPECT_EQ(Must(MemmapEmptyLike(model)).shape(), Shape({2}));
  EXPECT_EQ(Ints(MemmapZerosLike(model)), Numbers({0, 0}));
  EXPECT_EQ(Ints(MemmapOnesLike(model)), Numbers({1, 1}));
  EXPECT_EQ(Ints(MemmapFullLike(model, 5, {.sparse = true})), Numbers({5, 5}));
  const NestedTensor nested =
      Must(MemmapNested(DType::kInt32, Counting({2, 1}, 1), 4));
  EXPECT_EQ(Ints(Must(MemmapFrom(nested)).values()), Numbers({4, 4, 4}));
  EXPECT_TRUE(Must(Share(Must(Storage::Zeros(8)))).is_shared());
}

TEST(ReleasedMemmap, BytesTravelByHandlerOrThroughAPipe) {
  const Handler handler = Must(Handler::Create(8));
  const Handler adopted = Must(Handler::Adopt(dup(handler.fd())));
  EXPECT_EQ(adopted.size(), 8);
  EXPECT_EQ(adopted.is_sealed(), handler.is_sealed());
  Must(Must(MapTensor(handler, DType::kInt64, {1}, {Access::kReadWrite}))
           .Fill(6));
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  Must(WriteStorage(Must(MapStorage(adopted)), ends[1]));
  const Storage received = Must(MemmapStorage(8));
  Must(ReadStorage(ends[0], received));
  for (const int end : ends) close(end);
  EXPECT_EQ(Ints(MapTensor(Must(HandlerOf(received)), DType::kInt64, {1})),
            Numbers({6}));
}

TEST(ReleasedDict, AKeyIsAPathOfNames) {
  const Key key = {"next", "obs"};
  EXPECT_EQ(key, Key("next").Child("obs"));
  EXPECT_EQ(key, Key(key.names()));
  EXPECT_EQ(Key(std::string("a.b")), Key(std::string_view("a.b")));
  EXPECT_TRUE(key.size() == 2 && Key().empty());
  EXPECT_EQ(key.ToString(), R"(("next", "obs"))");
  EXPECT_EQ(absl::StrCat(key), key.ToString());
  EXPECT_TRUE(absl::flat_hash_set<Key>({key}).contains(key));
}

TEST(ReleasedDict, ValuesFollowTheBatch) {
  const Value config =
      Value::Object{{"name", "lift"},
                    {"sizes", Value::List{1, 2.5, true}},
                    {"seed", Value::BigInteger{"1" + std::string(20, '0')}},
                    {"none", Value()}};
  EXPECT_EQ(*config.Find("name")->As<std::string>(), "lift");
  const Value::List& sizes = *config.Find("sizes")->As<Value::List>();
  EXPECT_TRUE(*sizes[0].As<int64_t>() == 1 && *sizes[1].As<double>() == 2.5 &&
              *sizes[2].As<bool>());
  EXPECT_EQ(config.Find("seed")->As<Value::BigInteger>()->digits.size(), 21U);
  EXPECT_TRUE(config.Find("none")->is_null());
  EXPECT_EQ(absl::StrCat(config), config.ToString(80));

  const NonTensor labels = Must(NonTensor::PerElement({"a", "b"}));
  EXPECT_EQ(labels.shape(), Shape({2}));
  EXPECT_EQ(labels.at(1), "b");
  EXPECT_TRUE(labels.AsReadOnly().is_read_only() && !labels.is_uniform());
  EXPECT_EQ(Must(NonTensor::FromLists(labels.ToValue(), 1)).at(0), "a");
  const TensorDict dict = Must(TensorDict::Create(
      {2}, {{"config", config},
            {"labels", labels},
            {"task", NonTensor("reach")},
            {"blob", Opaque{"pickle", std::nullopt}},
            {"link", Opaque{.description = "link", .bytes = std::nullopt}}}));
  EXPECT_EQ(Must(Must(dict.Index({1})).GetValue("labels")), "b");
  EXPECT_EQ(Must(dict.GetValue("config")), config);
  EXPECT_EQ(Must(dict.Get("blob")).As<Opaque>()->description, "pickle");
  EXPECT_TRUE(Must(dict.Get("task")).As<NonTensor>()->is_uniform());
}

TEST(ReleasedDict, EntriesAreListedAndRead) {
  const TensorDict dict = Steps();
  EXPECT_EQ(dict.batch_size(), Shape({4}));
  EXPECT_EQ(dict.rank(), 1);
  EXPECT_EQ(Must(dict.Keys()), std::vector<Key>({"t", "next"}));
  const std::vector<Key> leaves = {"t", {"next", "obs"}};
  EXPECT_EQ(Must(dict.Keys({true, true, false})), leaves);
  EXPECT_EQ(Must(dict.Keys(
                {.nested = true, .leaves_only = true, .tensors_only = true})),
            leaves);
  EXPECT_TRUE(dict.Contains({"next", "obs"}));
  for (const EntryInfo& info :
       {Must(dict.Describe("t")), Must(dict.Get({"t"})).Describe(),
        EntryInfo{EntryKind::kTensor, DType::kInt64, {4}}}) {
    EXPECT_TRUE(info.kind == EntryKind::kTensor && info.dtype == DType::kInt64);
    EXPECT_EQ(info.shape, Shape({4}));
  }
  EXPECT_EQ(Must(dict.Get("next")).kind(), EntryKind::kDict);
  EXPECT_TRUE(Must(dict.GetDict({})).Is(dict));
  EXPECT_EQ(Ints(*Must(dict.GetAt({"next", "obs"}, {1, 0})).As<Tensor>()),
            Numbers({12}));
  EXPECT_EQ(Ints(*Must(dict.GatherAt("t", {3, 1})).As<Tensor>()),
            Numbers({3, 1}));
  EXPECT_TRUE(absl::IsNotFound(dict.GetNested("absent").status()));
  EXPECT_EQ(absl::StrCat(dict), dict.ToString());
}

TEST(ReleasedDict, TheStructureChangesUnlessItIsLocked) {
  TensorDict dict;
  Must(dict.Set("x", Counting({4})));
  Must(dict.SetBatchSize({4}));
  Must(dict.SetNames({"time"}));
  EXPECT_EQ(dict.names(), DimNames({"time"}));
  Must(dict.Update(Steps()));
  Must(dict.Rename("x", {"next", "x"}));
  Must(dict.Set("empty", Must(TensorDict::Create({4}))));
  Must(dict.Delete("empty"));
  dict.Lock();
  EXPECT_TRUE(dict.is_locked());
  EXPECT_FALSE(dict.Delete("t").ok());
  dict.Unlock();
  EXPECT_TRUE(IsSteps(dict.Exclude({{"next", "x"}})));
  EXPECT_TRUE(IsSteps(dict.Select({"t", {"next", "obs"}})));
  EXPECT_EQ(Must(Must(dict.Select({"t"})).Keys()).size(), 1U);
  EXPECT_FALSE(Must(dict.ShallowCopy()).Is(dict));
  EXPECT_TRUE(Must(dict.FlattenKeys()).Contains("next.obs"));
  EXPECT_TRUE(IsSteps(Must(Steps().FlattenKeys("/")).UnflattenKeys("/")));
}

TEST(ReleasedDict, ViewsAndCopiesSelectRows) {
  const TensorDict dict = Steps();
  EXPECT_EQ(Ints(dict.Index({Slice(1, 3)}), "t"), Numbers({1, 2}));
  const TensorDict grid = Must(dict.View({2, 2}));
  EXPECT_EQ(Ints(grid.Permute({1, 0}), "t"), Numbers({0, 2, 1, 3}));
  EXPECT_EQ(Ints(grid.Transpose(0, 1), "t"), Numbers({0, 2, 1, 3}));
  EXPECT_TRUE(IsSteps(grid.Reshape({-1})));
  EXPECT_TRUE(IsSteps(Must(dict.Unsqueeze(0)).Squeeze()));
  EXPECT_EQ(Must(dict.Expand({3, 4})).batch_size(), Shape({3, 4}));
  EXPECT_TRUE(IsSteps(Stack(Must(dict.Unbind()))));
  EXPECT_TRUE(IsSteps(Cat(Must(dict.Split(3)))));
  EXPECT_TRUE(IsSteps(Cat(Must(dict.SplitWithSizes({1, 3})), 0)));
  EXPECT_TRUE(IsSteps(Must(dict.Chunk(1))[0].Clone()));
  EXPECT_EQ(Must(Stack({dict, dict}, 1)).batch_size(), Shape({4, 2}));
  EXPECT_EQ(Must(Cat({dict, dict})).batch_size(), Shape({8}));
  EXPECT_EQ(Ints(dict.Gather({0}), "t"), Numbers({0}));
  EXPECT_EQ(Must(dict.Gather({})).batch_size(), Shape({0}));
  TensorDict out = Must(dict.Gather({0, 0}, 0));
  Must(dict.GatherInto({3, -2}, out));
  EXPECT_EQ(Ints(out, "t"), Numbers({3, 2}));
  const Tensor mask =
      Must(Tensor::FromValues<bool>({true, false, true, false}));
  Must(dict.MaskedSelectInto(mask, out));
  EXPECT_EQ(Ints(out, "t"), Numbers({0, 2}));
  EXPECT_EQ(Ints(dict.MaskedSelect(mask), "t"), Numbers({0, 2}));
}

TEST(ReleasedDict, WritesReachTheLeaves) {
  const TensorDict dict = Must(ZerosLike(Steps()));
  Must(dict.Write(Steps()));
  Must(dict.WriteAt({0}, Must(Steps().Index({3}))));
  Must(dict.Scatter({3, 2}, Must(Steps().Gather({0, 1}))));
  EXPECT_EQ(Ints(dict, "t"), Numbers({3, 1, 1, 0}));
  Must(dict.Write("t", Counting({4}, 5)));
  Must(dict.WriteAt("t", {1}, Counting({})));
  EXPECT_EQ(Ints(dict, "t"), Numbers({5, 0, 7, 8}));
  Must(Fill(dict, 1));
  Must(Fill(dict, {"next", "obs"}, 0));
  Must(MaskedFill(dict, Must(LogicalNot(Counting({4}))), 9));
  Must(dict.Flush());
  EXPECT_EQ(Ints(dict, "t"), Numbers({9, 1, 1, 1}));
  EXPECT_EQ(Ints(dict, {"next", "obs"}), Numbers({9, 9, 0, 0, 0, 0, 0, 0}));
}

TEST(ReleasedDict, OperationsCoverEveryLeaf) {
  const TensorDict dict = Steps();
  const auto last = [](const Key&, const Tensor& leaf) {
    return leaf.Gather({-1});
  };
  EXPECT_EQ(Ints(Apply(dict, last, {true, Shape{1}}), "t"), Numbers({3}));
  EXPECT_EQ(
      Ints(Apply(dict, last, {.threaded = false, .batch_size = Shape{1}}), "t"),
      Numbers({3}));
  EXPECT_EQ(Must(Must(Cast(dict, DType::kUInt8)).Describe("t")).dtype,
            DType::kUInt8);
  EXPECT_EQ(Must(Must(EmptyStructure(dict)).Keys()),
            std::vector<Key>({"next"}));
  const TensorDict zeros = Must(Zeros(
      {4}, {{"t", DType::kInt64}, {{"next", "obs"}, DType::kInt64, {2}}}));
  EXPECT_EQ(Ints(Where(Must(LogicalNot(Counting({4}, -2))), dict, zeros), "t"),
            Numbers({0, 0, 2, 0}));
  EXPECT_TRUE(Must(All(Must(Compare(dict, Comparison::kGreaterEqual, zeros)))));
  EXPECT_FALSE(Must(Any(Must(Compare(dict, Comparison::kLess, 0)))));
  EXPECT_EQ(Ints(Logical(dict, Logic::kAnd, Must(LogicalNot(zeros))), "t"),
            Numbers({0, 1, 1, 1}));
  EXPECT_EQ(
      Ints(Reduce(dict, Reduction::kSum, {.dims = {{0}}}), {"next", "obs"}),
      Numbers({52, 56}));
  const Schema schema = {{.key = "x", .dtype = DType::kBool, .shape = {2}}};
  EXPECT_EQ(Ints(Zeros({}, schema), "x"), Numbers({0, 0}));
  const TensorDict shared = Must(Share(dict));
  EXPECT_TRUE(IsShared(shared) && !IsShared(dict) && IsSteps(shared));
}

TEST(ReleasedDict, LazyJoinsShowTheirMembers) {
  const TensorDict dict = Steps();
  const TensorDict stack = Must(LazyStack({dict, dict}, 1));
  EXPECT_EQ(StackDim(stack), 1);
  EXPECT_EQ(StackDim(Must(stack.Materialize())), std::nullopt);
  EXPECT_TRUE(Must(Must(LazyStack({dict})).Index({0})).Is(dict));
  const TensorDict both = Must(LazyConcat({dict, dict}));
  EXPECT_EQ(ConcatStarts(both), Numbers({0, 4}));
  EXPECT_EQ(Ints(both.Gather({5, 3}), "t"), Numbers({1, 3}));
  const MemberOpener open = [](int64_t) { return Steps(); };
  EXPECT_EQ(Must(LazyConcat(3, open)).batch_size(), Shape({12}));
  EXPECT_EQ(ConcatStarts(Must(LazyConcat(2, open, {8, {4, 4}, {"a", "b"}}))),
            Numbers({0, 4}));
  EXPECT_EQ(
      ConcatStarts(Must(LazyConcat(
          2, open, {.max_open = 8, .lengths = {4, 4}, .labels = {"a", "b"}}))),
      Numbers({0, 4}));
}

}  // namespace
}  // namespace tdict::released
