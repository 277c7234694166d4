"""The C++ rules as every package of tdict uses them."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_WARNINGS = select({
    Label("//tools:warnings_are_errors"): [
        "-Wall",
        "-Wextra",
        "-Wshadow",
        "-Wno-missing-field-initializers",
        "-Werror",
        # GCC raises this falsely inside absl::InlinedVector, and Clang lacks it.
        "-Wno-maybe-uninitialized",
        "-Wno-unknown-warning-option",
    ],
    "//conditions:default": [],
})

# Below $(BINDIR), whether or not tdict is the main repository.
_TOOLS = (Label("//tools").workspace_root + "/tools").lstrip("/")

# Without this, GCC inlines no exported function in position-independent code.
_OPTIMISED = ["-fno-semantic-interposition"]

# Code that only tests use is left unoptimised, which halves its build time.
UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

# The tags of a target that needs what only tdict's own checkout has, such as
# GoogleTest. A host's `@tdict//...` then leaves it out.
CHECKOUT_ONLY = ["manual"] if Label("//tools").repo_name else []

def _attributes(for_tests, copts = [], deps = [], tags = [], **kwargs):
    """Those that were given, and those that say how a target is compiled."""
    for_hosts = not for_tests and native.package_name().partition("/")[0] not in ("benchmarks", "python")
    enabled = Label("//tools:headers_are_precompiled")
    header = "test_headers" if for_tests else "headers"
    return dict(
        copts = _WARNINGS + (UNOPTIMISED if for_tests else _OPTIMISED) + copts + select({
            enabled: ["-include", "$(BINDIR)/%s/%s.h" % (_TOOLS, header)],
            "//conditions:default": [],
        }),
        deps = deps + select({enabled: [Label("//tools:" + header)], "//conditions:default": []}),
        tags = tags if for_hosts else tags + CHECKOUT_ONLY,
        **kwargs
    )

def tdict_library(name, **kwargs):
    """A library whose headers are included as "tdict/PACKAGE/NAME.h"."""
    cc_library(
        name = name,
        include_prefix = "tdict",
        strip_include_prefix = "/",
        **_attributes(kwargs.get("testonly"), **kwargs)
    )

def tdict_binary(name, **kwargs):
    cc_binary(name = name, **_attributes(kwargs.get("testonly"), **kwargs))

def tdict_test(name, **kwargs):
    cc_test(name = name, **_attributes(for_tests = True, **kwargs))

bool_flag = rule(
    implementation = lambda _ctx: [],
    build_setting = config.bool(flag = True),
)
