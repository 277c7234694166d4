#include "tdict/tools/cli/output/values.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict::cli {
namespace {

class Printer {
 public:
  Printer(std::string name, int64_t edge, int64_t most)
      : name_(std::move(name)), edge_(edge), budget_(most) {}

  // `view` holds only the leaf, and has all its dimensions as batch size.
  absl::Status Add(TensorDict view, size_t depth) {
    if (view.rank() == 0) {
      TDICT_ASSIGN_OR_RETURN(const Tensor element, view.GetTensor(name_));
      text_ += Scalar(element.dtype(), element.data()).ToString();
      --budget_;
      return absl::OkStatus();
    }
    // One read of a few elements costs about what one read of a single one
    // does.
    if (view.backend().capabilities().get_copies &&
        internal::Product(view.batch_size()) <= 1 << 16) {
      TDICT_ASSIGN_OR_RETURN(view, view.Materialize());
    }
    const int64_t size = view.batch_size()[0];
    const std::string separator =
        view.rank() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (budget_ <= 0) {
        text_ += "...";
        break;
      }
      if (i == edge_ && size - edge_ > edge_) {
        text_ += "..." + separator;
        i = size - edge_;
      }
      TDICT_ASSIGN_OR_RETURN(const TensorDict row, view.Index({i}));
      TDICT_RETURN_IF_ERROR(Add(row, depth + 1));
    }
    text_ += ']';
    return absl::OkStatus();
  }

  const std::string& text() const { return text_; }

 private:
  std::string name_;
  int64_t edge_;
  int64_t budget_;
  std::string text_;
};

}  // namespace

absl::StatusOr<std::string> ElementsText(const Place& dense, int64_t most) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict view,
                         dense.parent.backend().Isolate(dense.name));
  const int64_t count = internal::Product(view.batch_size());
  if (count == 0) return "[]";
  Printer printer(dense.name, count > most ? 3 : count, most);
  TDICT_RETURN_IF_ERROR(printer.Add(view, 0));
  return printer.text();
}

}  // namespace tdict::cli
