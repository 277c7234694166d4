#include "tdict/parallel/internal/map/job.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/random.h"
#include "tdict/memmap/internal/prefault.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/memory_backend.h"
#include "tdict/tensordict/internal/tree/outline.h"
#include "tdict/tensordict/lazy_stack.h"

namespace tdict::internal {
namespace {

// The chunks of one batch dimension. Each view is made when it is needed.
class Chunks {
 public:
  static absl::StatusOr<Chunks> Of(const TensorDict& input,
                                   const JobOptions& options, int workers) {
    if (options.chunk_size < 0 || options.num_chunks < 0 ||
        options.max_pending < 0 || options.threads < 0) {
      return Invalid(
          "map: chunk_size, num_chunks, max_pending and threads cannot be "
          "negative");
    }
    if (int{options.chunk_size > 0} + int{options.num_chunks > 0} +
            int{options.row_by_row} >
        1) {
      return Invalid(
          "map: set only one of chunk_size, num_chunks and row_by_row");
    }
    Chunks chunks;
    TDICT_ASSIGN_OR_RETURN(
        chunks.dim_,
        Annotate(WrapDim(options.dim, input.batch_size().size()), "map"));
    chunks.rows_ = input.batch_size()[chunks.dim_];
    chunks.row_by_row_ = options.row_by_row;
    if (options.chunk_size > 0) {
      chunks.size_ = options.chunk_size;
    } else if (!options.row_by_row && chunks.rows_ > 0) {
      chunks.size_ = CeilDiv(
          chunks.rows_, options.num_chunks > 0 ? options.num_chunks : workers);
    }
    return chunks;
  }

  int dim() const { return dim_; }
  int64_t rows() const { return rows_; }
  int64_t count() const { return CeilDiv(rows_, size_); }
  int64_t begin(int64_t index) const { return index * size_; }
  int64_t end(int64_t index) const {
    return begin(index) + std::min(size_, rows_ - begin(index));
  }

  absl::StatusOr<TensorDict> View(const TensorDict& dict, int64_t index) const {
    absl::InlinedVector<IndexItem, 4> items(dim_, Slice());
    items.push_back(row_by_row_ ? IndexItem(index)
                                : IndexItem(Slice(begin(index), end(index))));
    return dict.Index(items);
  }

  absl::Status Blame(int64_t index, const absl::Status& status) const {
    return Annotate(status, "map: chunk ", index, " (rows ", begin(index), ":",
                    end(index), ")");
  }

 private:
  int dim_ = 0;
  int64_t rows_ = 0;
  int64_t size_ = 1;
  bool row_by_row_ = false;
};

bool IsNothing(const TensorDict& result) {
  // The members of a stack may have keys though it has none.
  if (StackDim(result)) return false;
  const absl::StatusOr<std::vector<Key>> keys = result.Keys();
  return keys.ok() && keys->empty();
}

// A worker process has just mapped `out`, so each page of it would fault.
void Prefault(const TensorDict& out, const TensorDict& result) {
  const MemoryBackend* written = MemoryBackend::Of(result);
  const MemoryBackend* target = MemoryBackend::Of(out);
  if (written == nullptr || target == nullptr) return;
  for (size_t i = 0; i < written->size(); ++i) {
    const Entry* entry = target->Find(written->name(i), i);
    if (entry == nullptr || entry->kind() != written->entry(i).kind()) continue;
    if (const auto* child = entry->As<TensorDict>()) {
      Prefault(*child, *written->entry(i).As<TensorDict>());
    } else if (const auto* leaf = entry->As<Tensor>();
               leaf != nullptr && leaf->is_contiguous()) {
      PrefaultForWriting(leaf->storage(), BytesOf(*leaf));
    }
  }
}

absl::Status WriteResult(const TensorDict& out, const TensorDict& result) {
  if (IsNothing(result)) return absl::OkStatus();
  // Write() would broadcast a result that had lost rows.
  if (result.batch_size() != out.batch_size()) {
    return Invalid(
        "the result has batch size ", ShapeToString(result.batch_size()),
        ", but its part of the output has ", ShapeToString(out.batch_size()));
  }
  return out.Write(result);
}

// Non-tensor values can be written only by their own process, one at a time.
absl::StatusOr<bool> HasNonTensors(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(Node root, Outline(dict));
  bool found = false;
  TDICT_RETURN_IF_ERROR(ForEachNode(root, [&](Node& node, auto /*key*/) {
    found = found || node.kind == Node::Kind::kNonTensor;
    return absl::OkStatus();
  }));
  return found;
}

class Job {
 public:
  // If `out` is given, the workers write to it.
  Job(Workers& workers, const Chunks& chunks, const TensorDict& input,
      const TensorDict* out, const JobOptions& options)
      : workers_(workers),
        chunks_(chunks),
        input_(input),
        out_(out),
        options_(options),
        running_(workers.size(), kIdle) {}

