// Turns the pickle of a torch.save file into a tree.

#ifndef TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_READER_H_
#define TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_READER_H_

#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/serialization/internal/pickle/torch_storages.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/key.h"

namespace tdict::internal {

struct TorchContents {
  // Of any kind.
  Node root;
  // With `stand_ins`: the key of each leaf that lies in a storage, and the key
  // of that storage.
  std::vector<std::pair<Key, std::string_view>> users;
};

// With `stand_ins`, a tensor that would have to be copied holds zeros.
absl::StatusOr<TorchContents> ReadTorchPickle(TorchStorages& file,
                                              bool stand_ins);

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_READER_H_
