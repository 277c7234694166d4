#include "tdict/tensordict/ops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/entries.h"
#include "tdict/tensordict/internal/lazy_stack_backend.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/non_tensor_access.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::Invalid;
using internal::LazyStackBackend;
using internal::MemoryBackend;
using internal::Window;

// A leaf, which is read only if the operation asks for it.
struct Leaf {
  const TensorDict& parent;
  const TensorDict* partner;  // The parent's counterpart in a second dict.
  const Key& key;
  const EntryInfo& info;

  absl::StatusOr<Entry> Read() const {
    return parent.backend().Get(key.names().back());
  }
  absl::StatusOr<Entry> ReadPartner() const {
    return partner->backend().Get(key.names().back());
  }
  bool is_tensor() const {
    return info.kind == EntryKind::kTensor || info.kind == EntryKind::kNested;
  }
};

using MaybeEntry = absl::StatusOr<std::optional<Entry>>;
using LeafFunction = absl::FunctionRef<MaybeEntry(const Leaf&)>;

MaybeEntry Keep(absl::StatusOr<Entry> entry) {
  if (!entry.ok()) return entry.status();
  return std::optional(*std::move(entry));
}

// Rebuilds `dict` from what `function` gives for each leaf. A leaf for which it
// gives nothing is left out.
absl::StatusOr<TensorDict> MapLeaves(const TensorDict& dict,
                                     const TensorDict* partner,
                                     LeafFunction function,
                                     const Key& prefix = {}) {
  if (partner != nullptr && partner->batch_size() != dict.batch_size()) {
    return Invalid("batch sizes ", ShapeToString(dict.batch_size()), " and ",
                   ShapeToString(partner->batch_size()), " differ");
  }
  if (const auto* stack = LazyStackBackend::Of(dict)) {
    return stack->MapMembers([&](size_t i) -> absl::StatusOr<TensorDict> {
      if (partner == nullptr)
        return MapLeaves(stack->members()[i], nullptr, function, prefix);
      TDICT_ASSIGN_OR_RETURN(
          const TensorDict other,
          partner->backend().View(Window::Select(
              dict.batch_size(), stack->stack_dim(), static_cast<int64_t>(i))));
      return MapLeaves(stack->members()[i], &other, function, prefix);
    });
  }
  auto result = std::make_shared<MemoryBackend>(dict.batch_size(),
                                                dict.backend().names());
  TDICT_RETURN_IF_ERROR(result->InheritFrom(dict.backend()));
  TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                         dict.backend().Keys());
  if (partner != nullptr) {
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> others,
                           partner->backend().Keys());
    for (const std::string& name :
         others.size() > names.size() ? others : names) {
      if (!dict.Contains(name) || !partner->Contains(name))
        return Invalid("only one of the dicts has the key ",
                       prefix.Child(name));
    }
  }
  for (const std::string& name : names) {
    const Key key = prefix.Child(name);
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.backend().Describe(name));
    std::optional<Entry> mapped;
    if (info.kind == EntryKind::kDict) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
      TDICT_ASSIGN_OR_RETURN(
          const TensorDict other,
          partner != nullptr ? partner->GetDict(name) : child);
      TDICT_ASSIGN_OR_RETURN(
          mapped, MapLeaves(child, partner != nullptr ? &other : nullptr,
                            function, key));
    } else {
      TDICT_ASSIGN_OR_RETURN(
          mapped, Annotate(function({dict, partner, key, info}), key));
    }
    if (mapped) result->Put(name, *std::move(mapped));
  }
  return TensorDict(std::move(result));
}

// The dense tensor, or each component of a nested one.
absl::StatusOr<std::vector<Tensor>> Parts(const Entry& entry) {
  if (const auto* nested = entry.As<NestedTensor>()) return nested->Unbind();
  if (const auto* tensor = entry.As<Tensor>())
    return std::vector<Tensor>{*tensor};
  return Invalid(internal::KindName(entry.kind()), " is not a tensor");
}

// Applies `function` to a dense tensor, or to each component of a nested one
// and its position.
absl::StatusOr<Entry> MapParts(
    const Entry& entry,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Tensor&, int64_t)>
        function) {
  const auto* nested = entry.As<NestedTensor>();
  if (nested == nullptr) return function(*entry.As<Tensor>(), -1);
  if (nested->size() == 0) return nested->Clone();
  TDICT_ASSIGN_OR_RETURN(std::vector<Tensor> parts, nested->Unbind());
  for (int64_t i = 0; i < nested->size(); ++i) {
    TDICT_ASSIGN_OR_RETURN(parts[i], function(parts[i], i));
  }
  absl::StatusOr<NestedTensor> same_layout =
      NestedTensor::FromComponents(parts, nested->ragged_axis());
  return same_layout.ok() ? same_layout : NestedTensor::FromComponents(parts);
}

