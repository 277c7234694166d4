#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/vector.h"
#include "tdict/parallel/internal/windows.h"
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

// Borrows a contiguous array of T for the call.
template <typename T>
class Numbers {
 public:
  explicit Numbers(handle array) {
    if (array.is_none()) return;
    tensor_ = *ToEntry(array, {}, Hold::kCall).As<Tensor>();
    span_ = Unwrap(tensor_->AsSpan<const T>());
  }

  absl::Span<const T> span() const { return span_; }

 private:
  std::optional<Tensor> tensor_;
  absl::Span<const T> span_;
};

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
    Check(buffer_.Append(
              stage_->row(),
              {{trajectory, trajectory != nullptr ? 1U : 0U}, {&id, 1}}),
          Subject::kBuffer);
    return id;
  }

  // The id of one row, or an array of those of several.
  nb::object Append(const TensorDict& given,
                    const std::vector<Trajectory*>& trajectories,
                    handle priorities, bool torch) const {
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
    const Numbers<float> own_priorities(priorities);
    // Another thread may hold the same Python objects.
    std::vector<Trajectory> copies;
    copies.reserve(trajectories.size());
    for (const Trajectory* each : trajectories) copies.push_back(*each);
    const absl::Status status =
        Run(rows, IsLong(rows), [&](const TensorDict& own) {
          return buffer_.Append(
              own, {absl::MakeSpan(copies), span, own_priorities.span()});
        });
    for (size_t i = 0; i < copies.size(); ++i) *trajectories[i] = copies[i];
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
    Check(internal::AddToBatch(
        batch.rows, ToKey(id_key),
        Unwrap(Tensor::FromVector(std::move(batch.ids), shape))));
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

TensorDict SampleSteps(const Buffer& buffer, int64_t count, uint64_t seed,
                       handle id_key, const nb::dict& given) {
  const SampleOptions options{.windows = ToWindows(given["windows"]),
                              .done_key = ToKeyOrEmpty(given["done_key"]),
                              .mask_key = ToKeyOrEmpty(given["mask_key"]),
                              .beta = nb::cast<double>(given["beta"]),
                              .weight_key = ToKeyOrEmpty(given["weight_key"])};
  double steps = 1;
  for (const KeyWindow& window : options.windows)
    steps +=
        static_cast<double>(window.before) + static_cast<double>(window.after);
  return WithIds(
      buffer.Copying(static_cast<double>(count) * steps,
                     [&] { return buffer.get().Sample(count, seed, options); }),
      id_key, {count});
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

}  // namespace

void BindReplay(nb::module_& module) {
  nb::class_<Trajectory>(module, "Trajectory").def(nb::init<>());
  nb::class_<Buffer>(module, "ReplayBuffer")
      .def_static(
          "create",
          [](int64_t capacity, const TensorDict& example,
             const nb::dict& given) {
            const auto flag = [&](const char* name) {
              return nb::cast<bool>(given[name]);
            };
            const auto path = [&](const char* name) {
              return given[name].is_none() ? Path()
                                           : nb::cast<Path>(given[name]);
            };
            const ReplayBufferOptions options{
                .path = path("path"),
                .when_full =
                    flag("ring") ? WhenFull::kOverwrite : WhenFull::kRefuse,
                .if_exists =
                    flag("overwrite") ? IfExists::kReplace : IfExists::kFail,
                .prioritized = flag("prioritized"),
                .open_if_exists = flag("open_if_exists"),
                .restore_from = path("restore_from")};
            return Buffer(Unwrap(
                Run(example, /*is_long=*/true,
                    [&](const TensorDict& own) {
                      return ReplayBuffer::Create(capacity, own, options);
                    }),
                options.path.empty() && options.restore_from.empty()
                    ? Subject::kData
                    : Subject::kFile));
          })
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
      .def("append", &Buffer::Append, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("is_prioritized",
           [](const Buffer& buffer) { return buffer.get().is_prioritized(); })
      .def("real_time_writer",
           [](const Buffer& buffer) {
             return Buffer(Unwrap(
                 Waiting([&] { return buffer.get().RealTimeWriter(); })));
           })
      .def("update_priorities",
           [](const Buffer& buffer, handle ids, handle priorities) {
             Check(buffer.get().UpdatePriorities(
                 Numbers<int64_t>(ids).span(),
                 Numbers<float>(priorities).span()));
           })
      .def("snapshot",
           [](const Buffer& buffer, const Path& path, bool overwrite) {
             Check(Waiting([&] {
                     return buffer.get().Snapshot(path, overwrite
                                                            ? IfExists::kReplace
                                                            : IfExists::kFail);
                   }),
                   Subject::kFile);
           })
      .def("sample_steps", SampleSteps, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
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

}  // namespace tdict::python
