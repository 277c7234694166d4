#include "tdict/benchmarks/sampling.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/benchmarks/datasets.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::benchmarks {
Draws::Draws(int64_t rows, int64_t batch)
    : drawn_(int64_t{1} << 21), batch_(batch) {
  std::mt19937_64 random(rows);
  for (int64_t& row : drawn_) row = static_cast<int64_t>(random() % rows);
}

absl::Span<const int64_t> Draws::Next() {
  if (next_ + batch_ > drawn_.size()) next_ = 0;
  last_ = absl::MakeConstSpan(drawn_).subspan(next_, batch_);
  next_ += batch_;
  return last_;
}

absl::StatusOr<Workload> Sampling(const TensorDict& data,
                                  const std::filesystem::path& directory,
                                  int64_t batch) {
  const auto draws = std::make_shared<Draws>(data.batch_size()[0], batch);
  const auto result = std::make_shared<std::optional<TensorDict>>();
  return Workload{
      .run =
          [=] {
            // The peers, too, drop each result before they make the next.
            result->reset();
            TDICT_ASSIGN_OR_RETURN(*result, data.Gather(draws->Next()));
            return absl::OkStatus();
          },
      .check = [=] { return CheckRows(**result, directory, draws->last()); },
  };
}

absl::StatusOr<TensorDict> OwnRow(const TensorDict& data, int64_t row) {
  TDICT_ASSIGN_OR_RETURN(const TensorDict view, data.Index({row}));
  TDICT_ASSIGN_OR_RETURN(const std::vector<Key> keys,
                         view.Keys({.nested = true, .leaves_only = true}));
  TensorDict own;
  for (const Key& key : keys) {
    TDICT_ASSIGN_OR_RETURN(Tensor leaf, view.GetTensor(key));
    TDICT_ASSIGN_OR_RETURN(leaf, leaf.Clone());
    TDICT_RETURN_IF_ERROR(own.Set(key, std::move(leaf)));
  }
  return own;
}

absl::Status TouchAllRows(const TensorDict& data) {
  constexpr size_t kBatch = 256;
  std::vector<int64_t> rows(data.batch_size()[0]);
  std::iota(rows.begin(), rows.end(), 0);
  for (size_t at = 0; at < rows.size(); at += kBatch) {
    TDICT_RETURN_IF_ERROR(
        data.Gather(absl::MakeConstSpan(rows).subspan(at, kBatch)).status());
  }
  return absl::OkStatus();
}

}  // namespace tdict::benchmarks
