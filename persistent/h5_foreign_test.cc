// Files that the HDF5 library wrote directly, with layouts and types that tdict
// does not write.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hdf5.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/leaves/dataset.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

namespace h5 = internal::h5;

using h5::Id;
using List = Value::List;
using Numbers = std::vector<int64_t>;

class H5Foreign : public ::testing::Test {
 protected:
  void SetUp() override { Start(); }

  void Start(hid_t creation = H5P_DEFAULT, hid_t access = H5P_DEFAULT) {
    file_ = Id();
    file_ = Id(H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, creation, access));
  }

  // Writes nothing if `data` is null.
  void Add(const char* name, hid_t type, const Shape& shape, const void* data,
           hid_t creation = H5P_DEFAULT) const {
    const Id links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links.get(), 1);
    const Id dataset(H5Dcreate2(file_.get(), name, type,
                                Must(h5::MakeSpace(shape)).get(), links.get(),
                                creation, H5P_DEFAULT));
    ASSERT_TRUE(dataset.valid());
    if (data == nullptr) return;
    ASSERT_GE(
        H5Dwrite(dataset.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data), 0);
  }

  void AddIota(const char* name, const Shape& shape,
               hid_t creation = H5P_DEFAULT) const {
    Add(name, H5T_STD_I32LE, shape, Iota(shape, DType::kInt32).data(),
        creation);
  }

  static Id Chunked(const Shape& chunk) {
    Id creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation.get(), static_cast<int>(chunk.size()),
                 h5::ToSizes(chunk).data());
    return creation;
  }

  TensorDict Open(const H5OpenOptions& options = {}) {
    file_ = Id();
    return Must(OpenH5(path_, options));
  }

  TempDir directory_;
  std::filesystem::path path_ = directory_ / "foreign.bin";
  Id file_;
};

