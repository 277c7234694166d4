#include "tdict/persistent/internal/hdf5/dict/h5_location.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/dict/h5_backend.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using h5::H5Backend;

void ListKept(const h5::KeptKeys& kept, const Key& prefix,
              std::vector<Key>& keys) {
  for (const auto& [name, below] : kept.members) {
    if (below == nullptr || below->members.empty()) {
      keys.push_back(prefix.Child(name));
    } else {
      ListKept(*below, prefix.Child(name), keys);
    }
  }
}

// The inverse. A key that ends at a child keeps nothing within it.
std::shared_ptr<const h5::KeptKeys> KeepListed(
    absl::Span<const absl::Span<const std::string>> keys) {
  std::map<std::string_view, std::vector<absl::Span<const std::string>>> tails;
  for (const absl::Span<const std::string> names : keys) {
    if (!names.empty()) tails[names[0]].push_back(names.subspan(1));
  }
  auto kept = std::make_shared<h5::KeptKeys>();
  for (const auto& [name, below] : tails)
    kept->members.emplace(name, KeepListed(below));
  return kept;
}

// A window may go on past the batch size. Each read checks those dimensions,
// and here it is enough that they cannot overflow.
bool IsValid(const Window& window, Dims batch_size) {
  constexpr int64_t kLargestSize = int64_t{1} << 48;
  if (window.origin.size() > kMaxRank || !CountElements(window.shape()).ok())
    return false;
  for (int a = 0; a < std::ssize(window.axes); ++a) {
    const int dim = window.axes[a].base_dim;
    if (dim == Window::kNew ? window.axes[a].step != 0
                            : dim < 0 || dim >= std::ssize(window.origin) ||
                                  window.AxisOf(dim) != a)
      return false;
  }
  for (int d = 0; d < std::ssize(window.origin); ++d) {
    const int64_t size =
        d < std::ssize(batch_size) ? batch_size[d] : kLargestSize;
    const Window::Axis axis =
        window.AxisOf(d) < 0 ? Window::Axis{} : window.axes[window.AxisOf(d)];
    const absl::int128 first = window.origin[d];
    const absl::int128 last = first + absl::int128(axis.size - 1) * axis.step;
    if (axis.step < -kLargestSize || axis.step > kLargestSize) return false;
    if (axis.size > 0 &&
        (std::min(first, last) < 0 || std::max(first, last) >= size))
      return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<H5Location> LocateH5(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const H5Backend* backend, H5Backend::Of(dict));
  const h5::Group& group = *backend->group();
  const std::optional<Key>& key = group.key();
  if (!key)
    return Precondition(
        "this HDF5 group was deleted or replaced, so no other process can open "
        "it; use Materialize()");
  TDICT_RETURN_IF_ERROR(dict.Flush());
  const h5::Session& session = *group.session();
  H5Location location{.path = session.options().follow_external
                                  ? session.given_path()
                                  : session.path(),
                      .options = session.options(),
                      .names = backend->names(),
                      .locked = backend->is_locked()};
  location.options.subtree = *key;
  location.options.batch_size = group.batch_size();
  if (const std::optional<H5Backend::Lens>& lens = backend->lens()) {
    location.window = lens->window;
    if (lens->kept != nullptr)
      ListKept(*lens->kept, {}, location.keys.emplace());
  }
  return location;
}

absl::StatusOr<FileInfo> StatH5(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const H5Backend* backend, H5Backend::Of(dict));
  return backend->group()->session()->Stat();
}

absl::StatusOr<TensorDict> ReopenH5(const H5Location& location) {
  TDICT_ASSIGN_OR_RETURN(TensorDict dict,
                         OpenH5(location.path, location.options));
  TDICT_ASSIGN_OR_RETURN(const H5Backend* whole, H5Backend::Of(dict));
  if (const size_t rank = location.window ? location.window->axes.size()
                                          : dict.batch_size().size();
      !location.names.empty() && location.names.size() != rank)
    return Invalid(location.names.size(), " names cannot name ", rank,
                   " dimensions");
  if (location.window || location.keys) {
    H5Backend::Lens lens{
        .window = location.window.value_or(Window::Whole(dict.batch_size()))};
    if (!IsValid(lens.window, dict.batch_size()))
      return Invalid("the window does not fit batch size ",
                     ShapeToString(dict.batch_size()));
    if (location.keys) {
      std::vector<absl::Span<const std::string>> keys;
      for (const Key& key : *location.keys) {
        if (key.size() > kMaxDepth + 1 || !dict.Contains(key))
          return NotFound(Printable(location.path), " has no key ", key);
        keys.push_back(key.names());
      }
      lens.kept = KeepListed(keys);
    }
    dict = TensorDict(std::make_shared<H5Backend>(
        whole->group(), std::move(lens), location.names));
  } else if (!whole->group()->session()->writable()) {
    // Such a dict can have other names than its file, which stays unchanged.
    TDICT_RETURN_IF_ERROR(dict.backend().ChangeShape(
        dict.batch_size(), location.names, Phase::kCommit));
  }
  if (location.locked) dict.Lock();
  return dict;
}

}  // namespace tdict::internal
