// The conformance suite, over every kind of dict that needs no HDF5.
#include "tdict/testing/conformance.h"

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/serialization/consolidated.h"
#include "tdict/serialization/consolidated_file.h"
#include "tdict/serialization/directory.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/lazy_concat.h"
#include "tdict/tensordict/lazy_stack.h"
#include "tdict/tensordict/ops.h"
#include "tdict/tensordict/share.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"

namespace tdict {
namespace {

using Path = std::filesystem::path;

absl::StatusOr<TensorDict> Plain(const TensorDict& plain,
                                 const Path& /*path*/) {
  return plain;
}

absl::StatusOr<TensorDict> Shared(const TensorDict& plain,
                                  const Path& /*path*/) {
  return Share(plain);
}

absl::StatusOr<TensorDict> Consolidated(const TensorDict& plain,
                                        const Path& /*path*/) {
  return Consolidate(plain);
}

absl::StatusOr<TensorDict> Mapped(const TensorDict& plain, const Path& path) {
  TDICT_RETURN_IF_ERROR(SaveDirectory(plain, path, {.sync = false}));
  return OpenDirectory(path, {.access = Access::kReadWrite});
}

absl::StatusOr<TensorDict> MappedFile(const TensorDict& plain,
                                      const Path& path) {
  TDICT_RETURN_IF_ERROR(SaveConsolidated(plain, path, {.sync = false}));
  return OpenConsolidated(path, {.access = Access::kReadWrite});
}

// No leaf is contiguous, and each has an offset and a negative stride.
absl::StatusOr<TensorDict> Indexed(const TensorDict& plain,
                                   const Path& /*path*/) {
  const Slice reversed(kEnd, kBegin, -1);
  const TensorDict backwards = Must(plain.Index({reversed}));
  return Must(Stack({plain, backwards}, 1)).Index({reversed, 1});
}

template <int kDim>
absl::StatusOr<TensorDict> LazilyStacked(const TensorDict& plain,
                                         const Path& /*path*/) {
  std::vector<TensorDict> members = Must(plain.Unbind(kDim));
  for (TensorDict& member : members) member = Must(member.Clone());
  return LazyStack(members, kDim);
}

// The first member is empty, and the second has one row.
absl::StatusOr<TensorDict> Concatenated(const TensorDict& plain,
                                        const Path& /*path*/) {
  std::vector<TensorDict> members;
  for (const Slice rows : {Slice(0, 0), Slice(0, 1), Slice(1, kEnd)})
    members.push_back(Must(Must(plain.Index({rows})).Clone()));
  return LazyConcat(members);
}

// Each row is a directory, and at most two of them are open.
absl::StatusOr<TensorDict> OnDemand(const TensorDict& plain, const Path& path) {
  const int64_t rows = plain.batch_size()[0];
  std::filesystem::create_directory(path);
  for (int64_t row = 0; row < rows; ++row)
    TDICT_RETURN_IF_ERROR(
        SaveDirectory(Must(plain.Index({Slice(row, row + 1)})),
                      path / std::to_string(row), {.sync = false}));
  const auto open = [path](int64_t row) {
    return OpenDirectory(path / std::to_string(row),
                         {.access = Access::kReadWrite});
  };
  return LazyConcat(rows, open, {.max_open = 2});
}

INSTANTIATE_TEST_SUITE_P(
    Dicts, Conformance,
    ::testing::Values(DictKind{"Plain", Plain, true},
                      DictKind{"Shared", Shared, true},
                      DictKind{"Consolidated", Consolidated, true},
                      DictKind{"MappedDirectory", Mapped, true},
                      DictKind{"MappedFile", MappedFile, true},
                      DictKind{"Indexed", Indexed, true},
                      DictKind{"LazyStack0", LazilyStacked<0>},
                      DictKind{"LazyStack1", LazilyStacked<1>},
                      DictKind{"LazyConcat", Concatenated},
                      DictKind{.name = "OnDemand",
                               .make = OnDemand,
                               .structure_is_fixed = true}),
    ::testing::PrintToStringParamName());

TEST(Refresh, MemberOfAStackOrConcatenationDoesNotShrink) {
  const TempDir temp;
  for (const bool stacked : {false, true}) {
    const SaveOptions replace = {.if_exists = IfExists::kReplace};
    ASSERT_OK(
        SaveDirectory(Dict({9}, {{"x", Iota({9})}}), temp / "a", replace));
    TensorDict member = Must(OpenDirectory(temp / "a"));
    ASSERT_OK(
        SaveDirectory(Dict({2}, {{"x", Iota({2})}}), temp / "a", replace));
    {
      const TensorDict all =
          Must(stacked ? LazyStack({member}, 0) : LazyConcat({member}));
      EXPECT_FALSE(RefreshDirectory(member, temp / "a").ok());
      EXPECT_EQ(IntsAt(all, "x"), Range(0, 9));
    }
    EXPECT_OK(RefreshDirectory(member, temp / "a"));
    EXPECT_EQ(IntsAt(member, "x"), Range(0, 2));
  }
}

// A zero must not pass for a null pointer to a name.
template <typename T>
concept GetsZero =
    requires(T dict) { dict.Get(0); } || requires(T dict) { dict.Get({0}); };
template <typename T>
concept GetsName = requires(T dict) { dict.Get("0"); };
static_assert(GetsName<TensorDict> && !GetsZero<TensorDict>);

// Nor may that make a braced list of numbers ambiguous.
struct Overloaded {
  void Take(const Key& key);
  void Take(const Shape& shape);
};
template <typename T>
concept TakesNumbers = requires(T overloaded) { overloaded.Take({1, 2}); };
static_assert(TakesNumbers<Overloaded>);

}  // namespace

}  // namespace tdict
