#ifndef TDICT_TOOLS_CLI_COMMANDS_SHOW_H_
#define TDICT_TOOLS_CLI_COMMANDS_SHOW_H_

#include "tdict/tools/cli/command.h"

namespace tdict::cli {

Command ShowCommand();

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMANDS_SHOW_H_
