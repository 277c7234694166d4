// What a save keeps of the thing that it replaces, where it works, and what
// becomes of those who still use the old files.
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/serialization/directory.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/tests/integrity/support.h"

namespace tdict {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class Replacing : public ::testing::Test {
 protected:
  ~Replacing() override { internal::SetFaultHook(nullptr); }

  TempDir temp_;
  fs::path run_ = temp_ / "run";
};

TEST_F(Replacing, DirectoryWithAnUnlistedDictOrLeafIsNotOverwritten) {
  for (const std::string stray :
       {"eval", "child/eval", "extra.memmap", "child/extra.memmap"}) {
    fs::remove_all(run_);
    ASSERT_OK(Save(Version(1), run_, kOverwrite));
    if (stray.ends_with(".memmap")) {
      WriteBytes(run_ / stray, "mine");
    } else {
      ASSERT_OK(Save(Version(3), run_ / stray, kOverwrite));
    }
    EXPECT_ERROR(kFailedPrecondition, stray,
                 Save(Version(2), run_, kOverwrite));
    EXPECT_ERROR(kFailedPrecondition, stray,
                 CreateDirectory(run_, {}, Version(2),
                                 {.if_exists = IfExists::kReplace}));
    EXPECT_TRUE(fs::exists(run_ / stray));
  }
}

TEST_F(Replacing, AddingAKeyLeavesAnUnlistedDictOfThatName) {
  ASSERT_OK(Save(Version(1), run_, kOverwrite));
  ASSERT_OK(Save(Version(2), run_ / "eval", kOverwrite));
  EXPECT_FALSE(AddToDirectory(run_, "eval", Version(3)).ok());
  EXPECT_FALSE(AddToDirectory(run_, {"eval", "z"}, Iota({4})).ok());
  EXPECT_EQ(Content(Open(run_ / "eval")), Content(Version(2)));
}

TEST_F(Replacing, KilledAdditionCanBeRetriedAndBlocksNoSave) {
  const Tensor leaf = Iota({4});
  for (const auto& added :
       std::vector<std::pair<Key, Entry>>{{"a/b", leaf},
                                          {"a/b", Dict({4}, {{"z", leaf}})},
                                          {{"a", "b"}, leaf}}) {
    const auto add = [&] {
      return AddToDirectory(run_, added.first, added.second, {.sync = false});
    };
    TensorDict expected = Version(1);
    ASSERT_OK(expected.Set(added.first, added.second));
    for (const bool retry : {true, false}) {
      for (int step = 0;; ++step) {
        SCOPED_TRACE(absl::StrCat(added.first, " at step ", step));
        ASSERT_OK(Save(Version(1), run_, kOverwrite));
        if (!KilledAtStep(step, add)) break;
        if (!retry) continue;
        ASSERT_OK(Load(run_).Contains(added.first) ? absl::OkStatus() : add());
        ASSERT_EQ(Content(Open(run_)), Content(expected));
        ASSERT_TRUE(IsUndamaged(run_));
      }
    }
  }
}

TEST_F(Replacing, FlushFailsOnceTheMappedFilesAreReplaced) {
  for (const char* name : {"d", "d.mmap", "d.safetensors"}) {
    ASSERT_OK(Save(Version(1), temp_ / name, kOverwrite));
    const TensorDict writer = Load(temp_ / name, Access::kReadWrite);
    ASSERT_OK(Save(Version(2), temp_ / name, kOverwrite));
    EXPECT_FALSE(writer.Flush().ok()) << name;
  }
}

TEST_F(Replacing, WriterOfARenamedFileKeepsWorking) {
  for (const std::string name : {"d", "d.mmap", "d.safetensors", "d.h5"}) {
    ASSERT_OK(Save(Version(1), temp_ / name, kOverwrite));
    const TensorDict writer = Load(temp_ / name, Access::kReadWrite);
    fs::rename(temp_ / name, temp_ / ("moved-" + name));
    EXPECT_OK(writer.Write("x", Iota({4, 1})));
    EXPECT_OK(writer.Flush());
    EXPECT_EQ(IntsAt(Load(temp_ / ("moved-" + name)), "x"), Range(0, 4));
  }
}

TEST_F(Replacing, ConcatenationNamesAMemberThatHasChanged) {
  const auto rows = [](int64_t first) {
    return Dict({2}, {{"x", Iota({2}, DType::kInt64, first)}});
  };
  for (const std::string extension : {"", ".mmap", ".npz", ".h5"}) {
    for (const bool in_place : {false, true}) {
      const TempDir temp;
      std::vector<fs::path> paths;
      for (const char* name : {"first", "second", "third", "other"}) {
        paths.push_back(temp / (name + extension));
        ASSERT_OK(Save(rows(paths.size()), paths.back(), kOverwrite));
      }
      // Otherwise the rewrite could fall within the same tick of the clock.
      for (const auto& file : fs::recursive_directory_iterator(temp.path()))
        fs::last_write_time(file,
                            file.last_write_time() - std::chrono::hours(1));
      const TensorDict all =
          Must(OpenConcat({paths[0], paths[1], paths[2]}, {}, {.max_open = 2}));
      if (in_place) {
        fs::copy(
            paths[3], paths[1],
            fs::copy_options::recursive | fs::copy_options::overwrite_existing);
      } else {
        ASSERT_OK(Save(rows(9), paths[1], kOverwrite));
      }
      EXPECT_THAT(all.Gather({2, 3}).status().message(),
                  HasSubstr(paths[1].native()))
          << "in place: " << in_place;
    }
  }
}

std::string Ownership(const fs::path& path) {
  struct stat info{};
  EXPECT_EQ(stat(path.c_str(), &info), 0);
  std::string origin = "none";
  getxattr(path.c_str(), "user.origin", origin.data(), origin.size());
  return absl::StrCat(path.native(), " ", info.st_uid, ":", info.st_gid, " ",
                      info.st_mode, " ", origin);
}

TEST_F(Replacing, OwnerGroupModesAndExtendedAttributesAreKept) {
  for (const char* name :
       {"d", "d.mmap", "d.tdz", "d.safetensors", "d.npz", "d.h5"}) {
    const fs::path path = temp_ / name;
    ASSERT_OK(Save(Version(1), path, kOverwrite));
    std::vector<fs::path> files = {path};
    if (fs::is_directory(path))
      files.insert(files.end(), fs::recursive_directory_iterator(path), {});
    const auto ownerships = [&] {
      std::string all;
      for (const fs::path& file : files) all += Ownership(file) + "\n";
      return all;
    };
    // What this user or file system cannot set stays as it is.
    for (const fs::path& file : files) {
      setxattr(file.c_str(), "user.origin", "lab7", 4, 0);
      chmod(file.c_str(), fs::is_directory(file) ? 0750 : 0600);
      std::ignore = chown(file.c_str(), 3000, 4000);
    }
    const std::string before = ownerships();
    ASSERT_OK(Save(Version(2), path, kOverwrite));
    EXPECT_EQ(ownerships(), before);
    ASSERT_OK(Seal(path));
    EXPECT_EQ(ownerships(), before);
  }
}

void ExpectRefusalBeforeWriting(const fs::path& path) {
  const std::string before = Content(Open(path));
  bool wrote = false;
  SaveOptions options = kOverwrite;
  options.progress = [&](int64_t, int64_t) {
    wrote = true;
    return absl::OkStatus();
  };
  EXPECT_THAT(Save(Version(2), path, options).message(),
              HasSubstr(path.native()));
  EXPECT_FALSE(wrote);
  EXPECT_EQ(Content(Open(path)), before);
}

// For an empty directory that cannot be renamed.
void ExpectSavesOnlyWhileEmpty(const fs::path& path) {
  const auto save = [&] { return Save(Version(1), path, {.sync = false}); };
  ASSERT_OK(save());
  ExpectRefusalBeforeWriting(path);
  for (int step = 0, killed = 1; killed != 0; ++step) {
    SCOPED_TRACE(step);
    for (const fs::path& file :
         std::vector<fs::path>(fs::directory_iterator(path), {}))
      fs::remove_all(file);
    killed = int{KilledAtStep(step, save)};
    ASSERT_OK(Open(path).ok() ? absl::OkStatus() : save());
    ASSERT_EQ(Content(Open(path)), Content(Version(1)));
    ASSERT_EQ(Must(Verify(path)).integrity(), Integrity::kOk);
  }
}

TEST_F(Replacing, MountPointTakesASaveOnlyWhileItIsEmpty) {
  WithTmpfs(run_, "1m", [&] { ExpectSavesOnlyWhileEmpty(run_); });
}

TEST_F(Replacing, MountedFileIsRefusedBeforeWriting) {
  WithTmpfs(run_, "1m", [&] {
    ASSERT_OK(Save(Version(1), run_ / "d.mmap"));
    WriteBytes(temp_ / "d.mmap", "");
    ASSERT_EQ(mount((run_ / "d.mmap").c_str(), (temp_ / "d.mmap").c_str(),
                    nullptr, MS_BIND, nullptr),
              0);
    ExpectRefusalBeforeWriting(temp_ / "d.mmap");
  });
}

TEST_F(Replacing, DirectoryInAReadOnlyParentTakesASaveOnlyWhileItIsEmpty) {
  fs::create_directory(run_);
  fs::permissions(temp_.path(), fs::perms{0555});
  const int code = RunInChild([&] {
    ObeyFileModes();
    ExpectSavesOnlyWhileEmpty(run_);
  });
  fs::permissions(temp_.path(), fs::perms{0755});
  EXPECT_EQ(code, 0);
}

TEST_F(Replacing, OldVersionsThatCannotBeRemovedBlockNoSave) {
  const int code = RunInChild([&] {
    ObeyFileModes();
    for (int64_t number = 1; number <= 7; ++number) {
      ASSERT_OK(Save(Version(number), run_, kOverwrite));
      EXPECT_EQ(Content(Open(run_)), Content(Version(number)));
      fs::permissions(run_ / "child", fs::perms{0555});
      if (number != 3) continue;
      // NFS and FUSE say this of a file that a reader still maps.
      internal::SetFaultHook([](std::string_view operation) {
        return operation == "remove" ? EBUSY : 0;
      });
    }
    internal::SetFaultHook(nullptr);
    EXPECT_OK(Save(Version(1), run_, kOverwrite));
  });
  EXPECT_EQ(code, 0);
  fs::permissions(run_ / "child", fs::perms{0755});
}

TEST_F(Replacing, ChildrenNamedLikeOtherProgramsFilesRoundTrip) {
  for (const char* key :
       {"storage_metadata.json", "buffer_metadata.json", "__MACOSX"}) {
    const TensorDict dict = Dict(
        {4}, {{key, Version(1)}, {"storage", Dict({4}, {{key, Version(2)}})}});
    for (const char* name : {"d", "d.tdz"}) {
      ASSERT_OK(Save(dict, temp_ / name, kOverwrite));
      EXPECT_EQ(Content(Open(temp_ / name)), Content(dict));
      EXPECT_TRUE(IsUndamaged(temp_ / name)) << key << " in " << name;
    }
  }
}

}  // namespace
}  // namespace tdict
