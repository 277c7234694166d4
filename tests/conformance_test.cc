// The conformance suite, over every kind of dict that needs no HDF5.
#include "tdict/testing/conformance.h"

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
#include "tdict/testing/matchers.h"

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
                      DictKind{"LazyConcat", Concatenated}),
    ::testing::PrintToStringParamName());

}  // namespace

}  // namespace tdict