  absl::Status Run(MapConsumer consume) {
    const absl::Cleanup stop = [this] { workers_.Abandon(); };
    for (int64_t done = 1; done <= chunks_.count(); ++done) {
      TDICT_RETURN_IF_ERROR(AssignToIdle());
      Workers::Outcome outcome = workers_.Await();
      const int64_t index = std::exchange(running_[outcome.worker], kIdle);
      if (!outcome.result.ok())
        return chunks_.Blame(index, outcome.result.status());
      pending_[index - delivered_] = *std::move(outcome.result);
      // Before the consumer runs, so that the worker does not wait for it.
      TDICT_RETURN_IF_ERROR(AssignToIdle());
      TDICT_RETURN_IF_ERROR(Deliver(consume));
      if (options_.progress)
        TDICT_RETURN_IF_ERROR(options_.progress(done, chunks_.count()));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kIdle = -1;

  absl::Status AssignToIdle() {
    const int limit =
        options_.max_pending > 0 ? options_.max_pending : 2 * workers_.size();
    for (int worker = 0; worker < workers_.size(); ++worker) {
      const int64_t index = delivered_ + std::ssize(pending_);
      if (index == chunks_.count() || std::ssize(pending_) == limit) break;
      if (running_[worker] != kIdle) continue;
      TDICT_RETURN_IF_ERROR(chunks_.Blame(index, Assign(worker, index)));
      running_[worker] = index;
      pending_.emplace_back();
    }
    return absl::OkStatus();
  }

  absl::Status Assign(int worker, int64_t index) {
    TDICT_ASSIGN_OR_RETURN(TensorDict input, chunks_.View(input_, index));
    Assignment assignment{
        .task = {.input = std::move(input),
                 .arguments = options_.arguments,
                 .index = index,
                 .begin = chunks_.begin(index),
                 .end = chunks_.end(index),
                 .worker = worker,
                 .worker_seed = options_.seed + worker,
                 .chunk_seed = SplitMix(SplitMix(options_.seed) + index)}};
    if (out_ != nullptr) {
      TDICT_ASSIGN_OR_RETURN(assignment.out, chunks_.View(*out_, index));
    }
    return workers_.Assign(std::move(assignment));
  }

  absl::Status Deliver(MapConsumer consume) {
    for (; !pending_.empty() && pending_.front(); ++delivered_) {
      TensorDict result = *std::move(pending_.front());
      pending_.pop_front();
      if (IsNothing(result)) continue;
      TDICT_RETURN_IF_ERROR(
          chunks_.Blame(delivered_, consume(delivered_, std::move(result))));
    }
    return absl::OkStatus();
  }

  Workers& workers_;
  const Chunks& chunks_;
  const TensorDict& input_;
  const TensorDict* const out_;
  const JobOptions& options_;
  std::vector<int64_t> running_;  // The chunk of each worker.
  // The chunks from `delivered_` on that have been assigned, with any result.
  std::deque<std::optional<TensorDict>> pending_;
  int64_t delivered_ = 0;
};

}  // namespace

absl::StatusOr<TensorDict> Execute(const MapFunction& function,
                                   const Assignment& assignment) {
  TDICT_ASSIGN_OR_RETURN(TensorDict result, function(assignment.task));
  if (!assignment.out) return result;
  Prefault(*assignment.out, result);
  TDICT_RETURN_IF_ERROR(WriteResult(*assignment.out, result));
  return TensorDict();
}

absl::Status RunEach(Workers& workers, const TensorDict& input,
                     MapConsumer consume, const JobOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Chunks chunks,
                         Chunks::Of(input, options, workers.size()));
  return Job(workers, chunks, input, nullptr, options).Run(consume);
}

absl::StatusOr<TensorDict> RunAndJoin(Workers& workers, const TensorDict& input,
                                      const JobOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Chunks chunks,
                         Chunks::Of(input, options, workers.size()));
  std::vector<TensorDict> results;
  TDICT_RETURN_IF_ERROR(Job(workers, chunks, input, nullptr, options)
                            .Run([&](int64_t /*index*/, TensorDict result) {
                              results.push_back(std::move(result));
                              return absl::OkStatus();
                            }));
  if (results.empty()) return TensorDict();
  return Annotate(options.row_by_row ? Stack(results, chunks.dim())
                                     : Cat(results, chunks.dim()),
                  "map: joining the results");
}

absl::Status RunInto(Workers& workers, const TensorDict& input,
                     const TensorDict& out, const JobOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Chunks chunks,
                         Chunks::Of(input, options, workers.size()));
  if (out.rank() <= chunks.dim() ||
      out.batch_size()[chunks.dim()] != chunks.rows()) {
    return Invalid("map: the output has batch size ",
                   ShapeToString(out.batch_size()), ", but needs ",
                   chunks.rows(), " rows along dimension ", chunks.dim());
  }
  bool workers_write = workers.Reaches(out);
  if (workers_write) {
    TDICT_ASSIGN_OR_RETURN(const bool has_non_tensors, HasNonTensors(out));
    workers_write = !has_non_tensors;
  }
  return Job(workers, chunks, input, workers_write ? &out : nullptr, options)
      .Run([&](int64_t index, const TensorDict& result) -> absl::Status {
        TDICT_ASSIGN_OR_RETURN(const TensorDict rows, chunks.View(out, index));
        return WriteResult(rows, result);
      });
}

}  // namespace tdict::internal
