// Each collective first does whatever can fail on one rank alone. The ranks
// then compare notes, and move data only if all of them are ready for the same
// call.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/mpi/mpi_dict.h"
#include "tdict/parallel/internal/mpi/mpi_transfer.h"
#include "tdict/parallel/mpi.h"
#include "tdict/tensor/internal/kernels/cast.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::mpi {
namespace {

using internal::Invalid;
using internal::Structure;

int RankIn(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

// FNV-1a, which unlike absl::Hash is the same in every process.
uint64_t Fingerprint(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text)
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

// An error at every rank, unless all have an OK `status` and the same `call`.
// Gives the largest `size` of any.
absl::StatusOr<int64_t> Agree(const absl::Status& status, std::string_view call,
                              MPI_Comm comm, int64_t size = 0) {
  const auto fingerprint = static_cast<int64_t>(Fingerprint(call));
  // The largest complement is the complement of the smallest.
  std::array<int64_t, 4> votes = {status.ok() ? -1 : RankIn(comm), fingerprint,
                                  ~fingerprint, size};
  TDICT_RETURN_IF_ERROR(internal::Complete([&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, votes.data(), votes.size(), MPI_INT64_T,
                          MPI_MAX, comm, request);
  }));
  const auto [failed_rank, highest, lowest_complement, largest_size] = votes;
  TDICT_RETURN_IF_ERROR(status);
  if (failed_rank >= 0)
    return absl::AbortedError(
        absl::StrCat("rank ", failed_rank, " could not do its part"));
  if (highest != ~lowest_complement) {
    constexpr size_t kShown = 500;
    return Invalid("the ranks disagree about the call or the structure; rank ",
                   RankIn(comm), " has ", call.substr(0, kShown));
  }
  return largest_size;
}

std::string Describe(std::string_view call,
                     const absl::StatusOr<Structure>& structure) {
  return absl::StrCat(
      call, " with ",
      structure.ok() ? absl::StrJoin(structure->lines, "; ") : "");
}

// The root's `dict`, packed, at every rank.
absl::StatusOr<Storage> BroadcastPacked(const TensorDict& dict, int root,
                                        absl::Status ready,
                                        std::string_view call, MPI_Comm comm) {
  TDICT_RETURN_IF_ERROR(internal::CheckCommunicator(comm));
  const bool is_root = RankIn(comm) == root;
  absl::StatusOr<Storage> bytes =
      is_root ? internal::PackDict(dict) : Storage();
  ready.Update(internal::CheckRank(root, comm));
  ready.Update(bytes.status());
  TDICT_ASSIGN_OR_RETURN(
      const int64_t size,
      Agree(ready, call, comm, bytes.ok() ? bytes->size() : 0));
  if (!is_root) bytes = Storage::Empty(size);
  TDICT_RETURN_IF_ERROR(Agree(bytes.status(), "", comm).status());
  TDICT_RETURN_IF_ERROR(internal::BroadcastBytes(*bytes, root, comm));
  return bytes;
}

bool IsExtreme(Op op) { return op == Op::kMin || op == Op::kMax; }

// The dtype in which values of `dtype` travel and are combined.
DType WorkingType(DType dtype, Op op) {
  if (!IsFloating(dtype) && !IsComplex(dtype)) return Carrier(dtype);
  // A minimum or maximum is one of the values, so nothing is rounded.
  return IsExtreme(op) && ElementSize(dtype) <= 4 ? DType::kFloat32
                                                  : internal::Widest(dtype);
}

// An MPI_User_function. Unless it is declared commutative, `left` comes from
// lower ranks than `right`.
template <typename T, typename Binary>
// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void Apply(void* left, void* right, int* count, MPI_Datatype* /*type*/) {
  const auto* const first = static_cast<const T*>(left);
  auto* const out = static_cast<T*>(right);
  std::transform(first, first + *count, out, out,
                 [](T a, T b) { return static_cast<T>(Binary()(a, b)); });
}

template <typename Before>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    return Before()(b, a) || std::isnan(b) ? b : a;
  }
};

// How one working type is combined. MPI's own operations differ between
// libraries: some compare unsigned integers as signed, some saturate, and what
// becomes of a NaN depends on its rank. So they only add and multiply floats.
struct Combiner {
  MPI_Datatype type;
  MPI_User_function* function = nullptr;  // Null for MPI's own.
};

