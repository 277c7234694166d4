"""The libraries that a host brings: the oldest that tdict supports, under its own BUILD files.

They share nothing with third_party/, and have only labels that upstream has.
"""

from pathlib import Path

from tests.hosts.support import OLDEST, write

# Public targets of upstream's Abseil, with their headers. The installed Abseil
# takes any label, so look a new one up in upstream's BUILD files.
ABSEIL = {
    "base:base": "call_once casts",
    "base:core_headers": "attributes macros optimization thread_annotations",
    "base:no_destructor": "no_destructor",
    "cleanup:cleanup": "cleanup",
    "container:flat_hash_map": "flat_hash_map",
    "container:flat_hash_set": "flat_hash_set",
    "container:inlined_vector": "inlined_vector",
    "crc:crc32c": "crc32c",
    "debugging:leak_check": "leak_check",
    "functional:any_invocable": "any_invocable",
    "functional:function_ref": "function_ref",
    "hash:hash": "hash",
    "numeric:int128": "int128",
    "status:status": "status",
    "status:statusor": "statusor",
    "strings:cord": "cord",
    "strings:str_format": "str_format",
    "strings:strings": "ascii escaping match numbers str_cat str_join str_replace str_split strip",
    "synchronization:synchronization": "notification",
    "time:time": "clock time",
    "types:span": "span",
}

_PREAMBLE = """
load("@rules_cc//cc:defs.bzl", "cc_library")
package(default_visibility = ["//visibility:public"])
"""

_PROTOBUF = """
filegroup(name = "protoc", srcs = ["bin/protoc"])
proto_lang_toolchain(
    name = "cc_toolchain", command_line = "--cpp_out=$(OUT)", runtime = ":protobuf"
)
"""


def _library(root: Path, targets: list[str], headers: str, binaries: str, deps=()) -> None:
    """Every target depends on :brought_by_host, so that a query can tell whose it is."""
    (root / "include").mkdir(parents=True)
    for pattern in headers.split():
        for header in (OLDEST / "include").glob(pattern):
            (root / "include" / header.name).symlink_to(header)
    found = [p for name in binaries.split() for p in sorted(OLDEST.glob(f"lib/lib{name}.so"))]
    linkopts = [f"-L{OLDEST}/lib", f"-Wl,-rpath,{OLDEST}/lib", "-Wl,--as-needed", *map(str, found)]
    build = _PREAMBLE + 'cc_library(name = "brought_by_host")\n'
    for target in targets:
        build += (
            f'cc_library(name = "{target}", hdrs = glob(["include/**"]), includes = ["include"],'
            f" linkopts = {linkopts}, deps = {[':brought_by_host', *deps]})\n"
        )
    write(root, {"BUILD.bazel": build, "WORKSPACE": ""})


def _abseil(root: Path) -> None:
    _library(root, ["everything"], "absl", "absl_*")
    packages: dict[str, str] = {}
    for label in ABSEIL:
        package, name = label.split(":")
        build = f"absl/{package}/BUILD.bazel"
        packages.setdefault(build, _PREAMBLE)
        packages[build] += f'cc_library(name = "{name}", deps = ["//:everything"])\n'
    write(root, packages)


def _protobuf(root: Path) -> None:
    absl = "@com_google_absl//absl/strings"
    _library(root, ["protobuf"], "google utf8_*.h", "protobuf utf8_validity", [absl])
    files = {"BUILD.bazel": (root / "BUILD.bazel").read_text() + _PROTOBUF, "bazel/BUILD": ""}
    for rule in ["proto_library", "cc_proto_library"]:
        files[f"bazel/{rule}.bzl"] = f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n"
    write(root, files)
    (root / "bin").mkdir()
    (root / "bin/protoc").symlink_to(OLDEST / "bin/protoc")


def create(directory: Path) -> None:
    """Makes a repository for each library, named as its module is."""
    _abseil(directory / "abseil-cpp")
    _protobuf(directory / "protobuf")
    _library(directory / "dlpack", ["dlpack"], "dlpack", "")
    _library(directory / "google_benchmark", ["benchmark", "benchmark_main"], "benchmark", "")
    _library(directory / "googletest", ["gtest", "gtest_main"], "gtest gmock", "gmock gtest")
    _library(directory / "hdf5", ["hdf5"], "hdf5.h H5*.h", "hdf5")
    _library(directory / "libdeflate", ["deflate"], "libdeflate.h", "deflate")
    _library(directory / "simdjson", ["simdjson"], "simdjson.h", "simdjson")
    _library(directory / "lz4", ["lz4"], "lz4.h", "lz4")
    _library(directory / "zstd", ["zstd"], "zstd.h zstd_errors.h", "zstd")
