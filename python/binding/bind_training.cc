#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/parallel/loader.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/row_stage.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/serialization/consolidated.h"

namespace tdict::python {
namespace {

using nb::handle;
using Path = std::filesystem::path;

Tensor TensorOf(std::vector<int64_t> numbers, const Shape& shape = {-1}) {
  return Unwrap(Tensor::FromVector(std::move(numbers), shape));
}

Key FreeKey(const TensorDict& batch, handle given) {
  Key key = ToKey(given);
  if (batch.Contains(key))
    Raise(PyExc_ValueError, absl::StrCat("the data already has the key ", key,
                                         "; choose another"));
  return key;
}

// Adds a leaf to a batch, unless `key` is None.
void AddLeaf(TensorDict& batch, handle key, const Tensor& leaf) {
  if (key.is_none()) return;
  const Key name = FreeKey(batch, key);
  // Its values repeat along the further batch dimensions.
  Tensor wide = leaf;
  while (wide.rank() < batch.rank()) wide = Unwrap(wide.Unsqueeze(-1));
  Check(batch.Set(
      name, wide.shape() == batch.batch_size()
                ? wide
                : Unwrap(Unwrap(wide.Expand(batch.batch_size())).Clone())));
}

// A Loader that starts when it is first used, and again after a pause or a
// fork.
class RestartingLoader final : public BackgroundReader {
 public:
  RestartingLoader(const TensorDict& data, LoaderOptions options)
      : data_(Unwrap(data.ShallowCopy())), options_(std::move(options)) {
    batches_ = Started().batches_per_epoch();
    int64_t steps = options_.window
                        ? 1 + options_.window->before + options_.window->after
                        : 1;
    for (const KeyWindow& window : options_.windows)
      steps = std::max(steps, 1 + window.before + window.after);
    is_long_ = IsLong(data_, static_cast<double>(options_.batch_size) *
                                 static_cast<double>(steps) /
                                 static_cast<double>(data_.size(0)));
    Pause();
  }
  ~RestartingLoader() override { Pause(); }

  void Pause() override {
    // Its thread is not in a forked child, so it can be neither used nor joined
    // there.
    if (owner_ != getpid()) std::ignore = loader_.release();
    loader_.reset();
  }

  int64_t batches() const { return batches_; }
  LoaderPosition position() const { return options_.start; }

  void Seek(int64_t epoch, int64_t batch) {
    CheckIdle();
    if (position() == LoaderPosition{epoch, batch}) return;
    LoaderOptions options = options_;
    options.start = {epoch, batch};
    auto loader =
        std::make_unique<Loader>(Unwrap(Loader::Create(data_, options)));
    Pause();
    options_ = std::move(options);
    loader_ = std::move(loader);
    owner_ = getpid();
  }

  std::optional<TensorDict> Next(handle position_key, handle mask_key) {
    CheckIdle();
    Loader& loader = Started();
    busy_ = true;
    absl::StatusOr<std::optional<LoaderBatch>> next =
        is_long_ ? WithoutGil([&] { return loader.Next(); }) : loader.Next();
    busy_ = false;
    options_.start = loader.position();
    std::optional<LoaderBatch> batch = Unwrap(std::move(next));
    if (!batch) return std::nullopt;
    if (batch->mask) AddLeaf(batch->rows, mask_key, *batch->mask);
    if (batch->masks && !mask_key.is_none())
      Check(batch->rows.Set(FreeKey(batch->rows, mask_key), *batch->masks));
    if (!position_key.is_none())
      AddLeaf(batch->rows, position_key, TensorOf(std::move(batch->positions)));
    return std::move(batch->rows);
  }

 private:
  void CheckIdle() const {
    if (busy_ && owner_ == getpid())
      Raise(PyExc_RuntimeError, "the loader is in use by another thread");
  }

  Loader& Started() {
    if (owner_ != getpid()) Pause();
    if (loader_ == nullptr)
      loader_ =
          std::make_unique<Loader>(Unwrap(Loader::Create(data_, options_)));
    owner_ = getpid();
    return *loader_;
  }

