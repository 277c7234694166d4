#!/usr/bin/env bash
# Fails if a frozen source or a fixture of version 1 was changed, removed or added.
set -euo pipefail

checksums() {
  find -L tests/released tests/fixtures/v1 serialization/testdata/version_1.wire \
    -type f \( -path 'tests/fixtures/*' -o -name '*.cc' -o -name '*.h' -o -name '*.bzl' -o -name '*.wire' \) \
    -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
}

if ! checksums | diff tests/released/SHA256SUMS -; then
  echo "These files record what version 0.1.0 promised, and never change." >&2
  echo "Restore them, and put new tests and fixtures in another directory." >&2
  exit 1
fi
