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

def _compile(copts, deps, for_tests):
    """The attributes that say how a target is compiled."""
    enabled = Label("//tools:headers_are_precompiled")
    header = "test_headers" if for_tests else "headers"
    return dict(
        copts = _WARNINGS + (UNOPTIMISED if for_tests else _OPTIMISED) + copts + select({
            enabled: ["-include", "$(BINDIR)/%s/%s.h" % (_TOOLS, header)],
            "//conditions:default": [],
        }),
        deps = deps + select({enabled: [Label("//tools:" + header)], "//conditions:default": []}),
    )

def tdict_library(name, copts = [], deps = [], **kwargs):
    """A library whose headers are included as "tdict/PACKAGE/NAME.h"."""
    cc_library(
        name = name,
        include_prefix = "tdict",
        strip_include_prefix = "/",
        **(_compile(copts, deps, kwargs.get("testonly")) | kwargs)
    )

def tdict_binary(name, copts = [], deps = [], **kwargs):
    cc_binary(name = name, **(_compile(copts, deps, kwargs.get("testonly")) | kwargs))

def tdict_test(name, deps = [], **kwargs):
    cc_test(name = name, **(_compile([], deps, for_tests = True) | kwargs))

bool_flag = rule(
    implementation = lambda _ctx: [],
    build_setting = config.bool(flag = True),
)
