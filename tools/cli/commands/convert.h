#ifndef TDICT_TOOLS_CLI_COMMANDS_CONVERT_H_
#define TDICT_TOOLS_CLI_COMMANDS_CONVERT_H_

#include "tdict/tools/cli/command.h"

namespace tdict::cli {

Command ConvertCommand();

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMANDS_CONVERT_H_
