"""Checks that what a release promised has not been edited."""

load("//tools:rules.bzl", "CHECKOUT_ONLY")

_SCRIPT = """#!/usr/bin/env bash
set -euo pipefail
if ! printf '%s\\0' {files} | LC_ALL=C sort -z | xargs -0 sha256sum | diff {sums} -; then
  echo "These files record what a release promised, and never change." >&2
  echo "Restore them, and put new tests and fixtures in another directory." >&2
  exit 1
fi
"""

def _frozen_test_impl(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    files = " ".join(["'%s'" % file.short_path for file in ctx.files.files])
    ctx.actions.write(script, _SCRIPT.format(files = files, sums = ctx.file.sums.short_path), is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(files = ctx.files.files + [ctx.file.sums]))]

_frozen_test = rule(
    implementation = _frozen_test_impl,
    attrs = {
        "files": attr.label_list(allow_files = True),
        "sums": attr.label(allow_single_file = True),
    },
    test = True,
)

def frozen_test(name, fixtures):
    """Fails if a source of this package or a fixture was changed, removed or added.

    Args:
      name: the name of the test.
      fixtures: the stored files that the package's SHA256SUMS also lists.
    """
    _frozen_test(
        name = name,
        files = fixtures + native.glob(["*"], exclude = ["BUILD.bazel", "SHA256SUMS"]),
        sums = "SHA256SUMS",
        tags = ["nosan"] + CHECKOUT_ONLY,
    )
