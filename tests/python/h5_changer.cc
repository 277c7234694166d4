// Makes one change to an HDF5 file for the Python tests. A KEY has slashes
// between its names, and the empty one is the root.
//
//   h5_changer PATH append KEY        appends the group's first two rows
//   h5_changer PATH write KEY         writes a leaf's last row over its first
//   h5_changer PATH set KEY           binds the key to a tensor of sevens
//   h5_changer PATH append_zeros ""   reads nothing, and appends one row
//   h5_changer PATH rename KEY KEY
//   h5_changer PATH delete KEY
//
// The first two print how many rows the group had. If tdict refuses, the exit
// status is 3.
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_split.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/ops.h"

namespace tdict {
namespace {

Key ParseKey(const std::string& text) {
  const std::vector<std::string> names =
      absl::StrSplit(text, '/', absl::SkipEmpty());
  return Key(names);
}

absl::StatusOr<TensorDict> ParentOf(const TensorDict& root, const Key& key) {
  return root.GetDict(Key(key.names().first(key.size() - 1)));
}

void PrintLength(const TensorDict& group) {
  std::cout << (group.rank() == 0 ? 0 : group.batch_size()[0]) << '\n';
}

absl::Status AppendFirstRows(TensorDict& group) {
  PrintLength(group);
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, group.Index({Slice(0, 2)}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict rows, first.Materialize());
  return AppendH5(group, rows);
}

absl::Status AppendZeros(TensorDict& group) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict first, group.Index({Slice(0, 1)}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict rows, ZerosLike(first));
  return AppendH5(group, rows);
}

absl::Status WriteLastRowOverFirst(const TensorDict& root, const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent, ParentOf(root, key));
  PrintLength(parent);
  TDICT_ASSIGN_OR_RETURN(const Entry row, root.GetAt(key, {-1}));
  if (row.kind() == EntryKind::kOpaque)
    return absl::InvalidArgumentError("an opaque leaf has no rows");
  return root.WriteAt(key, {0}, row);
}

absl::Status SetSevens(TensorDict& root, const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict parent, ParentOf(root, key));
  TDICT_ASSIGN_OR_RETURN(const Tensor sevens,
                         Tensor::Full(DType::kUInt8, parent.batch_size(), 7));
  return root.Set(key, sevens);
}

absl::Status Change(const std::string& path, const std::string& call,
                    const Key& key, const Key& destination) {
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict, OpenH5(path, {.access = Access::kReadWrite,
                                     .subtree = call == "append" ? key : Key(),
                                     .sync = false}));
  absl::Status status = absl::InvalidArgumentError("there is no such call");
  if (call == "append") status = AppendFirstRows(dict);
  if (call == "append_zeros") status = AppendZeros(dict);
  if (call == "write") status = WriteLastRowOverFirst(dict, key);
  if (call == "set") status = SetSevens(dict, key);
  if (call == "rename") status = dict.Rename(key, destination);
  if (call == "delete") status = dict.Delete(key);
  status.Update(CloseH5(dict));
  return status;
}

}  // namespace

}  // namespace tdict

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) return 2;
  const absl::Status status =
      tdict::Change(argv[1], argv[2], tdict::ParseKey(argv[3]),
                    tdict::ParseKey(argv[argc - 1]));
  if (status.ok()) return 0;
  std::cerr << status << '\n';
  return 3;
}
