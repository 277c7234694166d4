"""Runs a Python unittest script with the pinned PyTorch."""

load("//tools:rules.bzl", "CHECKOUT_ONLY")

_LAUNCHER = """#!/usr/bin/env bash
set -euo pipefail
hint="run this test with: tools/bazel test --config=python"
export PYTHONPATH="{overlay}${{TDICT_PYTHON_RUNTIME:?$hint}}:$PWD/python:$PWD"
# Each test has one core, and a peer that forks must not hold OpenMP's threads.
export OMP_NUM_THREADS=1
# OpenMP registers in /dev/shm by process id. Sandboxed tests have the same ids, so one
# that starts beside another would take it for a second runtime in its own process.
export KMP_DUPLICATE_LIB_OK=TRUE
exec "${{TDICT_PYTHON:?$hint}}/bin/python" -B -s -P "{script}" "$@"
"""

def _unittest_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(
        launcher,
        _LAUNCHER.format(
            overlay = "${TDICT_PYTHON_CURRENT:?$hint}:" if ctx.attr.current else "",
            script = ctx.file.src.short_path,
        ),
        is_executable = True,
    )
    runfiles = ctx.runfiles(files = [ctx.file.src] + ctx.files.data)
    return [
        DefaultInfo(
            executable = launcher,
            runfiles = runfiles.merge_all([d[DefaultInfo].default_runfiles for d in ctx.attr.data]),
        ),
        # Read when the test runs, so that building it needs no Python.
        RunEnvironmentInfo(inherited_environment = ["TDICT_PYTHON", "TDICT_PYTHON_CURRENT", "TDICT_PYTHON_RUNTIME"]),
    ]

_unittest_test = rule(
    implementation = _unittest_test_impl,
    attrs = {
        "current": attr.bool(),
        "data": attr.label_list(allow_files = True),
        "src": attr.label(allow_single_file = [".py"], mandatory = True),
    },
    test = True,
)

def python_test(name, src = None, current = False, data = [], tags = [], **kwargs):
    """A test that `tools/bazel test --config=python` runs.

    Args:
      name: the name of the test.
      src: a script that calls unittest.main(). By default, NAME.py.
      current: whether to lay the current tensordict and torchrl over the
        pinned environment.
      data: programs, shared objects and Python modules. The script opens or
        imports each by its path from the root of the repository.
      tags: tags other than "python".
      **kwargs: attributes that all tests have.
    """
    _unittest_test(
        name = name,
        src = src or name + ".py",
        current = current,
        data = data,
        tags = tags + ["python"] + CHECKOUT_ONLY,
        **kwargs
    )
