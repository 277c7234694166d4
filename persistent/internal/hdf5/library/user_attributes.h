// Stores any attribute of a dict or leaf in HDF5. A value for which HDF5 has no
// type becomes JSON text. All of it needs the library lock.

#ifndef TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_USER_ATTRIBUTES_H_
#define TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_USER_ATTRIBUTES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hdf5.h"
#include "tdict/tensordict/internal/attributes.h"

namespace tdict::internal::h5 {

// The attribute `name`, which exists. It is opaque if it cannot be read.
Attribute ReadAnyAttribute(hid_t object, const std::string& name);

// All the attributes of `object` that are not tdict's own.
absl::StatusOr<Attributes> ReadUserAttributes(hid_t object);

// Refuses an attribute that WriteAnyAttribute() could not store for a user.
absl::Status CheckUserAttribute(const Attribute& attribute);

// Adds or replaces an attribute. One that is opaque and has no stored form is
// left out: a null in its place would mislead the programs that know it.
absl::Status WriteAnyAttribute(hid_t object, const Attribute& attribute);

// Removes what WriteAnyAttribute() wrote, if anything.
absl::Status RemoveAnyAttribute(hid_t object, const std::string& name);

}  // namespace tdict::internal::h5

#endif  // TDICT_PERSISTENT_INTERNAL_HDF5_LIBRARY_USER_ATTRIBUTES_H_
