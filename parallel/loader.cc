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

// Makes batches ahead on a thread, which pauses after an error until that has
// been taken.
class Loader::State {
 public:
  State(internal::BatchMaker maker, const LoaderOptions& options)
      : maker_(std::move(maker)),
        batches_(maker_.batches_per_epoch()),
        ahead_(MaxThreads() > 1 && batches_ > 0 ? options.prefetch : 0),
        position_(options.start) {}

  ~State() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.Join();
  }

  absl::Status StartPrefetching() {
    if (ahead_ <= 0) return absl::OkStatus();
    const absl::Status started =
        thread_.Start([this, start = position_] { Prefetch(start); });
    if (started.ok()) return absl::OkStatus();
    return internal::Exhausted("the loader ", started.message(),
                               "; set LoaderOptions::prefetch to 0");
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
  absl::StatusOr<LoaderBatch> Take() {
    std::unique_lock lock(mutex_);
    // A failed batch is tried again only now, so that the cause can be removed
    // first.
    if (ready_.empty() && std::exchange(failed_, false)) changed_.notify_all();
    changed_.wait(lock, [&] { return !ready_.empty(); });
    absl::StatusOr<LoaderBatch> batch = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    changed_.notify_all();
    return batch;
  }

  void Prefetch(LoaderPosition next) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] {
        return stopping_ || (!failed_ && std::ssize(ready_) < ahead_);
      });
      if (stopping_) return;
      lock.unlock();
      if (next.batch == batches_) next = {next.epoch + 1, 0};
      absl::StatusOr<LoaderBatch> batch = maker_.Make(next);
      if (batch.ok()) ++next.batch;
      lock.lock();
      failed_ = !batch.ok();
      ready_.push_back(std::move(batch));
      changed_.notify_all();
    }
  }

  internal::BatchMaker maker_;
  const int64_t batches_;
  const int ahead_;
  const pid_t owner_ = getpid();
  LoaderPosition position_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<absl::StatusOr<LoaderBatch>> ready_;
  bool failed_ = false;
  bool stopping_ = false;
  internal::Thread thread_;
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
