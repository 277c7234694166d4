#include "tdict/tensor/status_macros.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"

namespace tdict {
namespace {

TEST(StatusMacros, ReturnIfErrorEvaluatesOnceAndStopsAtTheFirstError) {
  int calls = 0;
  const auto step = [&] {
    return ++calls == 2 ? absl::DataLossError("second") : absl::OkStatus();
  };
  const auto run = [&]() -> absl::Status {
    TDICT_RETURN_IF_ERROR(step());
    TDICT_RETURN_IF_ERROR(step());
    return step();
  };
  EXPECT_EQ(run(), absl::DataLossError("second"));
  EXPECT_EQ(calls, 2);
}

TEST(StatusMacros, AssignOrReturnMovesTheValueOrPassesOnTheError) {
  using Result = absl::StatusOr<std::unique_ptr<int>>;
  const auto unwrap = [](Result result) -> absl::StatusOr<int> {
    TDICT_ASSIGN_OR_RETURN(const std::unique_ptr<int> value, std::move(result));
    return *value;
  };
  EXPECT_EQ(unwrap(std::make_unique<int>(7)).value_or(0), 7);
  EXPECT_EQ(unwrap(absl::NotFoundError("x")).status(),
            absl::NotFoundError("x"));
}

}  // namespace
}  // namespace tdict
