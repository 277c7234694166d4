// The conversions that make the leaves of different episodes alike.

#ifndef TDICT_IO_INTERNAL_EPISODES_FRAMES_H_
#define TDICT_IO_INTERNAL_EPISODES_FRAMES_H_

#include <memory>

#include "tdict/tensordict/internal/backends/projection.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Whether the first row of `leaf`, which has a row, is an encoded image: a
// string that is not text, or uint8 that holds a JPEG or PNG and then zeros.
bool StartsWithFrame(const Entry& leaf);

// Turns strings, sequences, or the rows of a dense leaf into the components of
// a nested leaf, which is jagged if they have one dimension. A row that holds a
// JPEG or PNG loses the zeros that follow the image. Any other row is kept
// whole.
std::shared_ptr<const Conversion> ToComponents();

// Turns bytes, whose last dimension is one element, into elements of `dtype`.
std::shared_ptr<const Conversion> FromBytes(DType dtype);

}  // namespace tdict::internal

#endif  // TDICT_IO_INTERNAL_EPISODES_FRAMES_H_