TEST_F(H5Foreign, BatchSizeIsTheLongestThatAllTensorsShare) {
  AddIota("a", {4, 3, 2});
  AddIota("g/b", {4, 3, 5});
  AddIota("g/c", {4, 3, 5, 6});
  Add("g/legend", H5T_C_S1, {2}, "ab");
  H5Gclose(
      H5Gcreate2(file_.get(), "hollow", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  const TensorDict dict = Open();
  EXPECT_EQ(dict.batch_size(), Shape({4, 3}));
  EXPECT_EQ(Must(dict.GetDict("g")).batch_size(), Shape({4, 3, 5}));
  EXPECT_EQ(Must(dict.GetDict("hollow")).batch_size(), Shape({4, 3}));
}

TEST_F(H5Foreign, StringForEachRowShortensTheInferredBatchSize) {
  AddIota("x", {2, 3});
  Add("notes", H5T_C_S1, {2}, "ab");
  EXPECT_EQ(Must(Must(Open().Index({1})).GetValue("notes")), Value("b"));
}

TEST_F(H5Foreign, FileOfOnlyStringsOpens) {
  Add("notes", H5T_C_S1, {2}, "ab");
  EXPECT_EQ(Must(Open().GetValue("notes")), Value(List{"a", "b"}));
}

TEST_F(H5Foreign, FieldsArraysStringsAndSequencesIndexWithTheBatch) {
  struct Record {
    std::array<int16_t, 3> triple;
    std::array<char, 4> label;
    hvl_t sequence;
  };
  std::array<uint8_t, 3> bytes = {7, 8, 9};
  const std::array<Record, 2> records = {
      {{{0x100, 0x200, 0x300}, {'a', ' ', ' ', ' '}, {1, bytes.data()}},
       {{0x400, 0x500, 0x600}, {'f', 'u', 'l', 'l'}, {2, &bytes[1]}}}};
  const hsize_t three = 3;
  const Id label(H5Tcopy(H5T_FORTRAN_S1));
  H5Tset_size(label.get(), 4);
  const Id type(H5Tcreate(H5T_COMPOUND, sizeof(Record)));
  H5Tinsert(type.get(), "triple", offsetof(Record, triple),
            Id(H5Tarray_create2(H5T_STD_I16BE, 1, &three)).get());
  H5Tinsert(type.get(), "label", offsetof(Record, label), label.get());
  H5Tinsert(type.get(), "sequence", offsetof(Record, sequence),
            Id(H5Tvlen_create(H5T_STD_U8LE)).get());
  Add("table", type.get(), {2}, records.data());

  TensorDict table = Open({.access = Access::kReadWrite, .subtree = "table"});
  const TensorDict swapped = Must(table.Gather({1, 0}));
  EXPECT_EQ(IntsAt(swapped, "triple"), Numbers({4, 5, 6, 1, 2, 3}));
  EXPECT_EQ(Must(swapped.GetValue("label")), Value(List{"full", "a"}));
  EXPECT_EQ(Ints(Must(swapped.GetNested("sequence")).values()),
            Numbers({8, 9, 7}));
  EXPECT_EQ(Ints(*Must(table.GatherAt("triple", {2, 0}, 1)).As<Tensor>()),
            Numbers({3, 1, 6, 4}));

  ASSERT_OK(
      table.WriteAt("triple", {Slice(), 1}, Iota({2}, DType::kInt16, 20)));
  ASSERT_OK(table.WriteAt("sequence", {0}, Iota({1}, DType::kUInt8, 30)));
  EXPECT_ERROR(kFailedPrecondition, "compound",
               table.WriteAt("label", {0}, Value("longer")));
  EXPECT_ERROR(kFailedPrecondition, "compound", table.Delete("label"));
  EXPECT_EQ(IntsAt(table, "triple"), Numbers({1, 20, 3, 4, 21, 6}));
  EXPECT_EQ(Ints(Must(table.GetNested("sequence")).values()),
            Numbers({30, 8, 9}));
  EXPECT_EQ(Must(table.GetValue("label")), Value(List{"a", "full"}));
}

TEST_F(H5Foreign, DataThatWasNeverWrittenIsItsFillValueOrZero) {
  const int32_t five = 5;
  const Id filled = Chunked({2});
  H5Pset_fill_value(filled.get(), H5T_NATIVE_INT32, &five);
  const Id unfilled = Chunked({2});
  H5Pset_fill_time(unfilled.get(), H5D_FILL_TIME_NEVER);
  Add("filled", H5T_STD_I32LE, {4}, nullptr, filled.get());
  Add("unfilled", H5T_STD_I32LE, {4}, nullptr, unfilled.get());
  Add("contiguous", H5T_STD_I32LE, {4}, nullptr);
  const TensorDict dict = Open();
  EXPECT_EQ(IntsAt(dict, "filled"), Numbers(4, 5));
  EXPECT_EQ(IntsAt(dict, "unfilled"), Numbers(4, 0));
  EXPECT_EQ(IntsAt(dict, "contiguous"), Numbers(4, 0));
}

TEST_F(H5Foreign, OtherFilesAreReadOnlyOnRequestAndNeverWritten) {
  const std::filesystem::path other = directory_ / "other.h5";
  ASSERT_OK(SaveH5(Dict({3}, {{"x", Iota({3}, DType::kInt32, 7)}}), other));
  const Id raw(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_external(raw.get(), (directory_ / "raw.bin").c_str(), 0, 12);
  AddIota("raw", {3}, raw.get());
  const Id virtual_layout(H5Pcreate(H5P_DATASET_CREATE));
  const Id space = Must(h5::MakeSpace({3}));
  H5Pset_virtual(virtual_layout.get(), space.get(), other.c_str(), "x",
                 space.get());
  Add("virtual", H5T_STD_I32LE, {3}, nullptr, virtual_layout.get());
  H5Lcreate_external("other.h5", "x", file_.get(), "external", H5P_DEFAULT,
                     H5P_DEFAULT);
  H5Lcreate_soft("/external", file_.get(), "indirect", H5P_DEFAULT,
                 H5P_DEFAULT);
  H5Lcreate_soft("/", file_.get(), "loop", H5P_DEFAULT, H5P_DEFAULT);
  H5Lcreate_soft("/nowhere", file_.get(), "dangling", H5P_DEFAULT, H5P_DEFAULT);
  AddIota("own", {3});

  const TensorDict following =
      Open({.access = Access::kReadWrite, .follow_external = true});
  EXPECT_EQ(KeysOf(Open(), {.tensors_only = true}), "own");
  EXPECT_EQ(KeysOf(following, {.tensors_only = true}),
            "external indirect own raw virtual");
  for (const char* name : {"external", "indirect", "virtual", "raw"}) {
    EXPECT_EQ(IntsAt(following, name),
              name[0] == 'r' ? Range(0, 3) : Range(7, 10));
    EXPECT_ERROR(kFailedPrecondition, "other files",
                 following.Write(name, Iota({3}, DType::kInt32)));
  }
  EXPECT_OK(following.Write("own", Iota({3}, DType::kInt32)));
  EXPECT_OK(CloseH5(following));
}

TEST_F(H5Foreign, MissingFilterIsNamedAndDescribingNeedsNone) {
  const H5Z_class2_t filter{H5Z_CLASS_T_VERS,
                            400,
                            1,
                            1,
                            "homemade",
                            nullptr,
                            nullptr,
                            [](unsigned, size_t, const unsigned*, size_t size,
                               size_t*, void**) { return size; }};
  ASSERT_GE(H5Zregister(&filter), 0);
  const Id creation = Chunked({2});
  H5Pset_filter(creation.get(), filter.id, H5Z_FLAG_MANDATORY, 0, nullptr);
  AddIota("x", {4}, creation.get());
  file_ = Id();
  ASSERT_GE(H5Zunregister(filter.id), 0);
  const TensorDict dict = Open();
  EXPECT_EQ(Must(dict.Describe("x")).shape, Shape({4}));
  EXPECT_ERROR(kUnimplemented, "\"homemade\" (number 400)", dict.Get("x"));
}

TEST_F(H5Foreign, DamagedChunkIsDataLossForItsOwnRowsOnly) {
  const Id creation = Chunked({1, 4});
  H5Pset_deflate(creation.get(), 1);
  AddIota("x", {3, 4}, creation.get());
  const std::array<hsize_t, 2> corner = {1, 0};
  ASSERT_GE(H5Dwrite_chunk(Id(H5Dopen2(file_.get(), "x", H5P_DEFAULT)).get(),
                           H5P_DEFAULT, 0, corner.data(), 7, "garbage"),
            0);
  const TensorDict dict = Open();
  EXPECT_EQ(IntsAt(dict.Gather({2, 0}), "x"),
            Numbers({8, 9, 10, 11, 0, 1, 2, 3}));
  EXPECT_ERROR(kDataLoss, "\"x\"", dict.Gather({0, 1}));
  EXPECT_EQ(Must(VerifyH5(path_)).differing, std::vector<Key>({"x"}));
}

TEST_F(H5Foreign, NewestFormatStaysOpenableAfterItsWriterDies) {
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_libver_bounds(access.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
  Start(H5P_DEFAULT, access.get());
  AddIota("x", {2});
  file_ = Id();
  EXPECT_EQ(
      RunInChild([&] {
        TensorDict log = Open({.access = Access::kReadWrite});
        Must(AppendH5(log, Dict({1}, {{"x", Iota({1}, DType::kInt32, 2)}})));
        Must(log.Flush());
        std::_Exit(0);
      }),
      0);
  EXPECT_TRUE(Id(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)).valid());
  EXPECT_EQ(IntsAt(Open(), "x"), Range(0, 3));
}

TEST_F(H5Foreign, HostKeepsItsErrorHandlerAndItsOpenObjects) {
  AddIota("x", {2});
  file_ = Id();
  const Id hosts(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  const Id dataset(H5Dopen2(hosts.get(), "x", H5P_DEFAULT));
  int reports = 0;
  H5Eset_auto2(
      H5E_DEFAULT,
      [](hid_t, void* count) -> herr_t { return ++*static_cast<int*>(count); },
      &reports);
  WriteBytes(directory_ / "text", "not HDF5");
  EXPECT_ERROR(kDataLoss, "signature", OpenH5(directory_ / "text"));
  EXPECT_OK(CloseH5(Open()));
  EXPECT_EQ(reports, 0);
  EXPECT_EQ(H5Dget_storage_size(dataset.get()), 8);
  EXPECT_LT(H5Dopen2(hosts.get(), "absent", H5P_DEFAULT), 0);
  EXPECT_EQ(reports, 1);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

TEST_F(H5Foreign, FastPathsAgreeWithPlainReadsAndWithMemory) {
  std::mt19937_64 random(TestSeed());
  const auto below = [&](int64_t limit) {
    return static_cast<int64_t>(random() % limit);
  };
  ASSERT_OK(h5::RegisterFilters());
  for (int round = 0; round < 150; ++round) {
    const Id with_user_block(H5Pcreate(H5P_FILE_CREATE));
    H5Pset_userblock(with_user_block.get(), 512 * below(3));
    Start(with_user_block.get());
    Shape shape(1 + below(3));
    Shape chunk;
    for (int64_t& size : shape)
      chunk.push_back(1 + below(size = 1 + below(20)));
    const Id creation = Chunked(chunk);
    if (below(2) == 0) H5Pset_shuffle(creation.get());
    if (below(2) == 0)
      H5Pset_deflate(creation.get(), 1);
    else if (below(2) == 0)
      H5Pset_filter(creation.get(), h5::kLzfFilter, H5Z_FLAG_OPTIONAL, 0,
                    nullptr);
    const bool chunked = below(4) > 0;
    // Leaves the next dataset at an odd address.
    Add("a", H5T_STD_U8LE, {3}, "abc");
    AddIota("x", shape, chunked ? creation.get() : H5P_DEFAULT);
    file_ = Id();
    ASSERT_TRUE(Must(IsH5File(path_)));

    const auto session = Must(h5::Session::Open(path_, {}));
    const h5::Dataset dataset = Must(h5::Dataset::Open(
        session, Id(H5Dopen2(session->file(), "x", H5P_DEFAULT))));
    internal::Box box = internal::Box::Whole(shape);
    for (size_t d = 0; d < shape.size(); ++d) {
      box.start[d] = below(shape[d]);
      box.step[d] = 1 + below(4);
      box.count[d] =
          1 + below(internal::CeilDiv(shape[d] - box.start[d], box.step[d]));
    }
    if (const int64_t d = below(4); d < std::ssize(shape)) {
      box.list_dim = static_cast<int>(d);
      box.list.resize(box.count[d] = 1 + below(12));
      for (int64_t& position : box.list) position = below(shape[d]);
      box.start[d] = 0;
      box.step[d] = 1;
    }
    Tensor expected = Iota(shape, DType::kInt32);
    for (int d = 0; d < std::ssize(shape); ++d) {
      Numbers positions;
      for (int64_t i = 0; i < box.count[d]; ++i)
        positions.push_back(d == box.list_dim ? box.list[i]
                                              : box.start[d] + i * box.step[d]);
      expected = Must(expected.Gather(positions, d));
    }

    const Tensor fast = Must(Tensor::Full(DType::kInt32, box.count, -1));
    const Tensor plain = Must(fast.Clone());
    ASSERT_OK(dataset.Read(box, internal::WritableData(fast)));
    if (!chunked || H5Pget_nfilters(creation.get()) > 0) {
      EXPECT_EQ(CountMappings(path_.native()), chunked ? 0 : 1);
    }
    ASSERT_OK(dataset.ReadPlainly(box, internal::WritableData(plain)));
    ASSERT_EQ(Ints(fast), Ints(expected)) << "round " << round;
    ASSERT_EQ(Ints(plain), Ints(expected)) << "round " << round;
  }
}

}  // namespace

}  // namespace tdict