// The counterpart of what MapParts passes.
absl::StatusOr<Tensor> PartOf(const Entry& entry, int64_t position) {
  if (const auto* tensor = entry.As<Tensor>())
    return position < 0 ? *tensor : tensor->Index({position});
  if (const auto* nested = entry.As<NestedTensor>();
      nested != nullptr && position >= 0)
    return nested->Component(position);
  return Invalid("cannot pair ", internal::KindName(entry.kind()),
                 " with a tensor");
}

absl::StatusOr<TensorDict> MapTensors(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Tensor&)> function) {
  return MapLeaves(dict, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
    if (!leaf.is_tensor()) return std::nullopt;
    TDICT_ASSIGN_OR_RETURN(const Entry entry, leaf.Read());
    return Keep(MapParts(entry, [&](const Tensor& tensor, int64_t) {
      return function(tensor);
    }));
  });
}

absl::StatusOr<Entry> MapPair(const Leaf& leaf,
                              absl::FunctionRef<absl::StatusOr<Tensor>(
                                  const Tensor&, const Tensor&, int64_t)>
                                  function) {
  TDICT_ASSIGN_OR_RETURN(const Entry a, leaf.Read());
  TDICT_ASSIGN_OR_RETURN(const Entry b, leaf.ReadPartner());
  return MapParts(
      a, [&](const Tensor& tensor, int64_t position) -> absl::StatusOr<Tensor> {
        TDICT_ASSIGN_OR_RETURN(const Tensor other, PartOf(b, position));
        return function(tensor, other, position);
      });
}

// The non-tensor leaves of two dicts, with the shape of the one that has a
// value per element.
struct ValuePair {
  NonTensor a;
  NonTensor b;
  Shape shape;

  static absl::StatusOr<ValuePair> Of(const Leaf& leaf) {
    TDICT_ASSIGN_OR_RETURN(const Entry x, leaf.Read());
    TDICT_ASSIGN_OR_RETURN(const Entry y, leaf.ReadPartner());
    if (x.kind() != y.kind())
      return Invalid("cannot pair ", internal::KindName(x.kind()), " with ",
                     internal::KindName(y.kind()));
    ValuePair pair{*x.As<NonTensor>(), *y.As<NonTensor>(), {}};
    pair.shape = (pair.a.is_uniform() ? pair.b : pair.a).shape();
    if (!pair.b.is_uniform() && pair.b.shape() != pair.shape)
      return Invalid("the non-tensor values have different shapes");
    return pair;
  }
};

// `mask` with trailing dimensions of size 1, up to `rank`.
absl::StatusOr<Tensor> Aligned(const Tensor& mask, size_t rank) {
  Shape shape = mask.shape();
  shape.resize(std::max(rank, shape.size()), 1);
  return mask.Reshape(shape);
}

// The tensors of `model`, each reduced to one element repeated over the batch.
absl::StatusOr<TensorDict> Constant(const TensorDict& model,
                                    const Scalar& value) {
  return MapLeaves(model, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
    if (!leaf.is_tensor()) return std::nullopt;
    return Keep(internal::Repeated(leaf.info.dtype,
                                   leaf.info.kind == EntryKind::kTensor
                                       ? leaf.info.shape
                                       : leaf.parent.batch_size(),
                                   value));
  });
}

absl::StatusOr<bool> AnyReducesTo(const TensorDict& dict, Reduction reduction,
                                  bool wanted) {
  bool found = false;
  TDICT_RETURN_IF_ERROR(
      MapLeaves(dict, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
        if (found || !leaf.is_tensor()) return std::nullopt;
        TDICT_ASSIGN_OR_RETURN(const Entry entry, leaf.Read());
        TDICT_ASSIGN_OR_RETURN(const std::vector<Tensor> parts, Parts(entry));
        for (const Tensor& part : parts) {
          TDICT_ASSIGN_OR_RETURN(const Tensor flag, Reduce(part, reduction));
          found |= Scalar(DType::kBool, flag.data()).As<bool>() == wanted;
        }
        return std::nullopt;
      }).status());
  return found;
}

}  // namespace

