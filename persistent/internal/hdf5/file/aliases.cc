#include "tdict/persistent/internal/hdf5/file/aliases.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tdict/persistent/internal/hdf5/file/driver.h"
#include "tdict/persistent/internal/hdf5/library/attributes.h"
#include "tdict/persistent/internal/hdf5/library/library.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal::h5 {
namespace {

constexpr std::string_view kAction = "survey the links of a file";

}  // namespace

absl::StatusOr<Aliases> Aliases::Survey(hid_t file) {
  using Links = std::vector<std::pair<std::string, H5L_info_t>>;
  Links links;
  const H5L_iterate_t add = [](hid_t, const char* path, const H5L_info_t* info,
                               void* list) -> herr_t {
    static_cast<Links*>(list)->emplace_back(absl::StrCat("/", path), *info);
    return 0;
  };
  TDICT_RETURN_IF_ERROR(Check(
      H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, add, &links), kAction));
  Aliases aliases;
  aliases.AddObject(file, "/");
  for (const auto& [path, info] : links) {
    if (info.type == H5L_TYPE_SOFT)
      TDICT_RETURN_IF_ERROR(aliases.AddSoftLink(file, path, info.u.val_size));
    if (info.type == H5L_TYPE_HARD) aliases.AddObject(file, path);
  }
  return aliases;
}

void Aliases::AddObject(hid_t file, const std::string& path) {
  if (has_references_) return;
  // What cannot be read might hold any.
  const Id object(H5Oopen(file, path.c_str(), H5P_DEFAULT));
  has_references_ =
      !object.valid() || HasReferenceAttribute(object.get()).value_or(true) ||
      (H5Iget_type(object.get()) == H5I_DATASET &&
       H5Tdetect_class(Id(H5Dget_type(object.get())).get(), H5T_REFERENCE) > 0);
}

absl::Status Aliases::AddSoftLink(hid_t file, const std::string& path,
                                  size_t target_size) {
  std::string target(target_size, '\0');
  TDICT_RETURN_IF_ERROR(Check(
      H5Lget_val(file, path.c_str(), target.data(), target.size(), H5P_DEFAULT),
      kAction));
  target.resize(std::min(target.find('\0'), target.size()));
  const std::string start =
      target.starts_with('/') ? "/" : path.substr(0, path.rfind('/') + 1);
  TDICT_ASSIGN_OR_RETURN(const Id within_file,
                         MakeLinkAccess(/*follow_external=*/false));
  Id group(H5Oopen(file, start.c_str(), within_file.get()));
  const std::vector<std::string> names =
      absl::StrSplit(target, '/', absl::SkipEmpty());
  for (size_t i = 0; i < names.size() && group.valid(); ++i) {
    TDICT_ASSIGN_OR_RETURN(std::string identity, IdentityOf(group.get()));
    through_[{std::move(identity), names[i]}].push_back(path);
    group = Id(H5Oopen(group.get(), names[i].c_str(), within_file.get()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Aliases::Through(
    hid_t group, const std::string& name) const {
  TDICT_ASSIGN_OR_RETURN(std::string identity, IdentityOf(group));
  const auto found = through_.find({std::move(identity), name});
  return found != through_.end() ? found->second : std::vector<std::string>();
}

}  // namespace tdict::internal::h5
