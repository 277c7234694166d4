// The rows of the table that `tdict inspect` prints.

#ifndef TDICT_TOOLS_CLI_OUTPUT_ROWS_H_
#define TDICT_TOOLS_CLI_OUTPUT_ROWS_H_

#include <optional>
#include <string>
#include <vector>

namespace tdict::cli {

// One entry or attribute, with all that lies below it.
struct Row {
  std::string name;
  // Such as "float32[10, 3]".
  std::string type;
  // Of the tensors, in memory.
  std::optional<double> bytes;
  std::string note;
  // If any of the tensors is compressed: what they take in the file.
  std::optional<double> stored_bytes;
  std::vector<Row> children;
  // What Fold() compares of the entries that HideEntries() has dropped.
  std::string hidden_outline;
};

// Replaces each set of four or more alike dicts by one row. They are
// alike if they differ only in the numbers in their names, in sizes and in
// notes. The one row has the sum of their bytes, and "*" for a size that
// varies.
void Fold(std::vector<Row>& siblings);

// Frees the rows below `dict`, except for its own attributes.
void HideEntries(Row& dict);

// `root` and the rows below it, in aligned columns.
std::string Tabulate(const Row& root);

}  // namespace tdict::cli

#endif  // TDICT_TOOLS_CLI_OUTPUT_ROWS_H_
