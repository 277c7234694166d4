#include "tdict/cuda/internal/staging.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tdict/base/internal/threads/thread_pool.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/internal/window.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

constexpr int64_t kBlockBytes = int64_t{16} << 20;

enum class Direction : uint8_t { kUp, kDown };

// Calls `visit` with the address and size of each stretch of consecutive bytes
// in `tensor`, in row-major order.
void ForEachRun(const Tensor& tensor,
                absl::FunctionRef<void(cu::Address, int64_t)> visit) {
  if (tensor.is_contiguous())
    return visit(std::bit_cast<cu::Address>(tensor.data()), tensor.nbytes());
  for (int64_t i = 0; i < tensor.size(0); ++i)
    ForEachRun(ViewOf(tensor, Window::Select(tensor.shape(), 0, i)), visit);
}

class Stager {
 public:
  Stager(CudaDevice& device, CUstream_st* stream, Direction direction,
         bool fills_gaps)
      : device_(device),
        stream_(stream),
        direction_(direction),
        fills_gaps_(fills_gaps) {}

  ~Stager() {
    for (Stage& stage : stages_) {
      if (stage.block.address != 0)
        device_.pinned_blocks.Give(std::move(stage.block));
    }
  }

  absl::Status Run(absl::Span<const StagedTransfer> transfers) {
    std::vector<const Array*> arrays;
    for (const StagedTransfer& transfer : transfers) {
      arrays.push_back(&transfer.host);
      block_bytes_ = std::min(
          block_bytes_ + RoundUp(transfer.host.nbytes(), kDeviceAlignment),
          kBlockBytes);
    }
    TDICT_RETURN_IF_ERROR(
        ForEachPiece(arrays, kBlockBytes, [&](size_t i, Piece piece) {
          TDICT_ASSIGN_OR_RETURN(const Tensor there,
                                 Array(transfers[i].device).Read(piece));
          TDICT_ASSIGN_OR_RETURN(const Tensor here, arrays[i]->Read(piece));
          // Before a later piece lie rows of its own leaf, which may have been
          // copied.
          return Add(there, here, fills_gaps_ && piece.first == 0);
        }));
    TDICT_RETURN_IF_ERROR(Flush());
    if (direction_ == Direction::kUp) return absl::OkStatus();
    for (Stage& stage : stages_) TDICT_RETURN_IF_ERROR(Settle(stage));
    return absl::OkStatus();
  }

 private:
  // Some bytes of a block, and their place on the device.
  struct Copy {
    int64_t offset;
    cu::Address address;
    int64_t size;
  };

  struct Stage {
    CudaBlock block;
    int64_t used = 0;
    std::vector<Copy> copies;
    // Each piece in the block, and in the caller's memory.
    std::vector<std::pair<Tensor, Tensor>> pieces;
  };

  absl::Status Add(const Tensor& there, const Tensor& here, bool fills_gap) {
    if (here.numel() == 0) return absl::OkStatus();
    if (stages_[0].used + here.nbytes() > block_bytes_) {
      TDICT_RETURN_IF_ERROR(Flush());
      std::swap(stages_[0], stages_[1]);
      TDICT_RETURN_IF_ERROR(Settle(stages_[0]));
    }
    Stage& stage = stages_[0];
    if (stage.block.address == 0) {
      TDICT_ASSIGN_OR_RETURN(stage.block,
                             device_.pinned_blocks.Take(block_bytes_));
    }
    TDICT_ASSIGN_OR_RETURN(
        Tensor staged,
        Tensor::FromStorage(Storage::Wrap({stage.block.data(),
                                           static_cast<size_t>(block_bytes_)}),
                            here.dtype(), here.shape(), stage.used));
    stage.pieces.emplace_back(std::move(staged), here);
    int64_t offset = stage.used;
    ForEachRun(there, [&](cu::Address address, int64_t size) {
      AddCopy({std::exchange(offset, offset + size), address, size}, fills_gap,
              stage.copies);
    });
    stage.used += RoundUp(here.nbytes(), kDeviceAlignment);
    return absl::OkStatus();
  }

  static void AddCopy(const Copy& next, bool fills_gap,
                      std::vector<Copy>& copies) {
    if (!copies.empty()) {
      Copy& last = copies.back();
      const int64_t distance = next.offset - last.offset;
      if (next.address == last.address + distance &&
          (fills_gap || distance == last.size)) {
        last.size = distance + next.size;
        return;
      }
    }
    copies.push_back(next);
  }

  // Moves the pieces between the block and the caller's memory.
  absl::Status MovePieces(Stage& stage) const {
    const auto pieces = std::exchange(stage.pieces, {});
    const auto move = [&](int64_t i) {
      const auto& [staged, own] = pieces[i];
      return direction_ == Direction::kUp ? staged.Write(own)
                                          : own.Write(staged);
    };
    // A large piece is spread over the threads by its own copy.
    if (stage.used >= kParallelBytes &&
        stage.used < kParallelBytes * std::ssize(pieces))
      return ParallelTry(std::ssize(pieces), move);
    for (int64_t i = 0; i < std::ssize(pieces); ++i)
      TDICT_RETURN_IF_ERROR(move(i));
    return absl::OkStatus();
  }

  // Queues the copies of the block that is being filled.
  absl::Status Flush() {
    Stage& stage = stages_[0];
    if (stage.copies.empty()) return absl::OkStatus();
    if (direction_ == Direction::kUp) TDICT_RETURN_IF_ERROR(MovePieces(stage));
    const CudaContext& context = *device_.context;
    absl::Status status;
    for (const auto& [offset, address, size] :
         std::exchange(stage.copies, {})) {
      std::byte* staged = stage.block.data() + offset;
      status = direction_ == Direction::kUp
                   ? context.Call(&CudaApi::cuMemcpyHtoDAsync_v2, address,
                                  staged, size, stream_)
                   : context.Call(&CudaApi::cuMemcpyDtoHAsync_v2, staged,
                                  address, size, stream_);
      if (!status.ok()) break;
    }
    TDICT_ASSIGN_OR_RETURN(CudaEvent done,
                           CudaEvent::Record(device_.context, stream_));
    stage.block.uses.push_back(std::move(done));
    return status;
  }

  // Waits for the copies of a block, and makes it empty.
  absl::Status Settle(Stage& stage) const {
    for (const CudaEvent& use : stage.block.uses)
      TDICT_RETURN_IF_ERROR(use.Await());
    stage.block.uses.clear();
    TDICT_RETURN_IF_ERROR(MovePieces(stage));
    stage.used = 0;
    return absl::OkStatus();
  }

  CudaDevice& device_;
  CUstream_st* stream_;
  Direction direction_;
  bool fills_gaps_;
  int64_t block_bytes_ = 0;
  // The first is being filled.
  std::array<Stage, 2> stages_;
};

}  // namespace

absl::Status Upload(CudaDevice& device, CUstream_st* stream,
                    absl::Span<const StagedTransfer> transfers, bool is_fresh) {
  return Stager(device, stream, Direction::kUp, is_fresh).Run(transfers);
}

absl::Status Download(CudaDevice& device, CUstream_st* stream,
                      absl::Span<const StagedTransfer> transfers) {
  // Bytes that land between the pieces of a block harm nothing.
  return Stager(device, stream, Direction::kDown, /*fills_gaps=*/true)
      .Run(transfers);
}

}  // namespace tdict::internal
