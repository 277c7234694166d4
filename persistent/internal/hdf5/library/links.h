// The names in an HDF5 group, and their order. All of it but IsLinkName() needs
// the library lock.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LINKS_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LINKS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hdf5.h"
#include "tdict/persistent/internal/hdf5/library/library.h"

namespace tdict::internal::h5 {

// Whether HDF5 would take `name` for one name, and not for a path.
bool IsLinkName(std::string_view name);
absl::Status CheckLinkName(std::string_view name);

// In the order that StoreOrder() gave, and then of creation where the group
// records that, or else of the alphabet.
absl::StatusOr<std::vector<std::string>> ListLinks(hid_t group);

// HDF5 puts a link that is renamed or replaced last, and this puts it back. It
// leaves no attribute where the order is right without one.
absl::Status StoreOrder(hid_t group, absl::Span<const std::string> names);

// Raises the version of our `group` to what its new member `object` needs.
absl::Status NoteVersion(hid_t group, hid_t object);

// Owns an object that was just made without a name, for AddLink() to give it
// one.
//
// HDF5 marks such an object to be deleted on closing, and lifts the mark when
// its count of links rises from 0. But a header that left the cache comes back
// with a count of 1, and the object would then be deleted under its link. So it
// is counted as linked from the start.
absl::StatusOr<Id> OwnUnlinked(hid_t object, std::string_view action);

absl::StatusOr<Id> CreateUnlinkedGroup(hid_t file);

// Once for each object of OwnUnlinked(). Calls NoteVersion().
absl::Status AddLink(hid_t group, const std::string& name, hid_t object);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_LINKS_H_
