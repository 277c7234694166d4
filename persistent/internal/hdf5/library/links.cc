#include "tdict/persistent/internal/hdf5/library/links.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {

bool IsLinkName(std::string_view name) {
  return !name.empty() && name != "." &&
         name.find_first_of(std::string_view("/\0", 2)) ==
             std::string_view::npos;
}

absl::Status CheckLinkName(std::string_view name) {
  if (IsLinkName(name)) return absl::OkStatus();
  return Invalid("HDF5 cannot hold the key ", Quote(name),
                 ": a name cannot be empty or \".\", or have a slash or a NUL");
}

absl::StatusOr<std::vector<std::string>> ListLinks(hid_t group) {
  constexpr std::string_view kAction = "list a group";
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Gget_create_plist(group), kAction));
  unsigned tracking = 0;
  TDICT_RETURN_IF_ERROR(
      Check(H5Pget_link_creation_order(properties.get(), &tracking), kAction));
  std::vector<std::string> names;
  const H5L_iterate_t add = [](hid_t, const char* name, const H5L_info_t*,
                               void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  TDICT_RETURN_IF_ERROR(Check(
      H5Literate(group, tracking != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME,
                 H5_ITER_INC, nullptr, add, &names),
      kAction));

  TDICT_ASSIGN_OR_RETURN(const Value order,
                         ReadAttribute(group, kOrderAttribute));
  if (const auto* joined = order.As<std::string>()) {
    absl::flat_hash_map<std::string_view, size_t> places;
    for (const std::string_view name : absl::StrSplit(*joined, '/'))
      places.emplace(name, places.size());
    std::ranges::stable_sort(names, {}, [&](const std::string& name) {
      const auto found = places.find(name);
      return found == places.end() ? places.size() : found->second;
    });
  }
  return names;
}

absl::Status StoreOrder(hid_t group, absl::Span<const std::string> names) {
  TDICT_RETURN_IF_ERROR(RemoveAttribute(group, kOrderAttribute));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> natural,
                         ListLinks(group));
  if (std::ranges::equal(natural, names)) return absl::OkStatus();
  return WriteAttribute(group, kOrderAttribute, absl::StrJoin(names, "/"));
}

absl::Status NoteVersion(hid_t group, hid_t object) {
  if (H5Iget_type(object) != H5I_DATASET ||
      !HasAttribute(object, kStackAttribute) ||
      H5Tget_class(Id(H5Dget_type(object)).get()) != H5T_OPAQUE ||
      !HasAttribute(group, kVersionAttribute))
    return absl::OkStatus();
  return WriteAttribute(group, kVersionAttribute, kNumberStackVersion);
}

absl::StatusOr<Id> OwnUnlinked(hid_t object, std::string_view action) {
  TDICT_ASSIGN_OR_RETURN(Id owned, Own(object, action));
  TDICT_RETURN_IF_ERROR(Check(H5Oincr_refcount(object), action));
  return owned;
}

absl::StatusOr<Id> CreateUnlinkedGroup(hid_t file) {
  constexpr std::string_view kAction = "create a group";
  TDICT_ASSIGN_OR_RETURN(const Id properties,
                         Own(H5Pcreate(H5P_GROUP_CREATE), kAction));
  TDICT_RETURN_IF_ERROR(Check(
      H5Pset_link_creation_order(properties.get(),
                                 H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED),
      kAction));
  TDICT_RETURN_IF_ERROR(
      Check(H5Pset_obj_track_times(properties.get(), false), kAction));
  return OwnUnlinked(H5Gcreate_anon(file, properties.get(), H5P_DEFAULT),
                     kAction);
}

absl::Status AddLink(hid_t group, const std::string& name, hid_t object) {
  constexpr std::string_view kAction = "link an entry";
  TDICT_RETURN_IF_ERROR(Check(
      H5Olink(object, group, name.c_str(), H5P_DEFAULT, H5P_DEFAULT), kAction));
  TDICT_RETURN_IF_ERROR(Check(H5Odecr_refcount(object), kAction));
  return NoteVersion(group, object);
}

}  // namespace tdict::internal::h5
