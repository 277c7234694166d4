// Writing to an HDF5 file never damages what is in it, and never reports
// success for rows that are lost.
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "hdf5.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kFrameBytes = 16;
const H5OpenOptions kWrite = {.access = Access::kReadWrite, .sync = false};

// The start of a JPEG file, which has NULs and is not UTF-8.
std::string Frame(char last) {
  return std::string("\xff\xd8\xff\xe0\0\x10JFIF\0", 11) + last;
}

std::string Padded(const std::string& lasts) {
  std::string bytes;
  for (const char last : lasts)
    bytes += Frame(last) + std::string(kFrameBytes - Frame(last).size(), '\0');
  return bytes;
}

hid_t FrameType(RawH5& file) {
  const hid_t type = file.Own(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, kFrameBytes);
  H5Tset_strpad(type, H5T_STR_NULLPAD);
  return type;
}

// Two rows of frames, of big-endian numbers, and of a leaf in a group.
void WriteFrames(const fs::path& path, const std::string& lasts) {
  RawH5 file(path);
  const hid_t filtered = file.Chunked({1});
  H5Pset_shuffle(filtered);
  H5Pset_deflate(filtered, 6);
  file.Mark(
      file.Add("rgb", FrameType(file), {2}, Padded(lasts).data(), filtered),
      "fps", 30);
  file.Mark(file.Add("big", H5T_STD_I16BE, {2}, "\1\2\3\4", filtered), "fps",
            30);
  file.Add("group/n", H5T_STD_U8LE, {2}, "\1\2");
}

TensorDict FrameRow(const std::string& frame) {
  return Dict({1}, {{"rgb", Must(NonTensor::PerElement({frame}))},
                    {"big", Iota({1}, DType::kInt16, 0x0506)},
                    {{"group", "n"}, Iota({1}, DType::kUInt8)}});
}

// Checks a dataset of WriteFrames(): its type, filters, attribute and bytes.
void ExpectKept(RawH5& file, const char* name, hid_t type,
                const std::string& bytes) {
  SCOPED_TRACE(name);
  const hid_t dataset = file.Own(H5Dopen2(file.id(), name, H5P_DEFAULT));
  EXPECT_EQ(H5Pget_nfilters(file.Own(H5Dget_create_plist(dataset))), 2);
  EXPECT_GT(H5Aexists(dataset, "fps"), 0);
  ASSERT_GT(H5Tequal(file.Own(H5Dget_type(dataset)), type), 0);
  std::string found(H5Tget_size(type) * H5Sget_simple_extent_npoints(
                                            file.Own(H5Dget_space(dataset))),
                    '?');
  H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, found.data());
  EXPECT_EQ(found, bytes);
}

class H5Writing : public ::testing::Test {
 protected:
  TempDir temp_;
  fs::path path_ = temp_ / "data.h5";
};

TEST_F(H5Writing, FixedLengthStringsKeepTheirInnerNuls) {
  WriteFrames(path_, "ab");
  EXPECT_EQ(Must(Load(path_).GetValue("rgb")),
            Value(Value::List{Frame('a'), Frame('b')}));
  WriteFrames(temp_ / "other.h5", "ac");
  const CommandResult diff = Tdict({"diff", path_, temp_ / "other.h5"});
  EXPECT_EQ(diff.code, 1);
  EXPECT_THAT(diff.output, HasSubstr("rgb"));
}

TEST_F(H5Writing, BinaryStringsAreConvertedWholeOrRefusedByKey) {
  WriteFrames(path_, "ab");
  for (const char* name :
       {"d", "d.mmap", "d.tdz", "d.safetensors", "d.npz", "d.h5"}) {
    const absl::Status status = Save(Load(path_), temp_ / name, kOverwrite);
    if (status.ok()) {
      EXPECT_EQ(Must(Load(temp_ / name).GetValue("rgb")),
                Value(Value::List{Frame('a'), Frame('b')}))
          << name;
    } else {
      EXPECT_THAT(status.message(), HasSubstr("rgb"));
    }
  }
}

TEST_F(H5Writing, AppendKeepsTypesFiltersAndAttributesOrIsRefused) {
  WriteFrames(path_, "ab");
  TensorDict dict = Must(OpenH5(path_, kWrite));
  EXPECT_THAT(AppendH5(dict, FrameRow(std::string(17, 'x'))).message(),
              HasSubstr("rgb"));
  EXPECT_OK(AppendH5(dict, FrameRow(Frame('c'))));
  ASSERT_OK(CloseH5(dict));
  RawH5 file(path_);
  ExpectKept(file, "rgb", FrameType(file), Padded("abc"));
  ExpectKept(file, "big", H5T_STD_I16BE, "\1\2\3\4\5\6");
}

TEST_F(H5Writing, RenameIntoAnotherGroupMovesTheDatasetAsItIs) {
  WriteFrames(path_, "ab");
  TensorDict dict = Must(OpenH5(path_, kWrite));
  ASSERT_OK(dict.Rename("rgb", {"group", "rgb"}));
  ASSERT_OK(dict.Rename("big", {"fresh", "big"}));
  ASSERT_OK(CloseH5(dict));
  RawH5 file(path_);
  ExpectKept(file, "group/rgb", FrameType(file), Padded("ab"));
  ExpectKept(file, "fresh/big", H5T_STD_I16BE, "\1\2\3\4");
}