template <typename T>
Combiner CombinerOf(MPI_Datatype type, Op op) {
  if (op == Op::kMin) return {type, Apply<T, Extreme<std::less<>>>};
  if (op == Op::kMax) return {type, Apply<T, Extreme<std::greater<>>>};
  if constexpr (std::is_integral_v<T>) {
    // Unsigned arithmetic wraps, where signed would be undefined.
    if (op == Op::kSum) return {type, Apply<T, std::plus<uint64_t>>};
    return {type, Apply<T, std::multiplies<uint64_t>>};
  }
  return {type};
}

Combiner CombinerOf(DType working, Op op) {
  switch (working) {
    case DType::kBool:
      if (op == Op::kSum || op == Op::kMax)
        return {MPI_UINT8_T, Apply<uint8_t, std::logical_or<>>};
      return {MPI_UINT8_T, Apply<uint8_t, std::logical_and<>>};
    case DType::kUInt8:
      return CombinerOf<uint8_t>(MPI_UINT8_T, op);
    case DType::kUInt16:
      return CombinerOf<uint16_t>(MPI_UINT16_T, op);
    case DType::kUInt32:
      return CombinerOf<uint32_t>(MPI_UINT32_T, op);
    case DType::kUInt64:
      return CombinerOf<uint64_t>(MPI_UINT64_T, op);
    case DType::kInt8:
      return CombinerOf<int8_t>(MPI_INT8_T, op);
    case DType::kInt16:
      return CombinerOf<int16_t>(MPI_INT16_T, op);
    case DType::kInt32:
      return CombinerOf<int32_t>(MPI_INT32_T, op);
    case DType::kInt64:
      return CombinerOf<int64_t>(MPI_INT64_T, op);
    case DType::kFloat32:
      return CombinerOf<float>(MPI_FLOAT, op);
    case DType::kFloat64:
      return CombinerOf<double>(MPI_DOUBLE, op);
    default:
      return {MPI_C_DOUBLE_COMPLEX};
  }
}

// The tensors of one working type, and their copies end to end.
struct Bucket {
  std::vector<Tensor> tensors;
  Tensor flat;

  absl::Status ForEachCopy(
      absl::FunctionRef<absl::Status(const Tensor& tensor, const Tensor& copy)>
          visit) const {
    int64_t offset = 0;
    for (const Tensor& tensor : tensors) {
      TDICT_ASSIGN_OR_RETURN(const Tensor copy,
                             Tensor::FromStorage(flat.storage(), flat.dtype(),
                                                 tensor.shape(), offset));
      TDICT_RETURN_IF_ERROR(visit(tensor, copy));
      offset += copy.nbytes();
    }
    return absl::OkStatus();
  }
};

absl::StatusOr<std::map<DType, Bucket>> FillBuckets(
    const absl::StatusOr<Structure>& structure, Op op, bool gets_result) {
  if (!structure.ok()) return structure.status();
  if (structure->has_stored_tensors)
    return internal::Precondition(
        "only tensors in memory can be reduced; Materialize() the dict first");
  std::map<DType, Bucket> buckets;
  for (const Tensor& tensor : structure->tensors) {
    if (IsComplex(tensor.dtype()) && IsExtreme(op))
      return Invalid("complex numbers have no minimum or maximum");
    if (gets_result) TDICT_RETURN_IF_ERROR(internal::CheckWritable(tensor));
    buckets[WorkingType(tensor.dtype(), op)].tensors.push_back(tensor);
  }
  for (auto& [dtype, bucket] : buckets) {
    int64_t count = 0;
    for (const Tensor& tensor : bucket.tensors) {
      if (__builtin_add_overflow(count, tensor.numel(), &count))
        return Invalid("the dict has too many elements");
    }
    TDICT_ASSIGN_OR_RETURN(bucket.flat, Tensor::Empty(dtype, {count}));
    TDICT_RETURN_IF_ERROR(
        bucket.ForEachCopy([](const Tensor& tensor, const Tensor& copy) {
          return copy.WriteCast(tensor);
        }));
  }
  return buckets;
}

