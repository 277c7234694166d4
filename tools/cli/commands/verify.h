#ifndef TDICT_TOOLS_CLI_COMMANDS_VERIFY_H_
#define TDICT_TOOLS_CLI_COMMANDS_VERIFY_H_

#include "tdict/tools/cli/command.h"

namespace tdict::cli {

Command VerifyCommand();
Command SealCommand();

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_COMMANDS_VERIFY_H_
