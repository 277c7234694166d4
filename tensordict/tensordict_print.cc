// The printed tree of a dict.
#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/text.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {
namespace {

constexpr size_t kMostEntries = 50;
constexpr size_t kMostMembers = 3;

std::string Sizes(const Shape& shape, const DimNames& names) {
  std::string text = "[";
  for (size_t d = 0; d < shape.size(); ++d) {
    absl::StrAppend(&text, d > 0 ? ", " : "",
                    d < names.size() && names[d]
                        ? internal::Printable(*names[d]) + "="
                        : "",
                    shape[d] < 0 ? "*" : absl::StrCat(shape[d]));
  }
  return text + "]";
}

void AppendDict(const TensorDict& dict, const std::string& indent,
                std::string& text);

absl::Status AppendEntry(const TensorDict& dict, const std::string& name,
                         const std::string& indent, std::string& text) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(name));
  if (info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested) {
    absl::StrAppend(&text, info.kind == EntryKind::kNested ? "nested " : "",
                    info.dtype, Sizes(info.shape, {}));
    return absl::OkStatus();
  }
  if (info.kind == EntryKind::kNonTensor &&
      dict.backend().capabilities().get_copies) {
    absl::StrAppend(&text, "non-tensor", Sizes(info.shape, {}));
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const Entry entry, dict.Get(name));
  if (const auto* child = entry.As<TensorDict>()) {
    AppendDict(*child, indent, text);
  } else {
    text += entry.ToString();
  }
  return absl::OkStatus();
}

void AppendDict(const TensorDict& dict, const std::string& indent,
                std::string& text) {
  const auto* stack = internal::LazyStackBackend::Of(dict);
  const std::string inner = indent + "  ";
  const auto append_rest = [&](size_t count, size_t shown) {
    if (count > shown)
      absl::StrAppend(&text, "\n", inner, "... and ", count - shown, " more");
  };
  absl::StrAppend(&text, stack != nullptr ? "LazyStack" : "TensorDict",
                  Sizes(dict.batch_size(), dict.backend().names()),
                  dict.is_locked() ? " locked" : "");
  if (stack != nullptr) {
    absl::StrAppend(&text, " along ", stack->stack_dim());
    for (size_t i = 0; i < std::min(stack->members().size(), kMostMembers);
         ++i) {
      absl::StrAppend(&text, "\n", inner, i, ": ");
      AppendDict(stack->members()[i], inner, text);
    }
    return append_rest(stack->members().size(), kMostMembers);
  }
  const absl::StatusOr<std::vector<std::string>> names = dict.backend().Keys();
  if (!names.ok())
    return absl::StrAppend(&text, " <", names.status().message(), ">");
  for (size_t i = 0; i < std::min(names->size(), kMostEntries); ++i) {
    absl::StrAppend(&text, "\n", inner, internal::Printable((*names)[i]), ": ");
    if (const absl::Status status = AppendEntry(dict, (*names)[i], inner, text);
        !status.ok())
      absl::StrAppend(&text, "<", status.message(), ">");
  }
  append_rest(names->size(), kMostEntries);
}

}  // namespace

std::string TensorDict::ToString() const {
  std::string text;
  AppendDict(*this, "", text);
  return text;
}

std::string Entry::ToString() const {
  if (const auto* tensor = As<Tensor>()) return tensor->ToString();
  if (const auto* nested = As<NestedTensor>()) return nested->ToString();
  if (const auto* dict = As<TensorDict>()) return dict->ToString();
  if (const auto* values = As<NonTensor>())
    return values->is_uniform() ? values->at(0).ToString()
                                : "non-tensor" + Sizes(values->shape(), {});
  return absl::StrCat("opaque (",
                      internal::Printable(As<Opaque>()->description), ")");
}

}  // namespace tdict
