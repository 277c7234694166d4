"""Precompiles the standard and third-party headers.

Parsing them would be more than half of the time that a file takes. A host's
build does without. So does tools/lint for all but Abseil's status headers, which
is how a missing #include is still noticed.
"""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

# Abseil includes <chrono>, and libstdc++'s then includes <format>. Nothing here
# uses it, but every file would instantiate its templates, precompiled or not.
_PREAMBLE = "#define _GLIBCXX_CHRONO_IO_H 1\n"

_CLANG_FLAGS = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]

def _precompiled_header_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    headers = cc_common.merge_cc_infos(cc_infos = [d[CcInfo] for d in ctx.attr.deps]).compilation_context
    clang = toolchain.compiler == "clang"
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    compiled = ctx.actions.declare_file(ctx.label.name + ".h.gch")
    ctx.actions.write(header, _PREAMBLE + "".join(["#include <%s>\n" % name for name in ctx.attr.headers]))
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        system_include_directories = headers.system_includes,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts + (_CLANG_FLAGS if clang else []),
    )
    action = dict(action_name = "c++-compile", feature_configuration = features)
    ctx.actions.run(
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action) +
                    ["-x", "c++-header", "-c", header.path, "-o", compiled.path],
        executable = cc_common.get_tool_for_action(**action),
        # Clang records where each header was, so that place must last.
        execution_requirements = {"no-cache": "", "no-sandbox": ""} if clang else {},
        inputs = depset([header], transitive = [headers.headers, toolchain.all_files]),
        mnemonic = "CppPrecompile",
        outputs = [compiled],
        use_default_shell_env = True,
    )
    return [CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset([header, compiled], transitive = [headers.headers]),
        system_includes = headers.system_includes,
    ))]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(doc = "Those of its users. A header that was compiled with others is ignored."),
        "deps": attr.label_list(providers = [CcInfo]),
        "headers": attr.string_list(),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
)

COMMON_HEADERS = [
    "algorithm",
    "array",
    "atomic",
    "charconv",
    "complex",
    "deque",
    "filesystem",
    "functional",
    "map",
    "memory",
    "mutex",
    "numeric",
    "optional",
    "string",
    "variant",
    "vector",
    "absl/base/no_destructor.h",
    "absl/cleanup/cleanup.h",
    "absl/container/flat_hash_map.h",
    "absl/container/flat_hash_set.h",
    "absl/container/inlined_vector.h",
    "absl/functional/function_ref.h",
    "absl/status/statusor.h",
    "absl/strings/str_cat.h",
    "absl/strings/str_format.h",
    "absl/strings/str_join.h",
    "absl/strings/str_split.h",
    "absl/time/clock.h",
]
