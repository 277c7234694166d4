// Writes the stored fixtures of a new format version, which also seed the
// fuzzers:
//
//   tools/bazel run //tests:make_fixtures -- "$PWD/tests/fixtures/vN"
#include <filesystem>

#include "tdict/io/io.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path directory = argv[1];
  for (const tdict::FormatCase& format : tdict::kFormatCases)
    tdict::Must(tdict::Save(tdict::SampleDict(format.abilities),
                            directory / format.file));
  tdict::Must(tdict::Save(tdict::SampleDict(), directory / "deflated.tdz",
                          {.compression = tdict::Compression::kDeflate}));
  tdict::Must(tdict::Save(tdict::SampleDict({.lazy_stacks = false}),
                          directory / "data.h5"));
  tdict::Must(tdict::Save(tdict::Iota({2, 3}, tdict::DType::kFloat32),
                          directory / "data.npy"));
  // It has gone round, and its rows are one trajectory.
  const tdict::ReplayBuffer buffer = tdict::Must(tdict::ReplayBuffer::Create(
      4, {{"t", tdict::DType::kInt64}}, {.path = directory / "replay"}));
  tdict::Trajectory trajectory;
  tdict::Must(buffer.Append(
      tdict::Must(tdict::TensorDict::Create({6}, {{"t", tdict::Iota({6})}})),
      trajectory));
  return 0;
}
