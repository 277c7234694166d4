"""Runs a Python unittest script that uses the archives of //tools:package."""

load("//tools:rules.bzl", "CHECKOUT_ONLY")

_LAUNCHER = """#!/usr/bin/env bash
set -euo pipefail
: "${{TDICT_LINT:?run this test with: tools/bazel test --config=host}}"
export TDICT_ARCHIVES="{archives}" PYTHONPATH=$PWD
exec "$TDICT_LINT/bin/python" -B -s -P "{script}" -v ${{TESTBRIDGE_TEST_ONLY:+-k "$TESTBRIDGE_TEST_ONLY"}} "$@"
"""

# What tells pip how to reach a package index.
_FOR_PIP = ["HOME", "PIP_CERT", "PIP_INDEX_URL", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "https_proxy"]

def _script_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(
        launcher,
        _LAUNCHER.format(
            archives = " ".join([file.short_path for file in ctx.files.archives]),
            script = ctx.file.src.short_path,
        ),
        is_executable = True,
    )
    return [
        DefaultInfo(
            executable = launcher,
            runfiles = ctx.runfiles(files = [ctx.file.src] + ctx.files.modules + ctx.files.archives),
        ),
        RunEnvironmentInfo(inherited_environment = ["TDICT_LINT", "TDICT_OLDEST", "TDICT_PREFIX"] + _FOR_PIP),
    ]

_script_test = rule(
    implementation = _script_test_impl,
    attrs = {
        "archives": attr.label_list(allow_files = True),
        "modules": attr.label_list(allow_files = [".py"]),
        "src": attr.label(allow_single_file = [".py"], mandatory = True),
    },
    test = True,
)

def host_test(name, archives = ["//tools/package:sources"]):
    """A test that `tools/bazel test --config=host` runs.

    Args:
      name: the script is NAME.py.
      archives: all that it sees of tdict.
    """
    _script_test(
        name = name,
        src = name + ".py",
        archives = archives,
        modules = native.glob(["*.py"], exclude = ["*_test.py"]),
        # It starts a Bazel of its own, which writes to the shared disk cache.
        tags = ["host", "local"] + CHECKOUT_ONLY,
        timeout = "eternal",
    )
