"""A WORKSPACE host, built with the oldest GCC."""

import unittest

from tests.hosts import host
from tests.hosts.support import OLDEST, write

_WORKSPACE = """
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")

{repositories}

load("@tdict//third_party:dependencies.bzl", "tdict_dependencies")

tdict_dependencies()
"""

_OWN = {"com_google_absl": "abseil-cpp", "com_google_protobuf": "protobuf", "hdf5": "hdf5"}


class WorkspaceTest(host.Host):
    compiler = "oldest-gcc"

    def depend(self, origin: str, own: dict[str, str] = _OWN) -> None:
        repositories = [
            f'local_repository(name = "{name}", path = "{self.libraries / directory}")'
            for name, directory in own.items()
        ]
        repositories.append(
            f'git_repository(name = "tdict", {self.git})'
            if origin == "git"
            else f'http_archive(name = "tdict", {self.archive})'
        )
        text = _WORKSPACE.format(repositories="\n".join(repositories))
        write(self.workspace, {"WORKSPACE": text})

    def test_our_tests_pass_with_open_mpi_and_the_hosts_own_googletest(self) -> None:
        self.depend("git", _OWN | {"com_google_googletest": "googletest"})
        self.assert_uses("@tdict//parallel:mpi_test", "com_google_googletest")
        self.assertTrue((OLDEST / "bin/ompi_info").exists())
        self.bazel.ok("test", host.QUICKLY, "--test_output=errors", "@tdict//parallel:mpi_test")

    def test_host_that_brings_nothing_gets_the_installed_libraries(self) -> None:
        self.depend("git", {})
        self.bazel.ok("build", "--nobuild", "//:job", "//manual")
        self.bazel.ok("build", "@tdict//serialization:wire_cc_proto", "@tdict//tensor:shape")

    def test_codecs_can_be_left_out_or_missing(self) -> None:
        codecs = ["blosc", "lz4", "zstd"]
        target = "@tdict//persistent/internal/chunks:compression"
        flags = [f"--@tdict//third_party:{c}=@tdict//third_party:no_{c}" for c in codecs]
        self.assertNotIn("tdict_zstd", self.bazel.ok("cquery", f"deps({target})", *flags))
        # A prefix that lacks their headers.
        (self.scratch / "few/include").mkdir(parents=True)
        (self.scratch / "few/lib").symlink_to(OLDEST / "lib")
        for name in ["liblzf", "libdeflate.h"]:
            (self.scratch / "few/include" / name).symlink_to(OLDEST / "include" / name)
        few = f"--repo_env=TDICT_PREFIX={self.scratch / 'few'}"
        found = self.bazel.labels("cquery", f"deps({target})", few)
        self.assertLessEqual({f"@tdict//third_party:no_{c}" for c in codecs}, found)
        self.bazel.ok("build", host.ALONE, few, target)

    def test_lower_layers_need_nothing_but_abseil(self) -> None:
        self.depend("git", {"com_google_absl": "abseil-cpp"})
        nothing = f"--repo_env=TDICT_PREFIX={self.scratch}"
        lower = ["@tdict//memmap:memmap_tensor", "@tdict//tensordict"]
        self.bazel.ok("build", "--nobuild", nothing, *lower)
        messages = self.bazel.error("build", "--nobuild", nothing, "@tdict//parallel:mpi")
        self.assertIn("not_installed_set_TDICT_PREFIX", messages)


if __name__ == "__main__":
    unittest.main()
