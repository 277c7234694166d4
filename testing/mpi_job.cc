#include "tdict/testing/mpi_job.h"

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace tdict {
namespace {

// The launcher of the MPI that this program is linked with, which is in the
// bin/ of some directory above the library.
std::string FindLauncher() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&PMPI_Init), &library);
  std::filesystem::path at =
      library.dli_fname != nullptr ? library.dli_fname : "/";
  for (; at.has_relative_path(); at = at.parent_path()) {
    if (std::filesystem::exists(at / "bin/mpiexec")) return at / "bin/mpiexec";
  }
  return "mpiexec";
}

}  // namespace

void ExecMpiJob(int ranks, const std::vector<std::string>& command) {
  setenv("UCX_TLS", "self,sm", 1);
  std::vector<std::string> words = {FindLauncher(), "-n",
                                    std::to_string(ranks)};
#ifdef OPEN_MPI
  setenv("OMPI_MCA_btl", "self,vader", 1);
  setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
  // It would look for ssh, though it starts nothing on another machine.
  setenv("OMPI_MCA_plm_rsh_agent", "false", 1);
  words.insert(words.end(), {"--oversubscribe", "--allow-run-as-root"});
#else
  words.insert(words.end(), {"-hosts", "127.0.0.1", "-launcher", "fork"});
#endif
  words.insert(words.end(), command.begin(), command.end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  std::perror(arguments[0]);
  std::_Exit(1);
}

bool IsMpiRank() {
  return std::getenv("PMI_RANK") != nullptr ||
         std::getenv("OMPI_COMM_WORLD_RANK") != nullptr;
}

}  // namespace tdict
