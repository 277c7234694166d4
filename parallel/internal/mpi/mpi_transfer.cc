#include "tdict/parallel/internal/mpi/mpi_transfer.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

using Stage = Transfer::Stage;

// Calls `start` with a datatype, one element of which is `size` bytes. That
// gets past the `int` counts of MPI 3.
absl::Status WithByteType(int64_t size,
                          absl::FunctionRef<int(MPI_Datatype)> start) {
  constexpr int kBlock = 1 << 30;
  MPI_Datatype block = MPI_DATATYPE_NULL;
  TDICT_RETURN_IF_ERROR(
      MpiStatus(MPI_Type_contiguous(kBlock, MPI_BYTE, &block)));
  const absl::Cleanup free_block = [&] { MPI_Type_free(&block); };
  const std::array<int, 2> counts = {static_cast<int>(size / kBlock),
                                     static_cast<int>(size % kBlock)};
  const std::array<MPI_Aint, 2> offsets = {0, size - size % kBlock};
  const std::array<MPI_Datatype, 2> types = {block, MPI_BYTE};
  MPI_Datatype whole = MPI_DATATYPE_NULL;
  TDICT_RETURN_IF_ERROR(MpiStatus(MPI_Type_create_struct(
      2, counts.data(), offsets.data(), types.data(), &whole)));
  const absl::Cleanup free_whole = [&] { MPI_Type_free(&whole); };
  TDICT_RETURN_IF_ERROR(MpiStatus(MPI_Type_commit(&whole)));
  return MpiStatus(start(whole));
}

void* AddressOf(const Storage& bytes) {
  return const_cast<std::byte*>(bytes.data());
}

void Enter(Transfer& transfer, Stage stage, absl::Status status) {
  transfer.stage = status.ok() ? stage : Stage::kDone;
  transfer.status = std::move(status);
}

// Starts to receive the message that a probe found.
absl::Status Accept(Transfer& transfer, const MPI_Status& found) {
  transfer.peer = found.MPI_SOURCE;
  transfer.tag = found.MPI_TAG;
  MPI_Count size = 0;
  TDICT_RETURN_IF_ERROR(MpiStatus(MPI_Get_elements_x(&found, MPI_BYTE, &size)));
  TDICT_ASSIGN_OR_RETURN(transfer.bytes, Storage::Empty(size));
  return WithByteType(size, [&](MPI_Datatype type) {
    return MPI_Irecv(AddressOf(transfer.bytes), 1, type, transfer.peer,
                     transfer.tag, transfer.comm, &transfer.request);
  });
}

// The unfinished transfers of this process, oldest first. Being here keeps a
// buffer alive for as long as MPI uses it.
class Pending {
 public:
  static Pending& Get() {
    static absl::NoDestructor<Pending> pending;
    return *pending;
  }

  void Add(std::shared_ptr<Transfer> transfer) {
    const std::scoped_lock lock(mutex_);
    transfers_.push_back(std::move(transfer));
  }

  // Returns whether `watched`, if any, is done.
  bool Advance(const Transfer* watched = nullptr) {
    const std::scoped_lock lock(mutex_);
    // A receive that nobody else holds has been withdrawn.
    std::erase_if(transfers_, [](const std::shared_ptr<Transfer>& transfer) {
      return transfer->stage == Stage::kUnmatched && transfer.use_count() == 1;
    });
    for (const std::shared_ptr<Transfer>& transfer : transfers_) {
      if (transfer->stage == Stage::kUnmatched) Probe(*transfer);
      if (transfer->stage != Stage::kMoving) continue;
      int done = 0;
      const int code = MPI_Test(&transfer->request, &done, MPI_STATUS_IGNORE);
      Enter(*transfer, done != 0 ? Stage::kDone : Stage::kMoving,
            MpiStatus(code));
    }
    std::erase_if(transfers_, [](const std::shared_ptr<Transfer>& transfer) {
      return transfer->stage == Stage::kDone;
    });
    return watched != nullptr && watched->stage == Stage::kDone;
  }

