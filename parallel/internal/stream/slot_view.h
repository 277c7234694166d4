#ifndef TDICT_PARALLEL_INTERNAL_STREAM_SLOT_VIEW_H_
#define TDICT_PARALLEL_INTERNAL_STREAM_SLOT_VIEW_H_

#include <cstddef>

#include "tdict/tensordict/tensordict.h"

namespace tdict::internal {

// Its address stands for the type.
template <typename Struct>
inline char struct_tag = 0;

// One slot of a stream, as a dict and perhaps as a struct.
struct SlotView {
  // Null unless the slot's layout is that of Struct.
  template <typename Struct>
  Struct* As() const {
    return tag == &struct_tag<Struct> ? reinterpret_cast<Struct*>(data)
                                      : nullptr;
  }

  TensorDict dict;
  std::byte* data = nullptr;
  const char* tag = nullptr;
};

}  // namespace tdict::internal

#endif  // TDICT_PARALLEL_INTERNAL_STREAM_SLOT_VIEW_H_
