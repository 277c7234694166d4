#include "absl/status/statusor.h"
#include "tdict/parallel/internal/stream/slot_layout.h"
#include "tdict/parallel/stream.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

StreamLayout::StreamLayout(const Schema& schema)
    : example_(internal::RepeatedZeros({}, schema)) {}

absl::StatusOr<internal::SlotLayout> StreamLayout::Place() const {
  TDICT_RETURN_IF_ERROR(example_.status());
  return tag_ == nullptr
             ? internal::SlotLayout::Packed(*example_)
             : internal::SlotLayout::AsPlaced(*example_, struct_size_, tag_);
}

}  // namespace tdict
