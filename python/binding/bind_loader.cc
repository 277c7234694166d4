#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/cuda/device.h"
#include "tdict/parallel/internal/windows.h"
#include "tdict/parallel/loader.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"

namespace tdict::python {
namespace {

using nb::handle;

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

  std::optional<TensorDict> Next(handle position_key) {
    CheckIdle();
    Loader& loader = Started();
    busy_ = true;
    absl::StatusOr<std::optional<LoaderBatch>> next =
        is_long_ ? WithoutGil([&] { return loader.Next(); }) : loader.Next();
    busy_ = false;
    options_.start = loader.position();
    std::optional<LoaderBatch> batch = Unwrap(std::move(next));
    if (!batch) return std::nullopt;
    if (batch->mask)
      Check(internal::AddToBatch(batch->rows, options_.mask_key, *batch->mask));
    if (!position_key.is_none())
      Check(internal::AddToBatch(
          batch->rows, ToKey(position_key),
          Unwrap(Tensor::FromVector(std::move(batch->positions)))));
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

}  // namespace

void BindLoader(nb::module_& module) {
  nb::class_<RestartingLoader>(module, "Loader")
      .def(
          "__init__",
          [](RestartingLoader* self, const TensorDict& data,
             const nb::dict& given, const cuda::Device* device) {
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
                .windows = ToWindows(given["windows"]),
                .mask_key = ToKeyOrEmpty(given["mask_key"]),
                .episode_weights =
                    nb::cast<std::vector<double>>(given["episode_weights"]),
                .threads = nb::cast<int>(given["threads"])};
            if (given.contains("before"))
              options.window = {number("before"), number("after")};
            if (device != nullptr)
              options.allocate = [device = *device](int64_t size) {
                return PinnedStorage(device, size);
              };
            new (self) RestartingLoader(data, std::move(options));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("batches", &RestartingLoader::batches)
      .def("position",
           [](const RestartingLoader& loader) {
             return nb::make_tuple(loader.position().epoch,
                                   loader.position().batch);
           })
      .def("seek", &RestartingLoader::Seek)
      .def("next", &RestartingLoader::Next, nb::arg().none());
  module.def(
      "episode_starts", [](const TensorDict& data, handle name, bool flags) {
        const Key key = ToKey(name);
        return Unwrap(Run(data, /*is_long=*/true, [&](const TensorDict& own) {
          return EpisodeStarts(
              own, key, flags ? EpisodeMarks::kFlags : EpisodeMarks::kIds);
        }));
      });
}

}  // namespace tdict::python
