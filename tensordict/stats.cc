#include "tdict/tensordict/stats.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/moments.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/walk.h"

namespace tdict {
namespace {

using internal::Array;
using internal::Moments;
using internal::Piece;

constexpr int64_t kPieceBytes = int64_t{1} << 20;

absl::Status AddPieces(const Array& array, Moments& moments) {
  return internal::ForEachPiece(
      {&array}, kPieceBytes, [&](size_t, Piece piece) {
        TDICT_ASSIGN_OR_RETURN(const Tensor elements, array.Read(piece));
        return moments.Add(elements);
      });
}

// Adds all the elements of the nested leaf `name`, which has `size` components.
absl::Status AddNested(const TensorDict& dict, const std::string& name,
                       int64_t size, Moments& moments) {
  constexpr int64_t kComponents = 256;
  for (int64_t first = 0; first < size; first += kComponents) {
    TDICT_ASSIGN_OR_RETURN(
        const Entry part,
        dict.GetAt(name, {Slice(first, first + kComponents)}));
    // Those members of a lazy stack may all have one shape.
    const auto* nested = part.As<NestedTensor>();
    if (nested == nullptr) {
      TDICT_RETURN_IF_ERROR(AddPieces(Array(*part.As<Tensor>()), moments));
      continue;
    }
    TDICT_ASSIGN_OR_RETURN(const NestedTensor packed, nested->Packed());
    TDICT_RETURN_IF_ERROR(AddPieces(Array(packed.values()), moments));
  }
  return absl::OkStatus();
}

class Collector {
 public:
  explicit Collector(size_t batch_rank) : batch_rank_(batch_rank) {}

  // Notes the tensors at and below `dict`, and reads the nested ones.
  absl::Status Visit(const TensorDict& dict, const Key& prefix) {
    TDICT_RETURN_IF_ERROR(internal::CheckMembersAlike(dict));
    TDICT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           dict.backend().Keys());
    for (const std::string& name : names)
      TDICT_RETURN_IF_ERROR(
          internal::Annotate(VisitEntry(dict, prefix.Child(name)), Key(name)));
    return absl::OkStatus();
  }

  // Reads the dense tensors together, so that each file is opened once.
  absl::Status ReadDense() {
    std::vector<const Array*> arrays;
    arrays.reserve(leaves_.size());
    for (const Leaf& leaf : leaves_) arrays.push_back(&leaf.array);
    return internal::ForEachPiece(
        arrays, kPieceBytes, [&](size_t i, Piece piece) {
          TDICT_ASSIGN_OR_RETURN(
              const Tensor elements,
              internal::Annotate(arrays[i]->Read(piece), leaves_[i].key));
          return leaves_[i].moments.Add(elements);
        });
  }

  absl::StatusOr<TensorDict> Finish() const {
    constexpr std::array kNames = {"count", "mean", "std", "min", "max"};
    std::array<TensorDict, kNames.size()> figures;
    for (const Leaf& leaf : leaves_) {
      TDICT_ASSIGN_OR_RETURN(const internal::Summary summary,
                             leaf.moments.Finish());
      for (size_t i = 0;
           const Tensor& figure :
           {summary.count, summary.mean, summary.std, summary.min, summary.max})
        TDICT_RETURN_IF_ERROR(figures[i++].Set(leaf.key, figure));
    }
    TensorDict result;
    for (size_t i = 0; i < kNames.size(); ++i)
      TDICT_RETURN_IF_ERROR(result.Set(kNames[i], figures[i]));
    return result;
  }

 private:
  struct Leaf {
    Key key;
    Moments moments;
    Array array;  // Empty for a nested leaf.
  };

  absl::Status VisitEntry(const TensorDict& dict, const Key& key) {
    const std::string& name = key.names().back();
    TDICT_ASSIGN_OR_RETURN(const EntryInfo info, dict.Describe(name));
    if (info.kind == EntryKind::kDict) {
      TDICT_ASSIGN_OR_RETURN(const TensorDict child, dict.GetDict(name));
      return Visit(child, key);
    }
    if (info.kind == EntryKind::kNested) {
      TDICT_ASSIGN_OR_RETURN(Moments moments,
                             Moments::Create(info.dtype, {}, kPieceBytes));
      TDICT_RETURN_IF_ERROR(AddNested(dict, name, info.shape[0], moments));
      leaves_.push_back({key, std::move(moments)});
    } else if (info.kind == EntryKind::kTensor) {
      TDICT_ASSIGN_OR_RETURN(
          Moments moments,
          Moments::Create(info.dtype,
                          {info.shape.begin() + batch_rank_, info.shape.end()},
                          internal::Product(info.shape)));
      TDICT_ASSIGN_OR_RETURN(TensorDict alone, dict.backend().Isolate(name));
      leaves_.push_back(
          {key, std::move(moments), Array(std::move(alone), name, info.dtype)});
    }
    return absl::OkStatus();
  }

  size_t batch_rank_;
  std::vector<Leaf> leaves_;
};

}  // namespace

absl::StatusOr<TensorDict> Stats(const TensorDict& dict) {
  if (dict.rank() == 0)
    return internal::Invalid(
        "the dict has no batch dimension to take statistics over; choose a "
        "child that has one, or use SetBatchSize()");
  Collector collector(dict.batch_size().size());
  TDICT_RETURN_IF_ERROR(collector.Visit(dict, {}));
  TDICT_RETURN_IF_ERROR(collector.ReadDense());
  return collector.Finish();
}

}  // namespace tdict