  const TensorDict data_;
  LoaderOptions options_;  // Its `start` follows the loader.
  int64_t batches_ = 0;
  bool is_long_ = false;
  bool busy_ = false;
  pid_t owner_ = getpid();
  std::unique_ptr<Loader> loader_;
};

void BindLoader(nb::module_& module) {
  nb::class_<RestartingLoader>(module, "Loader")
      .def("__init__",
           [](RestartingLoader* self, const TensorDict& data,
              const nb::dict& given) {
             const auto number = [&](const char* name) {
               return nb::cast<int64_t>(given[name]);
             };
             LoaderOptions options{
                 .batch_size = number("batch_size"),
                 .shuffle = static_cast<Shuffle>(number("shuffle")),
                 .seed = nb::cast<uint64_t>(given["seed"]),
                 .block_rows = number("block_rows"),
                 .mixed_blocks = number("mixed_blocks"),
                 .drop_last = nb::cast<bool>(given["drop_last"]),
                 .rank = nb::cast<int>(given["rank"]),
                 .world_size = nb::cast<int>(given["world_size"]),
                 .prefetch = nb::cast<int>(given["prefetch"]),
                 .episode_weights =
                     nb::cast<std::vector<double>>(given["episode_weights"]),
                 .threads = nb::cast<int>(given["threads"])};
             for (const handle window : given["windows"])
               options.windows.push_back({ToKey(window[0]),
                                          nb::cast<int64_t>(window[1]),
                                          nb::cast<int64_t>(window[2])});
             if (given.contains("before"))
               options.window = {
                   number("before"), number("after"),
                   nb::cast<std::vector<int64_t>>(given["episode_starts"])};
             new (self) RestartingLoader(data, std::move(options));
           })
      .def("batches", &RestartingLoader::batches)
      .def("position",
           [](const RestartingLoader& loader) {
             return nb::make_tuple(loader.position().epoch,
                                   loader.position().batch);
           })
      .def("seek", &RestartingLoader::Seek)
      .def("next", &RestartingLoader::Next, nb::arg().none(), nb::arg().none());
  module.def(
      "episode_starts", [](const TensorDict& data, handle name, bool flags) {
        const Key key = ToKey(name);
        return Unwrap(Run(data, /*is_long=*/true, [&](const TensorDict& own) {
          return EpisodeStarts(
              own, key, flags ? EpisodeMarks::kFlags : EpisodeMarks::kIds);
        }));
      });
}

class Buffer {
 public:
  explicit Buffer(ReplayBuffer buffer)
      : buffer_(std::move(buffer)),
        row_(Unwrap(Unwrap(buffer_.handle().GetDict("rows")).Index({0}))) {
    // A larger row would lose more by the second copy than it gains.
    constexpr int64_t kMostStaged = 16 << 10;
    row_bytes_ = static_cast<double>(Unwrap(ConsolidatedSize(row_)));
    if (row_bytes_ <= kMostStaged) stage_.emplace(Unwrap(row_.Clone()));
  }

  const ReplayBuffer& get() const { return buffer_; }
  // Only its structure means anything.
  TensorDict row() const { return Unwrap(row_.ShallowCopy()); }

  // The id of the row, or nothing if `data` has to take the general way.
  std::optional<int64_t> AppendQuickly(handle data, Trajectory* trajectory) {
    // torch may release the GIL while the stage is filled.
    if (!stage_ || std::exchange(stage_is_used_, true)) return std::nullopt;
    const absl::Cleanup done = [&] { stage_is_used_ = false; };
    if (!stage_->Fill(data)) return std::nullopt;
    int64_t id = 0;
    Check(buffer_.Append(stage_->row(), {trajectory, {&id, 1}}),
          Subject::kBuffer);
    return id;
  }

  // The id of one row, or an array of those of several.
  nb::object Append(const TensorDict& given, Trajectory* trajectory,
                    bool torch) const {
    const TensorDict rows =
        IsInMemory(given)
            ? given
            : Unwrap(Run(given, /*is_long=*/true, [](const TensorDict& own) {
                return own.Materialize();
              }));
    const bool several = rows.rank() > row_.rank();
    const Tensor ids =
        Unwrap(Tensor::Empty(DType::kInt64, {several ? rows.size(0) : 1}));
    const absl::Span<int64_t> span = Unwrap(ids.AsSpan<int64_t>());
    // Another thread may hold the same Python object.
    Trajectory own_trajectory =
        trajectory != nullptr ? *trajectory : Trajectory();
    const absl::Status status =
        Run(rows, IsLong(rows), [&](const TensorDict& own) {
          return buffer_.Append(
              own, {trajectory != nullptr ? &own_trajectory : nullptr, span});
        });
    if (trajectory != nullptr) *trajectory = own_trajectory;
    Check(status, Subject::kBuffer);
    return several ? FromEntry(ids, torch) : nb::int_(span[0]);
  }

  // Calls `copy`, which copies about `count` rows.
  template <typename Copy>
  auto Copying(double count, const Copy& copy) const {
    return Unwrap(IsLong(count * row_bytes_) ? Waiting(copy) : copy());
  }

