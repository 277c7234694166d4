#ifndef TDICT_TOOLS_CLI_COMMANDS_DIFF_H_
#define TDICT_TOOLS_CLI_COMMANDS_DIFF_H_

#include "tdict/tools/cli/command.h"

namespace tdict::cli {

Command DiffCommand();

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMANDS_DIFF_H_