 private:
  void Probe(Transfer& asking) {
    int is_there = 0;
    MPI_Status found;
    Enter(asking, Stage::kUnmatched,
          MpiStatus(MPI_Iprobe(asking.peer, asking.tag, asking.comm, &is_there,
                               &found)));
    if (is_there == 0) return;
    // It may have come just after an older receive looked for it.
    for (const std::shared_ptr<Transfer>& transfer : transfers_) {
      if (transfer->stage == Stage::kUnmatched &&
          transfer->comm == asking.comm &&
          (transfer->peer == MPI_ANY_SOURCE ||
           transfer->peer == found.MPI_SOURCE) &&
          (transfer->tag == MPI_ANY_TAG || transfer->tag == found.MPI_TAG)) {
        Enter(*transfer, Stage::kMoving, Accept(*transfer, found));
        return;
      }
    }
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Transfer>> transfers_;
};

absl::Status Await(MPI_Request& request) {
  while (true) {
    int done = 0;
    TDICT_RETURN_IF_ERROR(
        MpiStatus(MPI_Test(&request, &done, MPI_STATUS_IGNORE)));
    if (done != 0) return absl::OkStatus();
    Pending::Get().Advance();
    std::this_thread::yield();
  }
}

}  // namespace

absl::Status MpiStatus(int code) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return absl::UnavailableError(
      absl::StrCat("MPI failed: ", std::string_view(text.data(), length)));
}

absl::Status CheckCommunicator(MPI_Comm comm) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0)
    return Precondition(
        "MPI can be used only between MPI_Init() and MPI_Finalize()");
  if (comm == MPI_COMM_NULL)
    return Invalid("the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  TDICT_RETURN_IF_ERROR(MpiStatus(MPI_Comm_test_inter(comm, &is_inter)));
  return is_inter == 0 ? absl::OkStatus()
                       : Invalid(
                             "an intercommunicator is not supported; use "
                             "MPI_Intercomm_merge()");
}

absl::Status CheckRank(int rank, MPI_Comm comm) {
  int size = 0;
  TDICT_RETURN_IF_ERROR(MpiStatus(MPI_Comm_size(comm, &size)));
  if (rank >= 0 && rank < size) return absl::OkStatus();
  return OutOfRange("a communicator of ", size, " ranks has no rank ", rank);
}

std::shared_ptr<Transfer> StartSend(Storage bytes, int destination, int tag,
                                    MPI_Comm comm) {
  auto transfer =
      std::make_shared<Transfer>(Transfer{.comm = comm,
                                          .peer = destination,
                                          .tag = tag,
                                          .bytes = std::move(bytes)});
  Enter(*transfer, Stage::kMoving,
        WithByteType(transfer->bytes.size(), [&](MPI_Datatype type) {
          return MPI_Isend(transfer->bytes.data(), 1, type, destination, tag,
                           comm, &transfer->request);
        }));
  Pending::Get().Add(transfer);
  return transfer;
}

std::shared_ptr<Transfer> StartReceive(int source, int tag, MPI_Comm comm) {
  auto transfer = std::make_shared<Transfer>(
      Transfer{.receiving = true, .comm = comm, .peer = source, .tag = tag});
  Pending::Get().Add(transfer);
  return transfer;
}

bool IsDone(const Transfer& transfer) {
  return Pending::Get().Advance(&transfer);
}

absl::Status Complete(absl::FunctionRef<int(MPI_Request*)> start) {
  MPI_Request request = MPI_REQUEST_NULL;
  TDICT_RETURN_IF_ERROR(MpiStatus(start(&request)));
  return Await(request);
}

absl::Status BroadcastBytes(const Storage& bytes, int root, MPI_Comm comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  TDICT_RETURN_IF_ERROR(WithByteType(bytes.size(), [&](MPI_Datatype type) {
    return MPI_Ibcast(AddressOf(bytes), 1, type, root, comm, &request);
  }));
  return Await(request);
}

}  // namespace tdict::internal
