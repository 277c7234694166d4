// Sending and receiving between two ranks.

#include "tdict/parallel/mpi.h"

#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/parallel/internal/mpi/mpi_dict.h"
#include "tdict/parallel/internal/mpi/mpi_transfer.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::mpi {
namespace {

absl::Status CheckTag(int tag) {
  int* limit = nullptr;
  int is_known = 0;
  TDICT_RETURN_IF_ERROR(internal::MpiStatus(MPI_Comm_get_attr(
      MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&limit), &is_known)));
  if (tag >= 0 && (is_known == 0 || tag <= *limit)) return absl::OkStatus();
  return internal::OutOfRange("MPI has no tag ", tag);
}

}  // namespace

absl::StatusOr<Request> Request::Send(const TensorDict& dict, int destination,
                                      int tag, MPI_Comm comm) {
  TDICT_RETURN_IF_ERROR(internal::CheckCommunicator(comm));
  TDICT_RETURN_IF_ERROR(internal::CheckRank(destination, comm));
  TDICT_RETURN_IF_ERROR(CheckTag(tag));
  const absl::StatusOr<Storage> bytes = internal::PackDict(dict);
  // A message of no bytes tells the receiver to stop waiting.
  Request request(
      internal::StartSend(bytes.value_or(Storage()), destination, tag, comm),
      std::nullopt);
  if (bytes.ok()) return request;
  request.Test();
  return bytes.status();
}

absl::StatusOr<Request> Request::Receive(int source, int tag, MPI_Comm comm) {
  TDICT_RETURN_IF_ERROR(internal::CheckCommunicator(comm));
  if (source != MPI_ANY_SOURCE)
    TDICT_RETURN_IF_ERROR(internal::CheckRank(source, comm));
  if (tag != MPI_ANY_TAG) TDICT_RETURN_IF_ERROR(CheckTag(tag));
  return Request(internal::StartReceive(source, tag, comm), std::nullopt);
}

absl::StatusOr<Request> Request::ReceiveInto(const TensorDict& out, int source,
                                             int tag, MPI_Comm comm) {
  TDICT_ASSIGN_OR_RETURN(Request request, Receive(source, tag, comm));
  request.out_ = out;
  return request;
}

bool Request::Test() const { return internal::IsDone(*transfer_); }

absl::StatusOr<TensorDict> Request::Wait() {
  while (!Test()) std::this_thread::yield();
  TDICT_RETURN_IF_ERROR(transfer_->status);
  if (!transfer_->receiving) return TensorDict();
  if (transfer_->bytes.size() == 0) {
    return absl::AbortedError(
        absl::StrCat("rank ", peer(), " could not send its dict"));
  }
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dict,
      internal::Annotate(internal::UnpackDict(transfer_->bytes), "from rank ",
                         peer()));
  if (!out_) return dict;
  TDICT_RETURN_IF_ERROR(internal::Annotate(internal::WriteReceived(*out_, dict),
                                           "from rank ", peer()));
  return *out_;
}

int Request::peer() const { return transfer_->peer; }

int Request::tag() const { return transfer_->tag; }

absl::Status Send(const TensorDict& dict, int destination, int tag,
                  MPI_Comm comm) {
  TDICT_ASSIGN_OR_RETURN(Request request,
                         Request::Send(dict, destination, tag, comm));
  return request.Wait().status();
}

absl::StatusOr<TensorDict> Receive(int source, int tag, MPI_Comm comm) {
  TDICT_ASSIGN_OR_RETURN(Request request, Request::Receive(source, tag, comm));
  return request.Wait();
}

absl::Status ReceiveInto(const TensorDict& out, int source, int tag,
                         MPI_Comm comm) {
  TDICT_ASSIGN_OR_RETURN(Request request,
                         Request::ReceiveInto(out, source, tag, comm));
  return request.Wait().status();
}

}  // namespace tdict::mpi
