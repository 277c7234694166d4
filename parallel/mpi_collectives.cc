// Each collective first does whatever can fail on one rank alone. The ranks
// then compare notes, and move data only if all of them are ready for the same
// call.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tdict/parallel/internal/mpi_dict.h"
#include "tdict/parallel/internal/mpi_transfer.h"
#include "tdict/parallel/mpi.h"
#include "tdict/tensor/internal/errors.h"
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

// A dtype that MPI can combine, and that holds every value of `dtype`.
DType WorkingType(DType dtype) {
  if (dtype == DType::kComplex32) return DType::kComplex64;
  return IsFloating(dtype) && ElementSize(dtype) < 4 ? DType::kFloat32
                                                     : Carrier(dtype);
}

MPI_Datatype MpiTypeOf(DType working) {
  switch (working) {
    case DType::kBool:
      return MPI_C_BOOL;
    case DType::kUInt8:
      return MPI_UINT8_T;
    case DType::kUInt16:
      return MPI_UINT16_T;
    case DType::kUInt32:
      return MPI_UINT32_T;
    case DType::kUInt64:
      return MPI_UINT64_T;
    case DType::kInt8:
      return MPI_INT8_T;
    case DType::kInt16:
      return MPI_INT16_T;
    case DType::kInt32:
      return MPI_INT32_T;
    case DType::kInt64:
      return MPI_INT64_T;
    case DType::kFloat64:
      return MPI_DOUBLE;
    case DType::kComplex64:
      return MPI_C_FLOAT_COMPLEX;
    case DType::kComplex128:
      return MPI_C_DOUBLE_COMPLEX;
    default:
      return MPI_FLOAT;
  }
}

MPI_Op MpiOpOf(Op op, DType working) {
  if (working == DType::kBool)
    return op == Op::kSum || op == Op::kMax ? MPI_LOR : MPI_LAND;
  if (op == Op::kSum) return MPI_SUM;
  if (op == Op::kProduct) return MPI_PROD;
  return op == Op::kMin ? MPI_MIN : MPI_MAX;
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
    if (IsComplex(tensor.dtype()) && (op == Op::kMin || op == Op::kMax))
      return Invalid("complex numbers have no minimum or maximum");
    if (gets_result) TDICT_RETURN_IF_ERROR(internal::CheckWritable(tensor));
    buckets[WorkingType(tensor.dtype())].tensors.push_back(tensor);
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
  const int64_t element = ElementSize(flat.dtype());
  const int64_t step = (int64_t{1} << 30) / element;
  for (int64_t at = 0; at < flat.numel(); at += step) {
    void* data = internal::WritableData(flat) + at * element;
    const auto count = static_cast<int>(std::min(step, flat.numel() - at));
    const MPI_Datatype type = MpiTypeOf(flat.dtype());
    const MPI_Op how = MpiOpOf(op, flat.dtype());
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