// Without a root, every rank gets the result.
absl::Status Combine(const Tensor& flat, Op op, std::optional<int> root,
                     MPI_Comm comm) {
  const Combiner combiner = CombinerOf(flat.dtype(), op);
  const MPI_Datatype type = combiner.type;
  MPI_Op how = op == Op::kSum ? MPI_SUM : MPI_PROD;
  if (combiner.function != nullptr) {
    // The order of the ranks decides between 0 and -0, and between NaNs.
    const int commutes = int{!IsFloating(flat.dtype())};
    TDICT_RETURN_IF_ERROR(
        internal::MpiStatus(MPI_Op_create(combiner.function, commutes, &how)));
  }
  const absl::Cleanup release = [&] {
    if (combiner.function != nullptr) MPI_Op_free(&how);
  };
  const int64_t element = ElementSize(flat.dtype());
  const int64_t step = (int64_t{1} << 30) / element;
  for (int64_t at = 0; at < flat.numel(); at += step) {
    void* data = internal::WritableData(flat) + at * element;
    const auto count = static_cast<int>(std::min(step, flat.numel() - at));
    TDICT_RETURN_IF_ERROR(internal::Complete([&](MPI_Request* request) {
      if (!root)
        return MPI_Iallreduce(MPI_IN_PLACE, data, count, type, how, comm,
                              request);
      if (root == RankIn(comm))
        return MPI_Ireduce(MPI_IN_PLACE, data, count, type, how, *root, comm,
                           request);
      return MPI_Ireduce(data, nullptr, count, type, how, *root, comm, request);
    }));
  }
  return absl::OkStatus();
}

absl::Status ReduceTo(const TensorDict& dict, Op op, std::optional<int> root,
                      MPI_Comm comm) {
  TDICT_RETURN_IF_ERROR(internal::CheckCommunicator(comm));
  constexpr std::array<std::string_view, 4> kOpNames = {"sum", "product", "min",
                                                        "max"};
  const std::string call =
      absl::StrCat(kOpNames[static_cast<size_t>(op)], " to ",
                   root ? absl::StrCat("rank ", *root) : "all");
  const bool gets_result = !root || root == RankIn(comm);
  const absl::StatusOr<Structure> structure = Structure::Of(dict);
  const absl::StatusOr<std::map<DType, Bucket>> buckets =
      FillBuckets(structure, op, gets_result);
  absl::Status ready = buckets.status();
  if (root) ready.Update(internal::CheckRank(*root, comm));
  TDICT_RETURN_IF_ERROR(Agree(ready, Describe(call, structure), comm).status());

  for (const auto& [dtype, bucket] : *buckets)
    TDICT_RETURN_IF_ERROR(Combine(bucket.flat, op, root, comm));
  if (!gets_result) return absl::OkStatus();
  for (const auto& [dtype, bucket] : *buckets) {
    TDICT_RETURN_IF_ERROR(
        bucket.ForEachCopy([](const Tensor& tensor, const Tensor& copy) {
          return tensor.WriteCast(copy);
        }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorDict> Broadcast(const TensorDict& dict, int root,
                                     MPI_Comm comm) {
  TDICT_ASSIGN_OR_RETURN(
      const Storage bytes,
      BroadcastPacked(dict, root, absl::OkStatus(),
                      absl::StrCat("broadcast from rank ", root), comm));
  return RankIn(comm) == root ? dict : internal::UnpackDict(bytes);
}

absl::Status BroadcastInto(const TensorDict& dict, int root, MPI_Comm comm) {
  const absl::StatusOr<Structure> structure = Structure::Of(dict);
  TDICT_ASSIGN_OR_RETURN(
      const Storage bytes,
      BroadcastPacked(
          dict, root, structure.status(),
          Describe(absl::StrCat("broadcast from rank ", root), structure),
          comm));
  absl::Status written;
  if (RankIn(comm) != root) {
    const absl::StatusOr<TensorDict> received = internal::UnpackDict(bytes);
    written = received.ok() ? dict.Write(*received) : received.status();
  }
  return Agree(written, "", comm).status();
}

absl::Status Reduce(const TensorDict& dict, Op op, int root, MPI_Comm comm) {
  return ReduceTo(dict, op, root, comm);
}

absl::Status AllReduce(const TensorDict& dict, Op op, MPI_Comm comm) {
  return ReduceTo(dict, op, std::nullopt, comm);
}

}  // namespace tdict::mpi
