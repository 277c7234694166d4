#ifndef TDICT_TOOLS_CLI_COMMANDS_INSPECT_H_
#define TDICT_TOOLS_CLI_COMMANDS_INSPECT_H_

#include "tdict/tools/cli/command.h"

namespace tdict::cli {

Command InspectCommand();

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMANDS_INSPECT_H_
