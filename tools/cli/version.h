#ifndef TDICT_TOOLS_CLI_VERSION_H_
#define TDICT_TOOLS_CLI_VERSION_H_

#include <string_view>

namespace tdict::cli {

inline constexpr std::string_view kVersion = "0.2.0";

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_VERSION_H_
