#include "tdict/persistent/internal/hdf5/dict/h5_inspection.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/dict/h5_backend.h"
#include "tdict/persistent/internal/hdf5/leaves/dense_leaf.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

absl::StatusOr<H5Entry> FindH5Entry(const TensorDict& dict,
                                    std::string_view name) {
  TDICT_ASSIGN_OR_RETURN(const h5::H5Backend* backend, h5::H5Backend::Of(dict));
  TDICT_ASSIGN_OR_RETURN(h5::Member member, backend->group()->FindApart(name));
  if (member.group == nullptr) return H5Entry{.bytes = member.leaf->Mapped()};
  return H5Entry{.child = TensorDict(
                     std::make_shared<h5::H5Backend>(std::move(member.group)))};
}

std::optional<Compressed> FindH5Compression(const TensorDict& dict,
                                            std::string_view name) {
  const h5::H5Backend* backend = h5::H5Backend::Of(dict).value_or(nullptr);
  if (backend == nullptr) return std::nullopt;
  const h5::LibraryLock lock;
  const h5::Member member = backend->group()
                                ->Find(name, h5::Group::Use::kLook)
                                .value_or(h5::Member());
  const hid_t dataset = member.leaf ? member.leaf->element_dataset() : -1;
  if (dataset < 0) return std::nullopt;
  const h5::Id properties(H5Dget_create_plist(dataset));
  const int count = H5Pget_nfilters(properties.get());
  if (count <= 0) return std::nullopt;
  std::vector<std::string> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i)
    names.push_back(h5::FilterName(H5Pget_filter2(
        properties.get(), i, nullptr, nullptr, nullptr, 0, nullptr, nullptr)));
  return Compressed{absl::StrJoin(names, ", "),
                    static_cast<int64_t>(H5Dget_storage_size(dataset))};
}

}  // namespace tdict::internal
