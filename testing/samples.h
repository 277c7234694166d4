// Dicts to save.

#ifndef TDICT_TESTING_SAMPLES_H_
#define TDICT_TESTING_SAMPLES_H_

#include <cstdint>

#include "tdict/tensordict/tensordict.h"

namespace tdict {

// What a format can hold beyond dense tensors of NumPy's dtypes in nested
// dicts.
struct Abilities {
  bool bfloat16 = true;
  bool complex128 = true;
  bool values = true;  // Non-tensor leaves.
  bool nested = true;
  bool lazy_stacks = true;
};

// One of everything that `abilities` allow. The stored fixtures hold this dict,
// so it must never change.
TensorDict SampleDict(const Abilities& abilities = {});

// Random keys, dtypes, shapes, strides and bits.
TensorDict RandomDict(uint64_t seed, const Abilities& abilities = {});

// A dict with episode boundaries, and attributes of every kind of value.
TensorDict AnnotatedDict();

}  // namespace tdict

#endif  // TDICT_TESTING_SAMPLES_H_
