"""Runs a Python module with the pinned peers."""

load(":rules.bzl", "CHECKOUT_ONLY")

# The environment is made when the program runs, so building it needs no Python.
_LAUNCHER = """#!/usr/bin/env bash
set -euo pipefail
root=${{BUILD_WORKSPACE_DIRECTORY:?run this with: tools/bazel run {label}}}
python=$("$root/tools/environment" python)/bin/python
PYTHONPATH=$PWD/python:$PWD
for overlay in {overlays}; do
  PYTHONPATH=$("$root/tools/environment" "$overlay"):$PYTHONPATH
done
export PYTHONPATH
exec "$python" -B -s -P -m {module} "$@"
"""

def _python_program_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(
        launcher,
        _LAUNCHER.format(
            label = "//%s:%s" % (ctx.label.package, ctx.label.name),
            module = ctx.attr.module,
            overlays = " ".join(ctx.attr.overlays),
        ),
        is_executable = True,
    )
    return [DefaultInfo(executable = launcher, runfiles = ctx.runfiles(files = ctx.files.data))]

_python_program = rule(
    implementation = _python_program_impl,
    attrs = {
        "data": attr.label_list(allow_files = True, doc = "Its modules, and the programs that it runs."),
        "module": attr.string(mandatory = True, doc = "The dotted name of the one to run."),
        "overlays": attr.string_list(doc = "Environments to lay over the `python` one."),
    },
    executable = True,
)

def python_program(name, **kwargs):
    """A program for `tools/bazel run`. It takes `module`, `data` and `overlays`."""
    _python_program(name = name, tags = CHECKOUT_ONLY, **kwargs)