absl::StatusOr<TensorDict> Apply(
    const TensorDict& dict,
    absl::FunctionRef<absl::StatusOr<Tensor>(const Key&, const Tensor&)>
        function,
    const ApplyOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      const TensorDict source,
      options.batch_size&& LazyStackBackend::Of(dict) != nullptr
          ? dict.Materialize()
          : dict);
  // The first pass lists the work, and the second puts the results in place.
  struct Job {
    TensorDict parent;
    Key key;
    std::optional<Entry> result;
  };
  std::vector<Job> jobs;
  TDICT_RETURN_IF_ERROR(
      MapLeaves(source, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
        jobs.push_back({leaf.parent, leaf.key, std::nullopt});
        return std::nullopt;
      }).status());
  const auto run = [&](int64_t i) {
    Job& job = jobs[i];
    TDICT_ASSIGN_OR_RETURN(const Entry entry,
                           job.parent.Get(job.key.names().back()));
    const bool tensor = entry.kind() == EntryKind::kTensor ||
                        entry.kind() == EntryKind::kNested;
    TDICT_ASSIGN_OR_RETURN(
        job.result,
        Annotate(tensor ? MapParts(entry,
                                   [&](const Tensor& part, int64_t) {
                                     return function(job.key, part);
                                   })
                        : internal::CloneEntry(entry),
                 job.key));
    return options.batch_size
               ? absl::OkStatus()
               : Annotate(
                     internal::CheckFits(*job.result, job.parent.batch_size()),
                     job.key);
  };
  if (options.threaded)
    TDICT_RETURN_IF_ERROR(internal::ParallelTry(std::ssize(jobs), run));
  for (int64_t i = 0; !options.threaded && i < std::ssize(jobs); ++i)
    TDICT_RETURN_IF_ERROR(run(i));
  size_t next = 0;
  TDICT_ASSIGN_OR_RETURN(
      TensorDict result,
      MapLeaves(source, nullptr, [&](const Leaf&) -> MaybeEntry {
        return std::move(jobs[next++].result);
      }));
  if (!options.batch_size) return result;
  TDICT_ASSIGN_OR_RETURN(TensorDict rebatched,
                         TensorDict::Create(*options.batch_size));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys,
                         result.Keys({.nested = true}));
  for (const Key& key : keys) {
    TDICT_ASSIGN_OR_RETURN(const Entry entry, result.Get(key));
    TDICT_RETURN_IF_ERROR(
        rebatched.Set(key, entry.kind() == EntryKind::kDict
                               ? Entry(*TensorDict::Create(*options.batch_size))
                               : entry));
  }
  return rebatched;
}

absl::StatusOr<TensorDict> Cast(const TensorDict& dict, DType dtype) {
  return MapLeaves(dict, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
    TDICT_ASSIGN_OR_RETURN(const Entry entry, leaf.Read());
    if (const auto* tensor = entry.As<Tensor>()) return Keep(tensor->To(dtype));
    if (const auto* nested = entry.As<NestedTensor>())
      return Keep(nested->To(dtype));
    return Keep(internal::CloneEntry(entry));
  });
}

absl::StatusOr<TensorDict> ZerosLike(const TensorDict& model) {
  return MapLeaves(model, nullptr, [&](const Leaf& leaf) -> MaybeEntry {
    if (leaf.info.kind == EntryKind::kTensor)
      return Keep(Tensor::Zeros(leaf.info.dtype, leaf.info.shape));
    TDICT_ASSIGN_OR_RETURN(const Entry entry, leaf.Read());
    TDICT_ASSIGN_OR_RETURN(Entry copy, internal::CloneEntry(entry));
    if (const auto* nested = copy.As<NestedTensor>())
      TDICT_RETURN_IF_ERROR(nested->Fill(0));
    return Keep(std::move(copy));
  });
}

absl::StatusOr<TensorDict> EmptyStructure(const TensorDict& model) {
  return MapLeaves(model, nullptr,
                   [](const Leaf&) -> MaybeEntry { return std::nullopt; });
}

absl::Status Fill(const TensorDict& dict, Scalar value) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict constant, Constant(dict, value));
  return dict.Write(constant);
}

absl::Status Fill(const TensorDict& dict, const Key& key, Scalar value) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict selected, dict.Select({key}));
  return Fill(selected, value);
}