TEST_F(H5Writing, FileOfALiveOrKilledSwmrWriterIsReadButNotWritten) {
  Child writer([&] {
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
    RawH5 file(path_, access);
    const hsize_t unlimited = H5S_UNLIMITED;
    const hid_t x = file.Add("x", H5T_STD_U8LE, {0}, nullptr, file.Chunked({2}),
                             &unlimited);
    ASSERT_GE(H5Fstart_swmr_write(file.id()), 0);
    const hsize_t rows = 3;
    H5Dset_extent(x, &rows);
    H5Dwrite(x, H5T_STD_U8LE, H5S_ALL, H5S_ALL, H5P_DEFAULT, "\1\2\3");
    H5Dflush(x);
    raise(SIGSTOP);
  });
  ASSERT_TRUE(WaitUntilStopped(writer.pid()));
  const std::string before = ReadBytes(path_);
  for (const bool killed : {false, true}) {
    if (killed) writer.Kill();
    EXPECT_FALSE(OpenH5(path_, kWrite).ok());
    EXPECT_FALSE(SealH5(path_).ok());
    EXPECT_TRUE(ReadBytes(path_) == before);
    EXPECT_EQ(Content(Open(path_)),
              Content(Dict({3}, {{"x", Iota({3}, DType::kUInt8, 1)}})));
  }
}

TEST_F(H5Writing, WriterWhoseFileWasReplacedFailsAtItsNextCall) {
  const auto displaced = [&](bool flushed) {
    TensorDict log = Must(
        CreateH5(path_, {0}, {.if_exists = IfExists::kReplace, .sync = false}));
    Must(AppendH5(log, Version(1)));
    if (flushed) Must(log.Flush());
    Must(Save(Version(2), path_, kOverwrite));
    return log;
  };
  {
    TensorDict log = displaced(/*flushed=*/true);
    EXPECT_THAT(AppendH5(log, Version(1)).message(), HasSubstr("data.h5"));
  }
  EXPECT_OK(CloseH5(displaced(/*flushed=*/true)));
  EXPECT_FALSE(displaced(/*flushed=*/false).Flush().ok());
  EXPECT_FALSE(CloseH5(displaced(/*flushed=*/false)).ok());
  EXPECT_EQ(Content(Open(path_)), Content(Version(2)));
  EXPECT_THAT(temp_.List(), ElementsAre("data.h5"));
}

TEST_F(H5Writing, FileThatCannotHaveAJournalIsNotOpenedForWriting) {
  const fs::path long_name = temp_ / (std::string(247, 'n') + ".h5");
  ASSERT_OK(Save(Version(1), path_));
  fs::copy_file(path_, long_name);
  EXPECT_FALSE(OpenH5(long_name, kWrite).ok());
  EXPECT_OK(OpenH5(long_name));
  fs::permissions(temp_.path(), fs::perms{0555});
  const int code = RunInChild([&] {
    ObeyFileModes();
    EXPECT_FALSE(OpenH5(path_, kWrite).ok());
    EXPECT_OK(OpenH5(path_));
  });
  fs::permissions(temp_.path(), fs::perms{0755});
  EXPECT_EQ(code, 0);
}

TEST_F(H5Writing, UsersFileWithTheNameOfTheJournalIsNeverDeleted) {
  const fs::path notes = temp_ / "data.h5-journal";
  ASSERT_OK(Save(Version(1), path_));
  for (const std::string& text : {std::string("hi"), std::string(552, 'x')}) {
    WriteBytes(notes, text);
    EXPECT_THAT(OpenH5(path_, kWrite).status().message(),
                HasSubstr("data.h5-journal"));
    EXPECT_FALSE(SealH5(path_).ok());
    EXPECT_EQ(Content(Open(path_)), Content(Version(1)));
    Save(Version(1), path_, kOverwrite).IgnoreError();
    ASSERT_TRUE(fs::exists(notes));
    EXPECT_EQ(ReadBytes(notes), text);
  }
}

TEST_F(H5Writing, JournalIsNotAppliedToALaterFileThatPartlyMatchesIt) {
  // The gap keeps the two leaves that change in sectors of their own.
  const auto filled = [](int a, int b) {
    const auto full = [](int value) {
      return Must(Tensor::Full(DType::kUInt8, {2048}, value));
    };
    return Dict({}, {{"a", full(a)}, {"gap", full(9)}, {"b", full(b)}});
  };
  SaveOptions options = kOverwrite;
  options.checksums = false;
  const auto overwrite = [&] {
    const TensorDict dict = Must(OpenH5(path_, kWrite));
    Must(dict.Write(Must(filled(2, 2).Exclude({"gap"}))));
    return dict.Flush();
  };
  for (const fs::path& later : {path_, temp_ / "moved.h5"}) {
    for (int step = 0; !HasFailure(); ++step) {
      ASSERT_OK(Save(filled(1, 1), path_, options));
      if (!KilledAtStep(step, overwrite)) break;
      ASSERT_OK(Save(filled(2, 1), later, options));
      fs::rename(later, path_);
      for (const Access access : {Access::kReadOnly, Access::kReadWrite})
        EXPECT_TRUE(Content(Open(path_, {.access = access})) ==
                    Content(filled(2, 1)))
            << later << " at step " << step;
    }
  }
}

}  // namespace
}  // namespace tdict
