#include "tdict/persistent/h5_wire.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/persistent/internal/hdf5/dict/h5_backend.h"
#include "tdict/persistent/internal/hdf5/dict/h5_location.h"
#include "tdict/serialization/internal/wire/wire_fields.h"
#include "tdict/serialization/wire.pb.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {
namespace {

using internal::H5Location;
using internal::Window;
using Reference = wire::Hdf5Reference;

void EncodeKey(const Key& key, Reference::Key& out) {
  for (const std::string& name : key.names()) out.add_names(name);
}

Key DecodeKey(const Reference::Key& message) {
  return Key(
      std::vector<std::string>(message.names().begin(), message.names().end()));
}

void EncodeWindow(const Window& window, Reference::Window& out) {
  out.mutable_origin()->Assign(window.origin.begin(), window.origin.end());
  for (const Window::Axis& axis : window.axes) {
    Reference::Window::Axis& message = *out.add_axes();
    message.set_base_dim(axis.base_dim);
    message.set_size(axis.size);
    message.set_step(axis.step);
  }
}

Window DecodeWindow(const Reference::Window& message) {
  Window window;
  window.origin.assign(message.origin().begin(), message.origin().end());
  for (const Reference::Window::Axis& axis : message.axes()) {
    window.axes.push_back({.base_dim = axis.base_dim(),
                           .size = axis.size(),
                           .step = axis.step()});
  }
  return window;
}

void EncodeOptions(const H5OpenOptions& options, Reference& out) {
  EncodeKey(options.subtree, *out.mutable_group());
  out.mutable_batch_size()->Assign(options.batch_size->begin(),
                                   options.batch_size->end());
  out.set_writable(options.access == Access::kReadWrite);
  out.set_without_file_lock(options.locking == H5Locking::kOff);
  out.set_follow_external(options.follow_external);
  out.set_never_map(options.loading == Loading::kRead);
  out.set_sync(options.sync);
  out.set_gzip_level(options.datasets.gzip_level);
  out.set_zstd_level(options.datasets.zstd_level);
  out.set_shuffle(options.datasets.shuffle);
  out.set_fletcher32(options.datasets.fletcher32);
  out.set_chunk_rows(options.datasets.chunk_rows);
  out.set_appendable(options.datasets.appendable);
}

H5OpenOptions DecodeOptions(const Reference& message) {
  return {
      .access = message.writable() ? Access::kReadWrite : Access::kReadOnly,
      .subtree = DecodeKey(message.group()),
      .batch_size =
          Shape(message.batch_size().begin(), message.batch_size().end()),
      .locking = message.without_file_lock() ? H5Locking::kOff : H5Locking::kOn,
      .follow_external = message.follow_external(),
      .loading = message.never_map() ? Loading::kRead : Loading::kMap,
      .sync = message.sync(),
      .datasets = {.gzip_level = message.gzip_level(),
                   .shuffle = message.shuffle(),
                   .fletcher32 = message.fletcher32(),
                   .chunk_rows = message.chunk_rows(),
                   .appendable = message.appendable(),
                   .zstd_level = message.zstd_level()},
  };
}

absl::StatusOr<std::optional<std::string>> Encode(const TensorDict& dict) {
  if (!internal::h5::H5Backend::Of(dict).ok()) return std::nullopt;
  TDICT_ASSIGN_OR_RETURN(const H5Location location, internal::LocateH5(dict));
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo file, internal::StatH5(dict));
  Reference message;
  internal::EncodeFile(location.path, file.id, file.birth_time,
                       *message.mutable_file());
  EncodeOptions(location.options, message);
  if (location.window)
    EncodeWindow(*location.window, *message.mutable_window());
  if (location.keys) {
    Reference::Selection& selection = *message.mutable_selection();
    for (const Key& key : *location.keys) EncodeKey(key, *selection.add_keys());
  }
  internal::EncodeNames(location.names, *message.mutable_names());
  message.set_locked(location.locked);
  return message.SerializeAsString();
}

absl::StatusOr<TensorDict> Decode(std::string_view bytes) {
  Reference message;
  if (!message.ParseFromString(bytes))
    return internal::DataLoss("the reference to an HDF5 file is damaged");
  TDICT_RETURN_IF_ERROR(internal::CheckPath(message.file()));
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo file,
                         internal::Stat(message.file().path()));
  TDICT_RETURN_IF_ERROR(internal::CheckSameFile(message.file(), file));
  H5Location location{.path = message.file().path(),
                      .options = DecodeOptions(message),
                      .names = internal::DecodeNames(message.names()),
                      .locked = message.locked()};
  if (message.has_window()) location.window = DecodeWindow(message.window());
  if (message.has_selection()) {
    location.keys.emplace();
    for (const Reference::Key& key : message.selection().keys())
      location.keys->push_back(DecodeKey(key));
  }
  TDICT_ASSIGN_OR_RETURN(TensorDict dict, internal::ReopenH5(location));
  // A save may have replaced the file since the first check.
  TDICT_ASSIGN_OR_RETURN(const internal::FileInfo opened,
                         internal::StatH5(dict));
  TDICT_RETURN_IF_ERROR(internal::CheckSameFile(message.file(), opened));
  return dict;
}

}  // namespace

WireCodec H5WireCodec() {
  return {.name = "hdf5", .encode = Encode, .decode = Decode};
}

}  // namespace tdict