 private:
  ReplayBuffer buffer_;
  TensorDict row_;
  double row_bytes_ = 0;
  std::optional<RowStage> stage_;
  bool stage_is_used_ = false;
};

TensorDict WithIds(ReplayBatch batch, handle id_key, const Shape& shape) {
  if (!id_key.is_none())
    AddLeaf(batch.rows, id_key, TensorOf(std::move(batch.ids), shape));
  return std::move(batch.rows);
}

TensorDict Sample(const Buffer& buffer, int64_t count,
                  std::optional<int64_t> length, uint64_t seed, handle id_key) {
  ReplayBatch batch = buffer.Copying(
      static_cast<double>(count) * static_cast<double>(length.value_or(1)),
      [&] {
        return length ? buffer.get().SampleWindows(count, *length, seed)
                      : buffer.get().Sample(count, seed);
      });
  return WithIds(std::move(batch), id_key,
                 length ? Shape{count, *length} : Shape{count});
}

// The rows, the id to go on from, and how many were missed.
nb::tuple Read(const Buffer& buffer, int64_t next_id, int64_t max_rows,
               handle id_key) {
  ReplayCursor cursor{.next_id = next_id};
  ReplayBatch batch =
      buffer.Copying(std::min(static_cast<double>(max_rows),
                              static_cast<double>(buffer.get().next_id()) -
                                  static_cast<double>(next_id)),
                     [&] { return buffer.get().Read(cursor, max_rows); });
  return nb::make_tuple(WithIds(std::move(batch), id_key, {-1}), cursor.next_id,
                        cursor.missed);
}

void BindBuffer(nb::module_& module) {
  nb::class_<Trajectory>(module, "Trajectory").def(nb::init<>());
  nb::class_<Buffer>(module, "ReplayBuffer")
      .def_static(
          "create",
          [](int64_t capacity, const TensorDict& example,
             const std::optional<Path>& path, bool ring, bool overwrite) {
            const ReplayBufferOptions options{
                .path = path.value_or(""),
                .when_full = ring ? WhenFull::kOverwrite : WhenFull::kRefuse,
                .if_exists = overwrite ? IfExists::kReplace : IfExists::kFail};
            return Buffer(Unwrap(Run(example, /*is_long=*/true,
                                     [&](const TensorDict& own) {
                                       return ReplayBuffer::Create(
                                           capacity, own, options);
                                     }),
                                 path ? Subject::kFile : Subject::kData));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def_static(
          "open",
          [](const Path& path, Access access) {
            return Buffer(Unwrap(
                Waiting([&] { return ReplayBuffer::Open(path, access); }),
                Subject::kFile));
          })
      .def_static("attach",
                  [](const TensorDict& dict, Access access) {
                    return Buffer(Unwrap(ReplayBuffer::Attach(dict, access)));
                  })
      .def("handle", [](const Buffer& buffer) { return buffer.get().handle(); })
      .def("row", &Buffer::row)
      .def("capacity",
           [](const Buffer& buffer) { return buffer.get().capacity(); })
      .def("next_id",
           [](const Buffer& buffer) { return buffer.get().next_id(); })
      .def("append_quickly", &Buffer::AppendQuickly, nb::arg().none(),
           nb::arg().none())
      .def("append", &Buffer::Append, nb::arg(), nb::arg().none(), nb::arg())
      .def("sample", Sample, nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("read", Read, nb::arg(), nb::arg(), nb::arg().none())
      .def("gather",
           [](const Buffer& buffer, handle given) {
             const Entry ids = ToEntry(given, {}, Hold::kCall);
             if (ids.kind() != EntryKind::kTensor)
               Raise(PyExc_TypeError, "ids must be integers");
             const std::vector<int64_t> numbers =
                 Unwrap(internal::ToRows(*ids.As<Tensor>()));
             return buffer.Copying(static_cast<double>(numbers.size()), [&] {
               return buffer.get().Gather(numbers);
             });
           })
      .def(
          "wait",
          [](const Buffer& buffer, int64_t next_id,
             std::optional<double> seconds) {
            Check(WaitInSlices(seconds, [&](absl::Duration slice) {
              return Waiting([&] {
                return buffer.get().Wait({.next_id = next_id}, slice);
              });
            }));
          },
          nb::arg(), nb::arg().none())
      .def("flush", [](const Buffer& buffer) {
        Check(Waiting([&] { return buffer.get().Flush(); }), Subject::kFile);
      });
}

}  // namespace

void BindTraining(nb::module_& module) {
  BindLoader(module);
  BindBuffer(module);
}

}  // namespace tdict::python
