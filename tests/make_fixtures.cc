// Writes the stored fixtures of a new format version, which also seed the
// fuzzers:
//
//   tools/bazel run //tests:make_fixtures -- "$PWD/tests/fixtures/vN"
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "tdict/base/internal/files/descriptor.h"
#include "tdict/base/internal/files/file.h"
#include "tdict/io/io.h"
#include "tdict/parallel/replay_buffer.h"
#include "tdict/persistent/h5_dict.h"
#include "tdict/serialization/wire.h"
#include "tdict/testing/formats.h"
#include "tdict/testing/matchers.h"
#include "tdict/testing/process.h"
#include "tdict/testing/samples.h"

namespace {

// Rows of a log. Row i has t = i and x = [2i, 2i + 1].
tdict::TensorDict LogRows(int64_t first, int64_t count) {
  return tdict::Must(tdict::TensorDict::Create(
      {count}, {{"t", tdict::Iota({count}, tdict::DType::kInt64, first)},
                {{"next", "x"},
                 tdict::Iota({count, 2}, tdict::DType::kFloat32, 2 * first)}}));
}

// A commit closes its journal, and then writes each run of changed sectors.
// This lets the first run through.
int DieWithinTheCommit(std::string_view operation) {
  static bool journal_is_whole = false;
  static int writes = 0;
  if (operation == "close") journal_is_whole = true;
  if (journal_is_whole && operation == "write" && ++writes == 2) raise(SIGKILL);
  return 0;
}

// Leaves a log of 3 rows, whose writer was killed halfway through the commit of
// 2 more, and the journal of that commit. Returns whether it did.
bool MakeHalfAppliedCommit(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  tdict::Must(tdict::SaveH5(LogRows(0, 3), path, {},
                            {.chunk_rows = 2, .appendable = true}));
  const pid_t writer = fork();
  if (writer == 0) {
    tdict::TensorDict log =
        tdict::Must(tdict::OpenH5(path, {.access = tdict::Access::kReadWrite}));
    tdict::Must(tdict::AppendH5(log, LogRows(3, 2)));
    tdict::internal::SetFaultHook(DieWithinTheCommit);
    tdict::Must(log.Flush());
    std::_Exit(0);
  }
  int status = 0;
  return writer > 0 && waitpid(writer, &status, 0) == writer &&
         WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

}  // namespace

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
  // Attributes and episode boundaries, which are part of version 1.
  std::filesystem::create_directory(directory / "annotated");
  for (const tdict::FormatCase& format : tdict::kFormatCases)
    tdict::Must(tdict::Save(tdict::AnnotatedDict(),
                            directory / "annotated" / format.file));
  tdict::Must(
      tdict::Save(tdict::AnnotatedDict(), directory / "annotated/data.h5"));
  for (const char* file : {"annotated/data.pt", "annotated/data.zarr"})
    tdict::Must(tdict::Save(tdict::AnnotatedDict(), directory / file));
  tdict::Must(tdict::Save(tdict::AnnotatedDict(),
                          directory / "annotated/zstd.h5",
                          {.compression = tdict::Compression::kZstd}));
  tdict::WriteBytes(directory / "annotated/data.wire",
                    tdict::Must(tdict::Serialize(tdict::AnnotatedDict())));
  tdict::Must(tdict::Save(tdict::SampleDict({.nested = false}),
                          directory / "torch/data.pt"));
  // With our additions in a JSON of their own.
  tdict::Must(
      tdict::Save(tdict::SampleDict(), directory / "consolidated/data.mmap"));
  // Version 2 of the HDF5 layout, which no other dict needs.
  tdict::Must(
      tdict::Save(tdict::Must(tdict::TensorDict::Create(
                      {3}, {{"id", tdict::Must(tdict::NonTensor::PerElement(
                                       {10, 20, 30}, {3}))}})),
                  directory / "number_stack.h5"));
  tdict::Must(tdict::Save(tdict::Iota({2, 3}, tdict::DType::kFloat32),
                          directory / "data.npy"));
  // It has gone round, and its rows are one trajectory.
  const tdict::ReplayBuffer buffer = tdict::Must(tdict::ReplayBuffer::Create(
      4, {{"t", tdict::DType::kInt64}}, {.path = directory / "replay"}));
  tdict::Trajectory trajectory;
  tdict::Must(buffer.Append(
      tdict::Must(tdict::TensorDict::Create({6}, {{"t", tdict::Iota({6})}})),
      trajectory));
  // Version 2 of the control data, which only priorities need.
  const tdict::ReplayBuffer prioritized =
      tdict::Must(tdict::ReplayBuffer::Create(
          4, {{"t", tdict::DType::kInt64}},
          {.path = directory / "prioritized", .prioritized = true}));
  tdict::Must(prioritized.Append(
      tdict::Must(tdict::TensorDict::Create({6}, {{"t", tdict::Iota({6})}})),
      {.priorities = {8, 8, 1, 2, 0, 4}}));
  return MakeHalfAppliedCommit(directory / "journal/log.h5") ? 0 : 1;
}
