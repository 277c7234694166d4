// Writes the stored fixtures of a new format version, which also seed the
// fuzzers:
//
//   tools/bazel run //tests:make_fixtures -- "$PWD/tests/fixtures/vN"
#include <filesystem>

#include "tdict/io/io.h"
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
  return 0;
}
