#ifndef TDICT_PERSISTENT_H5_WIRE_H_
#define TDICT_PERSISTENT_H5_WIRE_H_

#include "tdict/serialization/wire.h"

namespace tdict {

// Lets an HDF5 dict, or any view or selection of one, travel as its file and
// group. Put it among the codecs of both the sender and the receiver.
//
// Sending flushes the dict. The receiver opens the file with the sender's
// access and options, and never creates or empties it. HDF5's lock still
// applies, so while one process has a file open for writing, no other can
// receive it: close it first, or share a dict that was opened read-only.
WireCodec H5WireCodec();

}  // namespace tdict

#endif  // TDICT_PERSISTENT_H5_WIRE_H_
