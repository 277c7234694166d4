#include "tdict/persistent/h5_dict.h"

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/files/replacement.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/checksums.h"
#include "tdict/persistent/internal/hdf5/dict/group.h"
#include "tdict/persistent/internal/hdf5/dict/h5_backend.h"
#include "tdict/persistent/internal/hdf5/dict/writer.h"
#include "tdict/persistent/internal/hdf5/file/session.h"
#include "tdict/persistent/internal/hdf5/file/superblock.h"
#include "tdict/persistent/internal/hdf5/leaves/creation.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/user_attributes.h"
#include "tdict/persistent/internal/journal/journal.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

namespace h5 = internal::h5;

using h5::H5Backend;
using h5::Session;
using internal::Annotate;
using internal::Invalid;
using internal::Precondition;
using internal::Printable;
using internal::Replacement;

// A journal without the mark of its file applies to any that looks half
// changed. If the new file is such a file, the journal is used up on the old
// one.
absl::Status ClearStrayJournal(const Replacement& replacement, bool sync) {
  using internal::File;
  TDICT_ASSIGN_OR_RETURN(const File staged,
                         File::Open(replacement.staged_path(), O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const File renamed,
                         File::Duplicate(staged.fd(), replacement.target()));
  TDICT_ASSIGN_OR_RETURN(const h5::Sectors stray, h5::ReadJournal(renamed));
  if (stray.empty()) return absl::OkStatus();
  if (!replacement.replaces()) return h5::FinishCommit(renamed, {}, sync);
  TDICT_ASSIGN_OR_RETURN(const File old,
                         File::Open(replacement.target(), O_RDWR));
  TDICT_ASSIGN_OR_RETURN(const h5::Sectors missing, h5::ReadJournal(old));
  return h5::FinishCommit(old, missing, sync);
}

// `open`, if given, opens the result for writing before any other save can
// replace it.
absl::Status WriteNewFile(const TensorDict& dict,
                          const std::filesystem::path& path,
                          const SaveOptions& options, H5DatasetOptions datasets,
                          const std::function<absl::Status()>& open = nullptr) {
  datasets = internal::WithCompression(datasets, options.compression);
  TDICT_RETURN_IF_ERROR(h5::CheckOptions(datasets));
  TDICT_ASSIGN_OR_RETURN(const internal::Node root, h5::Plan(dict));
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(path,
                         {.replace = options.if_exists == IfExists::kReplace,
                          .sync = options.sync}));
  // A reader keeps the old file, but a writer would lose all that it goes on to
  // write. One in this process is told so by its next call.
  TDICT_ASSIGN_OR_RETURN(const internal::File no_writers,
                         Session::KeepWritersOut(replacement.target()));
  if (open) TDICT_RETURN_IF_ERROR(h5::CheckCanJournal(replacement.target()));
  TDICT_ASSIGN_OR_RETURN(internal::File staged, replacement.CreateStaged());
  TDICT_ASSIGN_OR_RETURN(
      const auto session,
      Session::Create(std::move(staged), {.access = Access::kReadWrite,
                                          .locking = H5Locking::kOff,
                                          .sync = options.sync}));
  TDICT_RETURN_IF_ERROR(h5::Writer(session, {.datasets = datasets,
                                             .checksums = options.checksums})
                            .WriteRoot(root, options.progress));
  TDICT_RETURN_IF_ERROR(session->Close());
  // With the lock, no writer in this process is in the middle of a commit.
  const h5::LibraryLock lock;
  TDICT_RETURN_IF_ERROR(ClearStrayJournal(replacement, options.sync));
  TDICT_RETURN_IF_ERROR(replacement.Commit());
  return open ? open() : absl::OkStatus();
}

// Calls `use`, under the library lock, with the group or dataset at `key`.
absl::Status WithObject(const TensorDict& dict, const Key& key,
                        absl::FunctionRef<absl::Status(Session&, hid_t)> use) {
  TDICT_RETURN_IF_ERROR(H5Backend::Of(dict).status());
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict parent,
      key.empty() ? dict
                  : dict.GetDict(Key(key.names().first(key.size() - 1))));
  TDICT_ASSIGN_OR_RETURN(const H5Backend* backend, H5Backend::Of(parent));
  Session& session = *backend->group()->session();
  const h5::LibraryLock lock;
  TDICT_RETURN_IF_ERROR(session.CheckOpen());
  if (key.empty()) return use(session, backend->group()->id());
  TDICT_ASSIGN_OR_RETURN(const h5::Member member,
                         backend->Find(key.names().back()));
  const hid_t object =
      member.group != nullptr ? member.group->id() : member.leaf->object();
  return object < 0
             ? Invalid(key,
                       " is a link that is not followed, and has no attributes")
             : use(session, object);
}

absl::Status CheckAttributeChange(const Session& session, hid_t object,
                                  std::string_view name) {
  TDICT_RETURN_IF_ERROR(session.CheckWritable());
  if (!session.Holds(object))
    return Precondition(
        "an object in another file is read-only; open that file");
  return internal::CheckAttributeName(name);
}

