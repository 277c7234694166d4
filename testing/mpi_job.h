#ifndef TDICT_TESTING_MPI_JOB_H_
#define TDICT_TESTING_MPI_JOB_H_

#include <string>
#include <vector>

namespace tdict {

// Replaces this process with a job that runs `command` as `ranks` ranks, all on
// this machine.
[[noreturn]] void ExecMpiJob(int ranks,
                             const std::vector<std::string>& command);

// Whether this process was started by ExecMpiJob(), or by any `mpiexec`.
bool IsMpiRank();

}  // namespace tdict

#endif  // TDICT_TESTING_MPI_JOB_H_