absl::Status MaskedFill(const TensorDict& dict, const Tensor& mask,
                        Scalar value) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> positions,
                         internal::MaskPositions(mask, dict.batch_size()));
  TDICT_ASSIGN_OR_RETURN(const TensorDict constant, Constant(dict, value));
  // The check covers every leaf, and so every part that is then written.
  TDICT_RETURN_IF_ERROR(
      dict.backend().Write(nullptr, constant, internal::Phase::kCheck));
  // Each run of neighbours along the mask's last dimension is one write.
  const int64_t line = mask.rank() > 0 ? mask.shape().back() : 1;
  for (size_t begin = 0, end = 1; begin < positions.size(); begin = end++) {
    while (end < positions.size() && positions[end] == positions[end - 1] + 1 &&
           positions[end] % line != 0)
      ++end;
    Window run{.origin = Shape(mask.rank())};
    int64_t rest = positions[begin];
    for (int d = mask.rank(); d-- > 0; rest /= mask.shape()[d])
      run.origin[d] = rest % mask.shape()[d];
    if (mask.rank() > 0)
      run.axes.push_back(
          {mask.rank() - 1, static_cast<int64_t>(end - begin), 1});
    TDICT_ASSIGN_OR_RETURN(const TensorDict to, dict.backend().View(run));
    TDICT_ASSIGN_OR_RETURN(const TensorDict from, constant.backend().View(run));
    TDICT_RETURN_IF_ERROR(to.Write(from));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> Where(const Tensor& condition, const TensorDict& a,
                                 const TensorDict& b) {
  if (condition.dtype() != DType::kBool ||
      !internal::StartsWith(a.batch_size(), condition.shape())) {
    return Invalid(
        "a condition must be bool and have the leading dimensions of ",
        ShapeToString(a.batch_size()), ", but is ",
        internal::TypeString(condition));
  }
  // Members of a lazy stack would each need their own part of the condition.
  TDICT_ASSIGN_OR_RETURN(const TensorDict dense, a.Materialize());
  TDICT_ASSIGN_OR_RETURN(const std::vector<bool> flags,
                         condition.ToVector<bool>());
  return MapLeaves(dense, &b, [&](const Leaf& leaf) -> MaybeEntry {
    if (leaf.info.kind == EntryKind::kOpaque) return Keep(leaf.Read());
    if (leaf.is_tensor()) {
      return Keep(MapPair(leaf,
                          [&](const Tensor& x, const Tensor& y,
                              int64_t position) -> absl::StatusOr<Tensor> {
                            TDICT_ASSIGN_OR_RETURN(
                                const Tensor own,
                                PartOf(condition,
                                       condition.rank() > 0 ? position : -1));
                            TDICT_ASSIGN_OR_RETURN(const Tensor aligned,
                                                   Aligned(own, x.rank()));
                            return Where(aligned, x, y);
                          }));
    }
    TDICT_ASSIGN_OR_RETURN(const ValuePair pair, ValuePair::Of(leaf));
    if (internal::NonTensorAccess::Equal(pair.a, pair.b)) return Keep(pair.a);
    std::vector<Value> values;
    const int64_t count = internal::Product(pair.shape);
    values.reserve(count);
    for (int64_t i = 0; i < count; ++i)
      values.push_back(
          (flags[i / (count / std::ssize(flags))] ? pair.a : pair.b).at(i));
    return Keep(NonTensor::PerElement(std::move(values), pair.shape));
  });
}

absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   const TensorDict& b) {
  return MapLeaves(a, &b, [&](const Leaf& leaf) -> MaybeEntry {
    if (leaf.is_tensor())
      return Keep(MapPair(leaf, [&](const Tensor& x, const Tensor& y, int64_t) {
        return Compare(x, comparison, y);
      }));
    if (leaf.info.kind == EntryKind::kOpaque ||
        comparison > Comparison::kNotEqual)
      return std::nullopt;
    TDICT_ASSIGN_OR_RETURN(const ValuePair pair, ValuePair::Of(leaf));
    TDICT_ASSIGN_OR_RETURN(const Tensor result,
                           Tensor::Empty(DType::kBool, pair.shape));
    TDICT_ASSIGN_OR_RETURN(const absl::Span<bool> flags, result.AsSpan<bool>());
    for (int64_t i = 0; i < std::ssize(flags); ++i)
      flags[i] =
          (pair.a.at(i) == pair.b.at(i)) == (comparison == Comparison::kEqual);
    return Keep(result);
  });
}

absl::StatusOr<TensorDict> Compare(const TensorDict& a, Comparison comparison,
                                   Scalar b) {
  return MapTensors(
      a, [&](const Tensor& tensor) { return Compare(tensor, comparison, b); });
}

absl::StatusOr<TensorDict> Logical(const TensorDict& a, Logic logic,
                                   const TensorDict& b) {
  return MapLeaves(a, &b, [&](const Leaf& leaf) -> MaybeEntry {
    if (!leaf.is_tensor()) return std::nullopt;
    return Keep(MapPair(leaf, [&](const Tensor& x, const Tensor& y, int64_t) {
      return Logical(x, logic, y);
    }));
  });
}

absl::StatusOr<TensorDict> LogicalNot(const TensorDict& dict) {
  return Compare(dict, Comparison::kEqual, false);
}

absl::StatusOr<bool> All(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const bool some_false,
                         AnyReducesTo(dict, Reduction::kAll, false));
  return !some_false;
}

absl::StatusOr<bool> Any(const TensorDict& dict) {
  return AnyReducesTo(dict, Reduction::kAny, true);
}

}  // namespace tdict
