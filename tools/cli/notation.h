// Keys and indices as the command line writes them.
#ifndef TDICT_TOOLS_CLI_NOTATION_H_
#define TDICT_TOOLS_CLI_NOTATION_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdict/tensor/index.h"
#include "tdict/tensordict/key.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict::cli {

// "next/obs". A backslash makes the next character a part of the name. Empty
// names are skipped, so "/" is the root.
Key ParseKey(std::string_view text);
// The reverse, with control codes escaped.
std::string KeyText(const Key& key);

// ParseKey(text), or else `text` as one name, whichever `dict` has. NotFound
// lists some keys that it does have.
absl::StatusOr<Key> FindKey(const TensorDict& dict, std::string_view text);

// NumPy's, with or without brackets: "2, 1:5, ..., None".
absl::StatusOr<std::vector<IndexItem>> ParseIndex(std::string_view text);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_NOTATION_H_
