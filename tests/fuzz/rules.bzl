"""A fuzzer, and the test that replays its seeds."""

load("//tools:rules.bzl", "tdict_binary", "tdict_library", "tdict_test")

def fuzzer(name, seeds, deps, data = []):
    """Defines NAME_fuzzer, which tools/fuzz builds with Clang, and NAME_replay_test.

    Args:
      name: the entry point is in NAME_fuzzer.cc.
      seeds: valid inputs to start from.
      deps: of the entry point.
      data: other files that it reads.
    """
    tdict_library(
        name = name + "_entry",
        testonly = True,
        srcs = [name + "_fuzzer.cc"],
        deps = deps,
        alwayslink = True,
    )
    tdict_binary(
        name = name + "_fuzzer",
        testonly = True,
        args = ["-seed_inputs=" + ",".join(["$(rootpath %s)" % seed for seed in seeds])],
        data = seeds + data,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_entry"],
    )
    tdict_test(
        name = name + "_replay_test",
        args = ["$(rootpath %s)" % seed for seed in seeds],
        data = seeds + data,
        deps = [name + "_entry", ":replay"],
    )
