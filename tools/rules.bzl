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

def tdict_library(name, copts = [], **kwargs):
    """A library whose headers are included as "tdict/PACKAGE/NAME.h"."""
    cc_library(
        name = name,
        copts = _WARNINGS + copts,
        include_prefix = "tdict",
        strip_include_prefix = "/",
        **kwargs
    )

def tdict_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _WARNINGS + copts, **kwargs)

def tdict_test(name, **kwargs):
    """A test. Its own code is left unoptimised, which halves its build time."""
    cc_test(name = name, copts = _WARNINGS + ["-O0", "-U_FORTIFY_SOURCE"], **kwargs)

bool_flag = rule(
    implementation = lambda _ctx: [],
    build_setting = config.bool(flag = True),
)
