#ifndef TDICT_PERSISTENT_H5_WIRE_H_
#define TDICT_PERSISTENT_H5_WIRE_H_

#include "tdict/serialization/wire.h"

namespace tdict {

// A codec that sends an HDF5 dict, or any view or selection of one, as a
// reference to its file and group instead of as data. Add it to the `codecs`
// option of both the sender and the receiver.
//
// Sending flushes the dict. The receiver opens the file with the sender's
// access and options, and never creates or truncates it. HDF5's lock still
// applies, so no other process can receive a file that is open for writing:
// close it first, or send a dict that was opened read-only.
WireCodec H5WireCodec();

}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_WIRE_H_
