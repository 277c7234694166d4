// Which steps around a drawn row a sample takes of each key.

#ifndef TDICT_PARALLEL_KEY_WINDOW_H_
#define TDICT_PARALLEL_KEY_WINDOW_H_

#include <cstdint>

#include "tdict/tensordict/key.h"

namespace tdict {

// Takes `before` + 1 + `after` consecutive steps of the entry at `key`, which
// may be a child, around each drawn row. The entry gains a dimension for them,
// after the first. Steps outside the row's episode repeat its first or last
// step. The sample has a mask for them, a bool[count, steps] that is true
// within the episode, at the same key below the options' `mask_key`.
//
// A stack of four frames is {"pixels", 3, 0}, and a chunk of sixteen actions is
// {"action", 0, 15}.
struct KeyWindow {
  Key key;
  int64_t before = 0;
  int64_t after = 0;
};

}  // namespace tdict

#endif  // TDICT_PARALLEL_KEY_WINDOW_H_
