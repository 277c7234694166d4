"""Precompiles the standard and third-party headers for the sanitizer builds.

Parsing them is most of the time that an unoptimised file takes. The ordinary
build does without, and so still notices a missing #include.
"""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _precompiled_header_impl(ctx):
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    headers = cc_common.merge_cc_infos(cc_infos = [d[CcInfo] for d in ctx.attr.deps]).compilation_context
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    compiled = ctx.actions.declare_file(ctx.label.name + ".h.gch")
    ctx.actions.write(header, "".join(["#include <%s>\n" % name for name in ctx.attr.headers]))
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        system_include_directories = headers.system_includes,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
    )
    action = dict(action_name = "c++-compile", feature_configuration = features)
    ctx.actions.run(
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action) +
                    ["-x", "c++-header", "-c", header.path, "-o", compiled.path],
        executable = cc_common.get_tool_for_action(**action),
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
    "condition_variable",
    "deque",
    "filesystem",
    "functional",
    "map",
    "memory",
    "mutex",
    "numeric",
    "optional",
    "random",
    "string",
    "thread",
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
