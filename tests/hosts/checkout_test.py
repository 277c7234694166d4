"""tdict as the main workspace, unpacked from its source archive."""

import collections
import json
import re
import subprocess
import unittest
from pathlib import Path

from tests.hosts.libraries import ABSEIL
from tests.hosts.support import PREFIX, SourcesTest, layers, public_headers

_ABSEIL = "@com_google_absl//absl/"
_OTHERS = {
    "blosc2.h": "//third_party:blosc",
    "dlpack/dlpack.h": "@dlpack//:dlpack",
    "hdf5.h": "//third_party:hdf5",
    "libdeflate.h": "@libdeflate//:deflate",
    "liblzf/lzf.h": "//third_party:lzf",
    "lz4.h": "//third_party:lz4",
    "mpi.h": "//third_party:mpi",
    "simdjson.h": "@simdjson//:simdjson",
    "tdict/serialization/wire.pb.h": "//serialization:wire_cc_proto",
    "zstd.h": "//third_party:zstd",
}


def _path_of(label: str) -> str:
    return label.lstrip("/:").replace(":", "/")


class CheckoutTest(SourcesTest):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.bazel = cls.start(cls.sources)
        cls.layers = layers(cls.sources)

    def repositories(self, target: str) -> set[str]:
        labels = self.bazel.labels("cquery", f"deps({target})", "--noimplicit_deps")
        found = {label.split("//")[0].lstrip("@") for label in labels}
        return found - {"", "bazel_tools", "platforms"}

    def test_lower_layers_pull_in_no_protobuf_hdf5_or_mpi(self) -> None:
        for target in ["//memmap:memmap_tensor", "//tensordict"]:
            self.assertEqual(self.repositories(target), {"com_google_absl"}, target)
        # The same question does find them where they are.
        self.assertLessEqual(
            {"com_google_protobuf", "tdict_hdf5", "tdict_mpi"},
            self.repositories("//io + //parallel:mpi"),
        )

    def test_a_layer_cannot_depend_on_a_higher_one(self) -> None:
        def libraries(packages: list[str]) -> set[str]:
            patterns = " + ".join(f"//{package}/..." for package in packages)
            return self.bazel.labels("query", f"kind(cc_library, {patterns})")

        everything = libraries(self.layers)
        public = set(public_headers(self.sources).values())
        for i, layer in enumerate(self.layers):
            barred = self.layers[i + 1 :] + (["persistent", "io"] if layer == "parallel" else [])
            if not barred:
                continue
            with (self.sources / layer / "BUILD.bazel").open("a") as build:
                build.write(
                    'filegroup(name = "probe", testonly = True, tags = ["manual"],'
                    f" srcs = {sorted(everything)})\n"
                )
            refused, expected = self.bazel.refused(f"//{layer}:probe"), libraries(barred)
            self.assertEqual(expected - refused, set(), f"{layer} may use these")
            self.assertEqual((refused - expected) & public, set(), f"{layer} may not use these")

    def test_each_target_names_the_target_of_every_header_that_it_includes(self) -> None:
        # This is what a host's `layering_check` asks. GCC has no such check, and any one label of
        # the installed Abseil gives every header.
        output = self.bazel.ok("query", "--output=streamed_jsonproto", 'kind("cc_", //...)')
        rules = [json.loads(line)["rule"] for line in output.splitlines()]
        owners = collections.defaultdict(set, {h: {label} for h, label in _OTHERS.items()})
        for label, headers in ABSEIL.items():
            for header in headers.split():
                owners[f"absl/{label.split(':')[0]}/{header}.h"].add(_ABSEIL + label)
        for rule in rules:
            for attribute in (a for a in rule["attribute"] if a["name"] == "hdrs"):
                for header in attribute.get("stringListValue", []):
                    owners[f"tdict/{_path_of(header)}"].add(rule["name"])

        problems = set()
        for rule in rules:
            name, inputs = rule["name"], rule.get("ruleInput", [])
            abseil = {label.removeprefix(_ABSEIL) for label in inputs if _ABSEIL in label}
            problems |= {f"{label} is not in libraries.ABSEIL" for label in abseil - set(ABSEIL)}
            files = [_path_of(label) for label in inputs if label.endswith((".cc", ".h"))]
            text = "".join((self.sources / file).read_text() for file in files)
            for header in set(re.findall(r'#include ["<](.+)[">]', text)):
                is_checked = header.startswith(("absl/", "tdict/")) or header in _OTHERS
                is_its_own = header.removeprefix("tdict/") in files
                if is_checked and not is_its_own and not owners[header] & {name, *inputs}:
                    problems.add(f"{name} needs {owners[header] or 'a target'} for {header}")
        self.assertGreater(len(rules), 100)
        if problems:
            self.fail("\n".join(sorted(problems)))

    def test_only_the_file_layer_makes_system_calls_on_files(self) -> None:
        calls = """
            chmod faccessat fallocate fchmod fchown fcntl fdatasync flock fstat fstatat fsync
            ftruncate link memfd_create mkdir mkdtemp mkostemp mmap msync openat pread pwrite
            pwritev readlink rename renameat2 rmdir stat statx unlink unlinkat
        """
        call = re.compile(rf"(?<![\w.>])({'|'.join(calls.split())})\(|\bopen\([^;]*\bO_")
        files = (f for part in [*self.layers, "tools"] for f in (self.sources / part).rglob("*.cc"))
        callers = {
            str(file.relative_to(self.sources))
            for file in files
            if not file.stem.endswith("_test") and call.search(re.sub("//.*", "", file.read_text()))
        }
        self.assertEqual(
            {name for name in callers if not name.startswith("base/internal/files/")},
            {
                "memmap/internal/mapping.cc",
                # It maps memory that has no file.
                "tensor/internal/allocator.cc",
                # It reads the kernel's settings, and a failure only means that there is no limit.
                "base/internal/threads/cgroup.cc",
            },
        )

    def test_no_two_headers_define_the_same_type(self) -> None:
        # The linker would silently give one of them the inline functions of the other.
        definition = re.compile(r"(?:class|struct|union|enum class|enum) ([\w:]+)[^;<]*\{")
        homes = collections.defaultdict(list)
        for file in (f for layer in self.layers for f in (self.sources / layer).rglob("*.h")):
            scopes = []
            for line in file.read_text().splitlines():
                if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
                    scopes.append(opened[1])
                elif line.startswith("}  // namespace"):
                    scopes.pop()
                elif found := definition.match(line):
                    homes["::".join([*scopes, found[1]])].append(file.name)
        self.assertEqual(homes["tdict::Tensor"], ["tensor.h"])
        self.assertEqual({name: files for name, files in homes.items() if len(files) > 1}, {})

    def test_whatever_needs_cxx20_says_so(self) -> None:
        def says_so(file: Path) -> bool:
            names = re.findall(r'#include "tdict/(.+)(?<!\.pb)\.h"', file.read_text())
            return file.name == "cxx20.h" or any(says_so(self.sources / f"{n}.h") for n in names)

        files = [self.sources / h.removeprefix("tdict/") for h in public_headers(self.sources)]
        files += [f for layer in self.layers for f in (self.sources / layer).rglob("*.cc")]
        silent = [f for f in files if not f.stem.endswith("_test") and not says_so(f)]
        (self.scratch / "include").mkdir()
        (self.scratch / "include/tdict").symlink_to(self.sources)
        compiler = [PREFIX / "bin/x86_64-conda-linux-gnu-g++", "-std=c++17", "-fsyntax-only"]
        paths = [f"-I{self.scratch}/include", f"-isystem{PREFIX}/include"]
        for file in silent:
            result = subprocess.run([*compiler, *paths, file], capture_output=True, check=False)
            with self.subTest(file=str(file.relative_to(self.sources))):
                self.assertEqual(result.returncode, 0, "include tdict/base/internal/cxx20.h")

    def test_without_mpi_a_full_build_skips_what_needs_it(self) -> None:
        # No command line changes, so an ordinary build has filled the disk cache for this one.
        prefix = self.scratch / "prefix"
        (prefix / "include").mkdir(parents=True)
        for entry in [PREFIX / "bin", PREFIX / "lib", *(PREFIX / "include").iterdir()]:
            if not entry.name.startswith("mpi"):
                (prefix / entry.relative_to(PREFIX)).symlink_to(entry)
        without = f"--repo_env=TDICT_PREFIX={prefix}"
        self.bazel.ok("build", without, "//...")
        self.assertTrue((self.sources / "bazel-bin/examples/quickstart").exists())
        self.assertFalse((self.sources / "bazel-bin/examples/mpi_fill").exists())
        messages = self.bazel.error("build", without, "//parallel:mpi")
        self.assertIn("not_installed_set_TDICT_PREFIX", messages)


if __name__ == "__main__":
    unittest.main()
