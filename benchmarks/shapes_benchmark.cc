// Work in shapes that the main workloads do not have.
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/sampling.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/nested.h"
#include "tdict/tensor/ops.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/threads.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

absl::Status Expect(bool right) {
  return right ? absl::OkStatus() : absl::InternalError("the result is wrong");
}

absl::StatusOr<Tensor> RandomBytes(int64_t count) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict leaves, RandomLeaves(1, count + 4));
  TDICT_ASSIGN_OR_RETURN(const Tensor leaf, leaves.GetTensor("leaf0"));
  return Tensor::FromStorage(leaf.storage(), DType::kUInt8, {count});
}

absl::StatusOr<Workload> Sample(Observations observations, int64_t batch,
                                int threads) {
  SetMaxThreads(threads);
  TDICT_ASSIGN_OR_RETURN(const fs::path path, Transitions(observations));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
  TDICT_RETURN_IF_ERROR(TouchAllRows(data));
  return Sampling(data, path, batch);
}

// Opens the directory and takes one sample, with none of it in the page cache.
absl::StatusOr<Workload> SampleCold() {
  TDICT_ASSIGN_OR_RETURN(const fs::path path,
                         Transitions(Observations::kVector));
  const auto draws = std::make_shared<Draws>(1'000'000, 256);
  const auto batch = std::make_shared<TensorDict>();
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
            TDICT_ASSIGN_OR_RETURN(*batch, data.Gather(draws->Next()));
            return absl::OkStatus();
          },
      .check = [=] { return CheckRows(*batch, path, draws->last()); },
      .reset =
          [path] {
            for (const fs::directory_entry& file :
                 fs::recursive_directory_iterator(path)) {
              const int fd = open(file.path().c_str(), O_RDONLY);
              fsync(fd);
              posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
              close(fd);
            }
          },
  };
}

// 1,024 rows of `width` bytes, from 128 MiB on the heap.
absl::StatusOr<Workload> GatherWidth(int64_t width) {
  const int64_t rows = (int64_t{128} << 20) / width;
  TDICT_ASSIGN_OR_RETURN(Tensor data, RandomBytes(rows * width));
  TDICT_ASSIGN_OR_RETURN(data, data.View({rows, width}));
  const auto draws = std::make_shared<Draws>(rows, 1024);
  const auto result = std::make_shared<Tensor>();
  return Workload{
      .run =
          [=] {
            *result = Tensor();
            TDICT_ASSIGN_OR_RETURN(*result, data.Gather(draws->Next()));
            return absl::OkStatus();
          },
      .check =
          [=] {
            return Expect(std::memcmp(result->data() + 1023 * width,
                                      data.data() + draws->last()[1023] * width,
                                      width) == 0);
          },
  };
}

absl::StatusOr<Workload> CopyTransposed() {
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, RandomBytes(3000 * 2000 * 4));
  TDICT_ASSIGN_OR_RETURN(
      Tensor source,
      Tensor::FromStorage(bytes.storage(), DType::kFloat32, {3000, 2000}));
  TDICT_ASSIGN_OR_RETURN(source, source.Transpose(0, 1));
  const auto result = std::make_shared<Tensor>();
  return Workload{
      .run =
          [=] {
            *result = Tensor();
            TDICT_ASSIGN_OR_RETURN(*result, source.Clone());
            return absl::OkStatus();
          },
      .check =
          [=] {
            return Expect(std::memcmp(result->data() + 4 * (3000 * 5 + 7),
                                      bytes.data() + 4 * (2000 * 7 + 5),
                                      4) == 0);
          },
  };
}

// 256 of 100,000 components, where component i is float32[1 + i % 64, 8].
absl::StatusOr<Workload> GatherJagged() {
  std::vector<int64_t> starts = {0};
  for (int64_t i = 0; i < 100'000; ++i)
    starts.push_back(starts.back() + 1 + i % 64);
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, RandomBytes(starts.back() * 32));
  TDICT_ASSIGN_OR_RETURN(const Tensor values,
                         Tensor::FromStorage(bytes.storage(), DType::kFloat32,
                                             {starts.back(), 8}));
  TDICT_ASSIGN_OR_RETURN(const Tensor offsets,
                         Tensor::FromValues<int64_t>(starts));
  TDICT_ASSIGN_OR_RETURN(const NestedTensor data,
                         NestedTensor::Jagged(values, offsets, 0));
  const auto draws = std::make_shared<Draws>(data.size(), 256);
  const auto result = std::make_shared<NestedTensor>(data);
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(*result, data.Gather(draws->Next()));
            return absl::OkStatus();
          },
      .check =
          [=] {
            const int64_t row = draws->last()[255];
            TDICT_ASSIGN_OR_RETURN(
                const Tensor expected,
                values.Index({Slice(starts[row], starts[row + 1])}));
            TDICT_ASSIGN_OR_RETURN(const Tensor found, result->Component(255));
            return Expect(Identical(found, expected));
          },
  };
}

void RegisterAll() {
  const int threads = MaxThreads();
  Register("sample_cold", SampleCold);
  for (const int64_t width : {3, 37, 1001})
    Register(absl::StrCat("gather_width_", width),
             [=] { return GatherWidth(width); });
  Register("copy_transposed", CopyTransposed);
  Register("gather_jagged", GatherJagged);
  Register("sample_1",
           [=] { return Sample(Observations::kVector, 1, threads); });
  Register("sample_65536",
           [=] { return Sample(Observations::kVector, 65536, threads); });
  // Last, since the limit stays.
  Register("sample_one_thread",
           [] { return Sample(Observations::kPixels, 256, 1); });
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
