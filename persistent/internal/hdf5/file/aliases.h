// The other ways in which the objects of an HDF5 file are reached: soft links
// and references. Changing a link can alter what they lead to. All of it needs
// the library lock.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_FILE_ALIASES_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_FILE_ALIASES_H_

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"

namespace tdict::internal::h5 {

class Aliases {
 public:
  // Visits every link and object of the file.
  static absl::StatusOr<Aliases> Survey(hid_t file);

  // Whether any dataset or attribute holds references to objects.
  bool has_references() const { return has_references_; }

  // The paths of the soft links that lead through the link `name` of `group`.
  absl::StatusOr<std::vector<std::string>> Through(
      hid_t group, const std::string& name) const;

 private:
  absl::Status AddSoftLink(hid_t file, const std::string& path,
                           size_t target_size);
  void AddObject(hid_t file, const std::string& path);

  bool has_references_ = false;
  // By the identity of a group, and a name in it.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>>
      through_;
};

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_FILE_ALIASES_H_
