#include "tdict/persistent/h5_dict.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/memmap/internal/file.h"
#include "tdict/memmap/internal/replacement.h"
#include "tdict/persistent/internal/append.h"
#include "tdict/persistent/internal/attributes.h"
#include "tdict/persistent/internal/checksums.h"
#include "tdict/persistent/internal/dataset.h"
#include "tdict/persistent/internal/group.h"
#include "tdict/persistent/internal/h5_backend.h"
#include "tdict/persistent/internal/session.h"
#include "tdict/persistent/internal/writer.h"
#include "tdict/tensor/internal/errors.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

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

absl::Status WriteNewFile(const TensorDict& dict,
                          const std::filesystem::path& path,
                          const SaveOptions& options,
                          H5DatasetOptions datasets) {
  constexpr int kDefaultGzipLevel = 4;
  if (options.compression == Compression::kDeflate && datasets.gzip_level == 0)
    datasets.gzip_level = kDefaultGzipLevel;
  TDICT_RETURN_IF_ERROR(h5::CheckOptions(datasets));
  TDICT_ASSIGN_OR_RETURN(const internal::Node root, h5::Plan(dict));
  TDICT_ASSIGN_OR_RETURN(
      Replacement replacement,
      Replacement::Begin(
          path, {.if_exists = options.if_exists, .sync = options.sync}));
  // A reader keeps the old file, but a writer would lose all that it goes on to
  // write.
  if (replacement.replaces())
    TDICT_RETURN_IF_ERROR(Session::CheckNoWriter(replacement.target()));
  TDICT_ASSIGN_OR_RETURN(internal::File staged, replacement.CreateStaged());
  TDICT_ASSIGN_OR_RETURN(
      const auto session,
      Session::Create(std::move(staged), {.access = Access::kReadWrite,
                                          .locking = H5Locking::kOff,
                                          .sync = options.sync}));
  TDICT_RETURN_IF_ERROR(h5::Writer(session, {.datasets = datasets,
                                             .checksums = options.checksums,
                                             .progress = options.progress})
                            .WriteRoot(root));
  TDICT_RETURN_IF_ERROR(session->Close());
  return replacement.Commit();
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
  constexpr size_t kLongestName = 1024;
  TDICT_RETURN_IF_ERROR(session.CheckWritable());
  if (!session.Holds(object))
    return Precondition(
        "an object in another file is read-only; open that file");
  if (name.empty() || name.size() > kLongestName ||
      name.find('\0') != std::string_view::npos ||
      name.starts_with(h5::kReservedPrefix)) {
    return Invalid("an attribute cannot be named ", internal::Quote(name),
                   ": a name has 1 to ", kLongestName,
                   " bytes and no NUL, and does not start with \"",
                   h5::kReservedPrefix, "\"");
  }
  return absl::OkStatus();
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
  TDICT_RETURN_IF_ERROR(SaveH5(
      empty, path, {.if_exists = options.if_exists, .sync = options.sync},
      options.datasets));
  return OpenH5(path, {.access = Access::kReadWrite,
                       .locking = options.locking,
                       .sync = options.sync,
                       .datasets = options.datasets});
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
  const absl::Status status = h5::AppendRows(backend->group(), rows);
  backend->Refresh();
  return Annotate(status, "cannot append");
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
        TDICT_ASSIGN_OR_RETURN(attributes, h5::ReadUserAttributes(object));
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
        return session.Modify(Session::Change::kContent, [&] {
          return h5::WriteAttribute(object, std::string(name), value);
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
        return session.Modify(Session::Change::kContent, [&] {
          return h5::RemoveAttribute(object, std::string(name));
        });
      });
}

absl::StatusOr<Verification> VerifyH5(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto root,
                         OpenGroup(path, {.loading = Loading::kRead}));
  return h5::VerifyGroup(*root);
}

absl::Status SealH5(const std::filesystem::path& path) {
  TDICT_ASSIGN_OR_RETURN(const auto root,
                         OpenGroup(path, {.access = Access::kReadWrite,
                                          .loading = Loading::kRead}));
  TDICT_RETURN_IF_ERROR(h5::SealGroup(*root));
  return root->session()->Close();
}

absl::StatusOr<bool> IsH5File(const std::filesystem::path& path) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  constexpr int64_t kSmallestUserBlock = 512;
  TDICT_ASSIGN_OR_RETURN(const internal::File file,
                         internal::File::Open(path, O_RDONLY));
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo info, file.Stat());
  std::array<std::byte, kSignature.size()> found{};
  for (int64_t at = 0; info.is_regular() && at + std::ssize(found) <= info.size;
       at = std::max(2 * at, kSmallestUserBlock)) {
    TDICT_RETURN_IF_ERROR(file.ReadAt(at, absl::MakeSpan(found)));
    if (internal::TextOf(found) == kSignature) return true;
  }
  return false;
}

}  // namespace tdict
