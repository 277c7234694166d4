#ifndef TDICT_PYTHON_BINDING_ROW_STAGE_H_
#define TDICT_PYTHON_BINDING_ROW_STAGE_H_

#include <optional>
#include <vector>

#include "tdict/python/binding/errors.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::python {

// A row of a replay buffer that is made once. Copying each array of a Python
// row into it is several times quicker than making a dict of those arrays.
class RowStage {
 public:
  // `row` is in memory, and has dense, contiguous leaves.
  explicit RowStage(TensorDict row);

  const TensorDict& row() const { return row_; }

  // Copies `data` into row(). Returns false unless it is a Python dict or a
  // plain TensorDict of plain arrays, with exactly the row's keys, dtypes and
  // shapes.
  bool Fill(nb::handle data) const;

 private:
  struct Member;

  TensorDict row_;
  std::vector<Member> members_;
};

struct RowStage::Member {
  nb::object name;
  Tensor leaf;
  std::optional<RowStage> child;
};

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_ROW_STAGE_H_
