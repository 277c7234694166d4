// Sampling, viewing, writing and stacking the rows of a mapped dataset.
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/benchmarks/sampling.h"
#include "tdict/benchmarks/workload.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Workload> Sample(Observations observations) {
  TDICT_ASSIGN_OR_RETURN(const fs::path path, Transitions(observations));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
  TDICT_RETURN_IF_ERROR(TouchAllRows(data));
  return Sampling(data, path);
}

constexpr int64_t kFirstRow = 1000;

struct Cursor {
  int64_t Advance(const TensorDict& data) {
    return row = row + 1 < data.batch_size()[0] ? row + 1 : 0;
  }

  int64_t row = kFirstRow - 1;
  TensorDict result;
};

absl::StatusOr<Workload> RowWrite() {
  TDICT_ASSIGN_OR_RETURN(const fs::path path,
                         Transitions(Observations::kVector));
  TDICT_ASSIGN_OR_RETURN(const TensorDict original, OpenDirectory(path));
  const fs::path copy = ScratchDirectory() / "written";
  TDICT_RETURN_IF_ERROR(SaveDirectory(original, copy, {.sync = false}));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data,
                         OpenDirectory(copy, {.access = Access::kReadWrite}));
  // Like a replay buffer that has been round once, it has all its pages mapped.
  TDICT_RETURN_IF_ERROR(data.Write(original));
  TDICT_ASSIGN_OR_RETURN(const TensorDict row, OwnRow(original, 0));
  const auto cursor = std::make_shared<Cursor>();
  return Workload{
      .run = [=] { return data.WriteAt({cursor->Advance(data)}, row); },
      .check = [=] { return CheckRows(row, copy, {kFirstRow}); },
  };
}

absl::StatusOr<Workload> RowView() {
  TDICT_ASSIGN_OR_RETURN(const fs::path path,
                         Transitions(Observations::kVector));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
  const auto cursor = std::make_shared<Cursor>();
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(cursor->result,
                                   data.Index({cursor->Advance(data)}));
            return absl::OkStatus();
          },
      .check = [=] { return CheckRows(cursor->result, path, {kFirstRow}); },
  };
}

absl::StatusOr<Workload> StackRows() {
  TDICT_ASSIGN_OR_RETURN(const fs::path path,
                         Transitions(Observations::kVector));
  TDICT_ASSIGN_OR_RETURN(const TensorDict data, OpenDirectory(path));
  std::vector<int64_t> positions(256);
  std::iota(positions.begin(), positions.end(), kFirstRow);
  std::vector<TensorDict> rows;
  for (const int64_t position : positions) {
    TDICT_ASSIGN_OR_RETURN(rows.emplace_back(), OwnRow(data, position));
  }
  const auto stacked = std::make_shared<TensorDict>();
  return Workload{
      .run =
          [=] {
            TDICT_ASSIGN_OR_RETURN(*stacked, Stack(rows));
            return absl::OkStatus();
          },
      .check = [=] { return CheckRows(*stacked, path, positions); },
  };
}

void RegisterAll() {
  Register("sample_vector", [] { return Sample(Observations::kVector); });
  Register("sample_pixels", [] { return Sample(Observations::kPixels); });
  Register("row_write", RowWrite);
  Register("row_view", RowView);
  Register("stack", StackRows);
}

}  // namespace

}  // namespace tdict::benchmarks

int main(int argc, char** argv) {
  tdict::benchmarks::RegisterAll();
  return tdict::benchmarks::RunWorkloads(argc, argv);
}
