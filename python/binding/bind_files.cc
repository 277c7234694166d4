#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/io/episodes.h"
#include "tdict/io/internal/formats.h"
#include "tdict/io/io.h"
#include "tdict/persistent/chunk_cache.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::python {
namespace {

using nb::handle;
using Path = std::filesystem::path;

IfExists IfExistsOf(bool overwrite) {
  return overwrite ? IfExists::kReplace : IfExists::kFail;
}

Format FormatOf(const Path& path, const std::optional<std::string>& name) {
  return Unwrap(name ? internal::FormatNamed(*name) : FormatOfName(path));
}

// The libraries wait for another writer of the path in a call that Ctrl-C does
// not end.
void AwaitTurn(const Path& path) {
  Check(WaitInSlices(std::nullopt, [&](absl::Duration slice) {
    if (!internal::PathLock::IsTaken(path)) return absl::OkStatus();
    Waiting([&] { absl::SleepFor(slice); });
    return absl::DeadlineExceededError("");
  }));
}

void SaveAny(handle data, const Path& path,
             const std::optional<std::string>& name, bool overwrite,
             Compression compression, bool sync, bool checksums) {
  const Format format = FormatOf(path, name);
  AwaitTurn(path);
  const Entry entry = Snapshot(ToEntry(data, {}, Hold::kCall));
  absl::Status status;
  {
    Released released;
    status = Save(entry, path, format,
                  {.if_exists = IfExistsOf(overwrite),
                   .sync = sync,
                   .checksums = checksums,
                   .compression = compression,
                   .progress = [&](int64_t, int64_t) {
                     return released.CheckSignals();
                   }});
  }
  RaiseIfInterrupted();
  Check(status, Subject::kFile);
}

nb::list FromKeys(const std::vector<Key>& keys) {
  nb::list list;
  for (const Key& key : keys) list.append(FromKey(key));
  return list;
}

}  // namespace

void BindFiles(nb::module_& module) {
  nb::enum_<Access>(module, "Access")
      .value("READ_ONLY", Access::kReadOnly)
      .value("READ_WRITE", Access::kReadWrite)
      .value("COPY_ON_WRITE", Access::kCopyOnWrite);
  nb::enum_<Compression>(module, "Compression")
      .value("NONE", Compression::kNone)
      .value("DEFLATE", Compression::kDeflate)
      .value("ZSTD", Compression::kZstd);
  module.def("chunk_cache_bytes", ChunkCacheBytes);
  module.def("set_chunk_cache_bytes", SetChunkCacheBytes);
  module.def(
      "open", [](const Path& path, Access access, handle key, bool torch) {
        const OpenOptions options{.access = access, .subtree = ToKey(key)};
        return FromEntry(Unwrap(WithoutGil([&] { return Open(path, options); }),
                                Subject::kFile),
                         torch);
      });
  module.def("open_concat", [](const std::vector<Path>& paths, Access access,
                               handle key) {
    const OpenOptions options{.access = access, .subtree = ToKey(key)};
    return Unwrap(WithoutGil([&] { return OpenConcat(paths, options); }),
                  Subject::kFile);
  });
  module.def("open_episodes", [](const Path& path, handle given, handle only,
                                 handle keys, handle exclude, handle steps) {
    const std::string pattern = ToText(given);
    const EpisodesOptions options{ToKey(only), ToKeys(keys), ToKeys(exclude),
                                  ToKey(steps)};
    return Unwrap(
        WithoutGil([&] { return OpenEpisodes(path, pattern, options); }),
        Subject::kFile);
  });
  module.def("save", SaveAny, nb::arg().none(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("verify", [](const Path& path) {
    const Verification result =
        Unwrap(WithoutGil([&] { return Verify(path); }), Subject::kFile);
    return nb::make_tuple(FromKeys(result.differing),
                          FromKeys(result.unchecked));
  });
  module.def("seal", [](const Path& path) {
    AwaitTurn(path);
    AwaitSoleAccess();
    Check(Seal(path), Subject::kFile);
  });
  module.def("create_h5", [](const Path& path, handle sizes, bool overwrite,
                             Compression compression) {
    const Shape batch_size = ToShape(sizes);
    AwaitTurn(path);
    return Unwrap(
        CreateH5(path, batch_size,
                 {.if_exists = IfExistsOf(overwrite),
                  .datasets = internal::WithCompression({}, compression)}),
        Subject::kFile);
  });
  module.def("append", [](TensorDict& dict, const TensorDict& rows) {
    AwaitSoleAccess();
    Check(AppendH5(dict, rows));
  });
  module.def("flush", [](const TensorDict& dict) {
    Check(Run(dict, /*is_long=*/true,
              [](const TensorDict& own) { return own.Flush(); }),
          Subject::kFile);
  });
  module.def("close", [](const TensorDict& dict) {
    if (!dict.backend().capabilities().in_one_file) return false;
    AwaitSoleAccess();
    Check(CloseH5(dict), Subject::kFile);
    return true;
  });
}

}  // namespace tdict::python
