// One opening of an HDF5 file.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SESSION_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SESSION_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/h5_options.h"
#include "tdict/persistent/internal/hdf5/library/library.h"

namespace tdict::internal::h5 {

// The sessions of one file in a process share its lock, its caches and its
// transaction. Each method takes the library lock.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(
      const std::filesystem::path& path, const H5OpenOptions& options);
  // Makes an HDF5 file of `empty`, which no one else can reach.
  static absl::StatusOr<std::shared_ptr<Session>> Create(
      File empty, const H5OpenOptions& options);

  // Refuses if another process is writing to the file at `path`. Otherwise none
  // can start while the result is open.
  static absl::StatusOr<File> KeepWritersOut(const std::string& path);

  class SharedFile;
  Session(std::shared_ptr<SharedFile> file, Id links,
          const H5OpenOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Absolute, with links resolved.
  const std::string& path() const { return path_; }
  // Absolute, as it was given. The names of other files are relative to it.
  const std::string& given_path() const { return given_path_; }
  const H5OpenOptions& options() const { return options_; }
  bool writable() const { return options_.access == Access::kReadWrite; }

  // Of the file that is open, which path() may no longer name.
  absl::StatusOr<FileInfo> Stat() const;

  // These three need a session that is open.
  hid_t file() const;
  hid_t links() const { return links_.get(); }
  // Whether `object` is in this file, and not behind an external link.
  bool Holds(hid_t object) const;

  absl::Status CheckOpen() const;
  // Also refuses if another session has changed the structure, so that what
  // this one has read of it may not agree with what it would read now.
  absl::Status CheckCurrent() const;
  // Also refuses a file that has been replaced or deleted.
  absl::Status CheckWritable() const;

  enum class Change : uint8_t {
    // Of elements, or of attributes that nobody has read.
    kContent,
    // Of the attributes that users see.
    kAttributes,
    // Of links or shapes.
    kStructure,
  };

  // Runs `change` under the lock, within one transaction. If it fails the file
  // may be half changed, so it stays for good as it was last committed.
  absl::Status Modify(Change kind, absl::FunctionRef<absl::Status()> change);

  // Within Modify(): runs `change` once before the next commit, however often
  // it is given under one `key`.
  void Defer(const void* key, std::function<absl::Status()> change);

  // The file is settled when the bytes on disk are all that there is to it.
  // This is then a number that every change alters, and otherwise absent.
  std::optional<int64_t> SettledVersion() const;
  // A number that every change of kind kAttributes alters. Needs a session that
  // is open.
  int64_t AttributeVersion() const;

  // The whole file, if it is settled and can be mapped.
  std::optional<Storage> Mapped() const;
  // The file, if it is settled and stays so without the lock. Otherwise null.
  std::shared_ptr<const File> ImmutableFile() const;

  absl::Status Flush();
  absl::Status Close();

 private:
  std::shared_ptr<SharedFile> file_;  // Null once closed.
  Id links_;
  std::string path_;
  std::string given_path_;
  H5OpenOptions options_;
  int64_t structure_version_;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_FILE_SESSION_H_
