"""A Bzlmod host, built with the oldest Clang.

The registry is empty, and the host overrides every module, so that nothing is downloaded.
"""

import shutil
import unittest
from pathlib import Path

from tests.hosts import host
from tests.hosts.support import PREFIX, public_headers, write

# Bazel's own module depends on these, and a C++ build reads nothing of most.
_UNUSED = ["apple_support", "buildozer", "rules_java", "rules_license", "rules_proto", "zlib"]
_LIBRARIES = ["abseil-cpp", "dlpack", "libdeflate", "lz4", "protobuf", "simdjson", "zstd"]
_DEV_LIBRARIES = ["google_benchmark", "googletest"]

_RULES_CC = 'bazel_dep(name = "rules_cc")\n'
_ABSEIL = 'bazel_dep(name = "abseil-cpp", repo_name = "com_google_absl")\n'
_PLATFORMS = """
bazel_dep(name = "rules_license")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
"""

_RULES_LICENSE = {
    "rules_license/rules/BUILD": "",
    "rules_license/rules/license.bzl": "def license(name, **_):\n    native.filegroup(name = name)",
}

_HOST = (
    _RULES_CC
    + _ABSEIL
    + """
bazel_dep(name = "hdf5")
bazel_dep(name = "protobuf", repo_name = "com_google_protobuf")
bazel_dep(name = "tdict")
"""
)


class BzlmodTest(host.Host):
    compiler = "oldest-clang"
    flags = ("--enable_bzlmod", "--noenable_workspace", "--lockfile_mode=off")

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        offline = cls.sources / "third_party/offline"
        shutil.copytree(offline / "rules_cc", cls.libraries / "rules_cc")
        shutil.copytree(offline / "rules_python", cls.libraries / "rules_python")
        (cls.scratch / "registry").mkdir()
        # Bazel unpacked its copy of `platforms` when it started this test.
        platforms = next(PREFIX.glob("share/bazel/install/*/platforms"))
        shutil.copytree(platforms, cls.libraries / "platforms")
        modules = dict.fromkeys([*_UNUSED, "rules_cc", "rules_python"], "")
        modules |= dict.fromkeys([*_LIBRARIES, *_DEV_LIBRARIES, "hdf5"], _RULES_CC)
        modules |= {"platforms": _PLATFORMS, "protobuf": _RULES_CC + _ABSEIL}
        for name, text in modules.items():
            write(cls.libraries / name, {"MODULE.bazel": f'module(name = "{name}")\n{text}'})
        write(cls.libraries, _RULES_LICENSE)
        cls.modules = [name for name in modules if name != "hdf5"]
        with (cls.workspace / ".bazelrc").open("a") as rc:
            rc.write(cls._offline([name for name in modules if name not in _DEV_LIBRARIES]))

    @classmethod
    def _offline(cls, modules: list[str]) -> str:
        flags = [f"--registry={(cls.scratch / 'registry').as_uri()}"]
        flags += [f"--override_module={name}={cls.libraries / name}" for name in modules]
        return "".join(f"common {flag}\n" for flag in flags)

    def depend(self, origin: str) -> None:
        where = self.git if origin == "git" else self.archive
        override = f'{origin}_override(module_name = "tdict", {where})\n'
        write(self.workspace, {"MODULE.bazel": _HOST + override})

    def test_each_public_header_compiles_alone(self) -> None:
        # What a header includes does not depend on the compiler, so one host is enough.
        self.bazel.ok("build", "--keep_going", host.ALONE, "//headers:all")
        objects = list(self.workspace.glob("bazel-bin/headers/_objs/*/*.o"))
        self.assertEqual(len(objects), len(public_headers(self.sources)))

    def test_codecs_come_from_the_registry(self) -> None:
        found = self.bazel.labels("cquery", 'filter(":brought_by_host", deps(@tdict//io))')
        for module in ["lz4", "zstd"]:
            self.assertTrue([label for label in found if module in label], found)

    def test_a_copy_inside_the_hosts_tree_works_once_it_is_ignored(self) -> None:
        copy = shutil.copytree(self.sources, self.workspace / "third_party/tdict")
        self.addCleanup(shutil.rmtree, copy)
        override = 'local_path_override(module_name = "tdict", path = "third_party/tdict")\n'
        write(self.workspace, {"MODULE.bazel": _HOST + override})
        write(self.workspace, {".bazelignore": "third_party/tdict\n"})
        self.bazel.ok("build", "--nobuild", "//...")

    def test_module_file_serves_every_target_of_tdict_itself(self) -> None:
        root = Path(shutil.copytree(self.sources, self.scratch / "root"))
        with (root / ".bazelrc").open("a") as rc:
            rc.write(self._offline(self.modules))
        self.start(root, flags=self.flags).ok("build", "--nobuild", "//...")


if __name__ == "__main__":
    unittest.main()