absl::StatusOr<std::shared_ptr<h5::Group>> OpenGroup(
    const std::filesystem::path& path, const H5OpenOptions& options) {
  if (options.access == Access::kCopyOnWrite)
    return Invalid(
        "an HDF5 file cannot be opened copy-on-write; open it read-only, and "
        "use Materialize()");
  TDICT_RETURN_IF_ERROR(h5::CheckOptions(options.datasets));
  TDICT_ASSIGN_OR_RETURN(const auto session, Session::Open(path, options));
  return Annotate(h5::Group::OpenRoot(session), "cannot open ",
                  Printable(path.native()));
}

}  // namespace

absl::StatusOr<TensorDict> OpenH5(const std::filesystem::path& path,
                                  const H5OpenOptions& options) {
  TDICT_ASSIGN_OR_RETURN(auto group, OpenGroup(path, options));
  return TensorDict(std::make_shared<H5Backend>(std::move(group)));
}

absl::StatusOr<TensorDict> CreateH5(const std::filesystem::path& path,
                                    const Shape& batch_size,
                                    const H5CreateOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict empty,
                         TensorDict::Create(batch_size));
  TensorDict dict;
  const auto open = [&] {
    TDICT_ASSIGN_OR_RETURN(dict, OpenH5(path, {.access = Access::kReadWrite,
                                               .locking = options.locking,
                                               .sync = options.sync,
                                               .datasets = options.datasets}));
    return absl::OkStatus();
  };
  TDICT_RETURN_IF_ERROR(Annotate(
      WriteNewFile(empty, path,
                   {.if_exists = options.if_exists, .sync = options.sync},
                   options.datasets, open),
      "cannot create ", Printable(path.native())));
  return dict;
}

absl::Status SaveH5(const TensorDict& dict, const std::filesystem::path& path,
                    const SaveOptions& options,
                    const H5DatasetOptions& datasets) {
  return Annotate(WriteNewFile(dict, path, options, datasets), "cannot save ",
                  Printable(path.native()));
}

absl::Status AppendH5(TensorDict& dict, const TensorDict& rows) {
  TDICT_ASSIGN_OR_RETURN(H5Backend * backend, H5Backend::Of(dict));
  TDICT_RETURN_IF_ERROR(backend->CheckChangeable());
  if (dict.is_locked())
    return Precondition("cannot append to a locked dict; Unlock() it first");
  if (backend->group()->parent_rank() > 0)
    return Precondition(
        "this dict shares its rows with its parent; append to that");
  if (dict.rank() == 0 || rows.rank() == 0) {
    return Invalid(
        "cannot append batch size ", ShapeToString(rows.batch_size()), " to ",
        ShapeToString(dict.batch_size()),
        ": both need a first dimension, which Unsqueeze(0) gives a single row");
  }
  return Annotate(backend->Append(rows), "cannot append");
}

absl::Status CloseH5(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const H5Backend* backend, H5Backend::Of(dict));
  return backend->group()->session()->Close();
}

absl::StatusOr<Value::Object> GetH5Attributes(const TensorDict& dict,
                                              const Key& key) {
  Value::Object attributes;
  TDICT_RETURN_IF_ERROR(WithObject(
      dict, key, [&](Session& /*session*/, hid_t object) -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(const internal::Attributes list,
                               h5::ReadUserAttributes(object));
        attributes = internal::ToObject(list);
        return absl::OkStatus();
      }));
  return attributes;
}

absl::Status SetH5Attribute(const TensorDict& dict, const Key& key,
                            std::string_view name, const Value& value) {
  TDICT_RETURN_IF_ERROR(h5::CheckAttribute(value));
  return WithObject(
      dict, key, [&](Session& session, hid_t object) -> absl::Status {
        TDICT_RETURN_IF_ERROR(CheckAttributeChange(session, object, name));
        return session.Modify(Session::Change::kAttributes, [&] {
          return h5::WriteAnyAttribute(object, {std::string(name), value});
        });
      });
}

absl::Status DeleteH5Attribute(const TensorDict& dict, const Key& key,
                               std::string_view name) {
  return WithObject(
      dict, key, [&](Session& session, hid_t object) -> absl::Status {
        TDICT_RETURN_IF_ERROR(CheckAttributeChange(session, object, name));
        if (!h5::HasAttribute(object, std::string(name)))
          return internal::NotFound("there is no attribute ",
                                    internal::Quote(name));
        return session.Modify(Session::Change::kAttributes, [&] {
          return h5::RemoveAnyAttribute(object, std::string(name));
        });
      });
}

absl::StatusOr<Verification> VerifyH5(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto root,
                         OpenGroup(path, {.loading = Loading::kRead}));
  return h5::VerifyGroup(*root);
}

absl::Status SealH5(const std::filesystem::path& path) {
  const auto turn = internal::PathLock::TakeIfPossible(path);
  TDICT_ASSIGN_OR_RETURN(const auto root,
                         OpenGroup(path, {.access = Access::kReadWrite,
                                          .loading = Loading::kRead}));
  TDICT_RETURN_IF_ERROR(h5::SealGroup(*root));
  return root->session()->Close();
}

absl::StatusOr<bool> IsH5File(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const internal::File file,
                         internal::File::Open(path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const std::optional<int64_t> start,
                         h5::FindSuperblock(file));
  return start.has_value();
}

absl::Status internal::CheckH5Holds(const TensorDict& dict) {
  return h5::Plan(dict).status();
}

}  // namespace tdict
