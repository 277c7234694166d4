#include "tdict/parallel/loader.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/threads/thread.h"
#include "tdict/parallel/internal/loader/batch_maker.h"
#include "tdict/tensor/internal/layout.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/threads.h"

namespace tdict {

// Makes batches ahead on threads. Each takes the next place in a queue, and
// fills it. They pause while the queue holds an error.
class Loader::State {
 public:
  State(internal::BatchMaker maker, const LoaderOptions& options)
      : maker_(std::move(maker)),
        batches_(maker_.batches_per_epoch()),
        ahead_(MaxThreads() > 1 && batches_ > 0 ? options.prefetch : 0),
        position_(options.start),
        next_(options.start),
        threads_(ahead_ > 0 ? options.threads : 0) {}

  ~State() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (internal::Thread& thread : threads_) thread.Join();
  }

  absl::Status StartPrefetching() {
    for (internal::Thread& thread : threads_) {
      if (const absl::Status started = thread.Start([this] { Prefetch(); });
          !started.ok())
        return internal::Exhausted("the loader ", started.message(),
                                   "; set LoaderOptions::prefetch to 0");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<LoaderBatch>> Next() {
    if (position_.batch == batches_) {
      position_ = {position_.epoch + 1, 0};
      return std::nullopt;
    }
    TDICT_ASSIGN_OR_RETURN(LoaderBatch batch,
                           ahead_ > 0 ? Take() : maker_.Make(position_));
    ++position_.batch;
    return batch;
  }

  LoaderPosition position() const { return position_; }
  int64_t batches() const { return batches_; }
  bool IsInherited() const { return owner_ != getpid(); }

 private:
  // Absent while a thread is making the batch.
  using Place = std::optional<absl::StatusOr<LoaderBatch>>;

  absl::StatusOr<LoaderBatch> Take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !queue_.empty() && queue_.front(); });
    absl::StatusOr<LoaderBatch>& made = *queue_.front();
    absl::StatusOr<LoaderBatch> batch =
        made.ok() ? std::move(made) : made.status();
    if (!batch.ok()) {
      // A failed batch is tried again only in a later call, so that the cause
      // can be removed first.
      if (!std::exchange(reported_, true)) return batch;
      lock.unlock();
      batch = maker_.Make(position_);
      if (!batch.ok()) return batch;
      lock.lock();
      reported_ = --failures_ > 0;
    }
    queue_.pop_front();
    lock.unlock();
    changed_.notify_all();
    return batch;
  }

  void Prefetch() {
    const size_t places = std::max<size_t>(ahead_, threads_.size());
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] {
        return stopping_ || (failures_ == 0 && queue_.size() < places);
      });
      if (stopping_) return;
      if (next_.batch == batches_) next_ = {next_.epoch + 1, 0};
      const LoaderPosition position = {next_.epoch, next_.batch++};
      Place& place = queue_.emplace_back();
      lock.unlock();
      absl::StatusOr<LoaderBatch> batch = maker_.Make(position);
      lock.lock();
      failures_ += int{!batch.ok()};
      place = std::move(batch);
      changed_.notify_all();
    }
  }

  const internal::BatchMaker maker_;
  const int64_t batches_;
  const int ahead_;
  const pid_t owner_ = getpid();
  LoaderPosition position_;

  std::mutex mutex_;
  std::condition_variable changed_;
  LoaderPosition next_;  // Of the next place in the queue.
  std::deque<Place> queue_;
  int failures_ = 0;
  // Whether the caller has seen an error since the queue last had none.
  bool reported_ = false;
  bool stopping_ = false;
  std::vector<internal::Thread> threads_;
};

absl::StatusOr<Loader> Loader::Create(const TensorDict& data,
                                      const LoaderOptions& options) {
  TDICT_ASSIGN_OR_RETURN(internal::BatchMaker maker,
                         internal::BatchMaker::Create(data, options));
  auto state = std::make_unique<State>(std::move(maker), options);
  TDICT_RETURN_IF_ERROR(state->StartPrefetching());
  return Loader(std::move(state));
}

Loader::Loader(std::unique_ptr<State> state) : state_(std::move(state)) {}
Loader::Loader(Loader&& other) noexcept = default;

Loader& Loader::operator=(Loader&& other) & noexcept {
  Loader taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Loader::~Loader() {
  // A forked child has no thread to join, and may have a mutex that it held.
  if (state_ != nullptr && state_->IsInherited())
    absl::IgnoreLeak(state_.release());
}

absl::StatusOr<std::optional<LoaderBatch>> Loader::Next() {
  if (state_->IsInherited())
    return internal::Precondition(
        "a loader does not survive a fork; create one at its position()");
  return state_->Next();
}

LoaderPosition Loader::position() const { return state_->position(); }

int64_t Loader::batches_per_epoch() const { return state_->batches(); }

namespace {

// Values that differ in `leaf` must differ as T.
template <typename T>
absl::StatusOr<std::vector<int64_t>> FindStarts(const Tensor& leaf,
                                                const Key& key,
                                                EpisodeMarks marks) {
  TDICT_ASSIGN_OR_RETURN(const std::vector<T> values, leaf.ToVector<T>());
  const int64_t width =
      internal::Product(internal::Dims(leaf.shape()).subspan(1));
  std::vector<int64_t> starts;
  for (int64_t row = 0; row < leaf.shape()[0]; ++row) {
    const auto own = values.begin() + row * width;
    if (std::any_of(own, own + width,
                    [](T value) { return std::isnan(value); }))
      return internal::Invalid(key, " cannot mark episodes: row ", row,
                               " has a NaN");
    if (std::count(own, own + width, *own) != width)
      return internal::Invalid(
          key, " cannot mark episodes: its elements differ within row ", row);
    if (row == 0 || own[-1] != (marks == EpisodeMarks::kFlags ? T{0} : *own))
      starts.push_back(row);
  }
  return starts;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key,
                                                   EpisodeMarks marks) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, data.Describe(key));
  if (data.rank() == 0 || info.kind != EntryKind::kTensor ||
      IsComplex(info.dtype) ||
      internal::Product(internal::Dims(info.shape).subspan(1)) == 0) {
    return internal::Invalid(
        key,
        " cannot mark episodes: it needs a bool or an integer for each row, or "
        "with EpisodeMarks a float");
  }
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, data.GetTensor(key));
  // Casting uint64 to int64 keeps different values different.
  return IsFloating(leaf.dtype()) ? FindStarts<double>(leaf, key, marks)
                                  : FindStarts<int64_t>(leaf, key, marks);
}

absl::StatusOr<std::vector<int64_t>> EpisodeStarts(const TensorDict& data,
                                                   const Key& key) {
  TDICT_ASSIGN_OR_RETURN(const EntryInfo info, data.Describe(key));
  if (info.kind == EntryKind::kTensor && IsFloating(info.dtype))
    return internal::Invalid(key,
                             " cannot mark episodes: its floats could be flags "
                             "or ids; pass EpisodeMarks to say which");
  return EpisodeStarts(
      data, key,
      info.dtype == DType::kBool ? EpisodeMarks::kFlags : EpisodeMarks::kIds);
}

}  // namespace tdict
