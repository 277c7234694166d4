"""What must hold for any host, however it names its dependencies."""

import json
import re
import shutil

from tests.hosts import libraries, manual
from tests.hosts.support import SOURCE_ARCHIVE, SourcesTest, layers, public_headers, write

_LOAD = 'load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")\n'
# Compiles a library's own files, and not those of its dependencies.
ALONE = "--output_groups=compilation_outputs"
# Only to save time. The headers and the manual are compiled without it.
QUICKLY = "--@tdict//tools:precompile_headers"
_STRICT = 'copts = ["-Wall", "-Wextra", "-Werror"]'


class Host(SourcesTest):
    """A workspace that depends on a git repository of the sources, or on their archive."""

    compiler: str
    flags: tuple[str, ...] = ()

    def depend(self, origin: str) -> None:
        """Makes the workspace get tdict from "git" or "archive"."""
        raise NotImplementedError

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.libraries = cls.scratch / "libraries"
        libraries.create(cls.libraries)
        cls._commit_sources()
        cls.workspace = cls.scratch / "host"
        cls._write_workspace()
        cls.bazel = cls.start(cls.workspace, compiler=cls.compiler, flags=cls.flags)

    @classmethod
    def _commit_sources(cls) -> None:
        cls.git = f'remote = "{cls.sources.as_uri()}", commit = "{cls.commit(cls.sources)}"'
        cls.archive = f'urls = ["{SOURCE_ARCHIVE.as_uri()}"], strip_prefix = "{cls.sources.name}"'

    @classmethod
    def _write_workspace(cls) -> None:
        headers = public_headers(cls.sources)
        job = (cls.sources / "examples/quickstart.cc").read_text()
        used = [f"@tdict{headers[h]}" for h in re.findall(r'#include "(tdict/.+)"', job)]
        everything = [f"@tdict{target}" for target in headers.values()]
        files = {
            ".bazelrc": "build --cxxopt=-std=c++20\n",
            "BUILD.bazel": _LOAD + f'cc_binary(name = "job", srcs = ["job.cc"], deps = {used})\n',
            "job.cc": job,
            "headers/BUILD.bazel": _LOAD,
            "manual/BUILD.bazel": _LOAD
            + f'cc_library(name = "manual", srcs = ["manual.cc"], deps = {everything})\n'
            + f'cc_library(name = "headers", srcs = ["headers.cc"], deps = {everything},'
            + f" {_STRICT})\n",
            "manual/headers.cc": "".join(f'#include "{header}"\n' for header in headers),
            "manual/manual.cc": manual.source(cls.sources),
        }
        for header, target in headers.items():
            name = header.replace("/", "_")
            files[f"headers/{name}.cc"] = f'#include "{header}"\n'
            files["headers/BUILD.bazel"] += (
                f'cc_library(name = "{name}", srcs = ["{name}.cc"], deps = ["@tdict{target}"],'
                f" {_STRICT})\n"
            )
        write(cls.workspace, files)

    def setUp(self) -> None:
        self.depend("git")

    def assert_runs_the_job(self) -> None:
        dataset = self.scratch / "dataset"
        shutil.copytree(self.sources / "tests/fixtures/v1/data", dataset, dirs_exist_ok=True)
        for arguments in [[], [str(dataset)]]:
            output = self.bazel.ok("run", QUICKLY, "//:job", "--", *arguments)
            self.assertIn("handed both to a second process", output)
            self.assertIn("drew a minibatch", output)

    def assert_uses(self, target: str, library: str, *flags: str) -> None:
        """`target` depends on the host's copy of the repository `library`."""
        path = f"somepath({target}, @{library}//:brought_by_host)"
        self.assertTrue(self.bazel.labels("cquery", path, *flags), path)

    def test_main_job_runs_from_a_git_url(self) -> None:
        self.assert_runs_the_job()

    def test_main_job_runs_from_the_source_archive(self) -> None:
        self.depend("archive")
        self.assert_runs_the_job()

    def test_public_headers_compile_without_a_warning(self) -> None:
        self.bazel.ok("build", ALONE, "//manual:headers")
        self.assertTrue(list(self.workspace.glob("bazel-bin/manual/_objs/headers/*.o")))

    def test_manual_compiles(self) -> None:
        self.bazel.ok("build", ALONE, "//manual")
        self.assertTrue(list(self.workspace.glob("bazel-bin/manual/_objs/manual/*.o")))

    def test_first_error_under_an_older_standard_asks_for_cxx20(self) -> None:
        # Files that pass would otherwise be compiled again for the other tests.
        older = ["--cxxopt=-std=c++17", "--platform_suffix=cxx17"]
        messages = self.bazel.error("build", *older, "//:job")
        self.assertIn("tdict needs C++20", re.search(r".*: error: .*", messages)[0])

    def test_hosts_own_abseil_protobuf_and_hdf5_are_used(self) -> None:
        self.assert_uses("@tdict//tensor", "com_google_absl")
        self.assert_uses("@tdict//serialization:wire", "com_google_protobuf")
        flag = "--@tdict//third_party:hdf5=@hdf5"
        self.assert_uses("@tdict//persistent:h5_dict", "hdf5", flag)
        self.assertNotIn("tdict_hdf5", self.bazel.ok("cquery", "deps(//manual)", flag))

    def test_our_flags_do_not_leak(self) -> None:
        query = 'mnemonic("CppCompile", deps(//:job + //manual + @tdict//tools:tdict))'
        actions = json.loads(self.bazel.ok("aquery", "--output=jsonproto", query))["actions"]
        self.assertGreater(len(actions), 50)
        flags = {argument for action in actions for argument in action["arguments"]}
        self.assertFalse(flags & {"-Werror", "-Wextra", "-Wshadow", "-include"})
        self.assertIn("-std=c++20", flags)

    def test_our_test_dependencies_do_not_leak(self) -> None:
        # This host has neither, so whatever reached one would fail to load.
        self.bazel.ok("build", "--nobuild", "//manual", "@tdict//tools:tdict")
        for repository in ["com_google_googletest", "com_github_google_benchmark"]:
            self.assertIn(repository, self.bazel.error("query", f"@{repository}//:all"))
        self.assertIn("googletest", self.bazel.error("build", "@tdict//tensor:dtype_test"))

    def test_a_wildcard_takes_the_libraries_and_programs_and_no_test(self) -> None:
        self.bazel.ok("build", "--nobuild", "@tdict//...")
        taken = self.bazel.labels("query", "@tdict//... - attr(tags, manual, @tdict//...)")
        wanted = {*public_headers(self.sources).values(), "//tools:tdict", "//examples:recorder"}
        self.assertLessEqual(wanted, {"//" + label.split("//")[1] for label in taken})

    def test_internal_targets_are_hidden(self) -> None:
        packages = " + ".join(f"@tdict//{layer}/..." for layer in layers(self.sources))
        internal = f'filter("[:/]internal[:/]", {packages}) + @tdict//tools/cli/...'
        # Without GoogleTest, a test fails before its visibility is looked at.
        query = f'attr(testonly, 0, kind("cc_", {internal}))'
        hidden = {"//" + label.split("//")[1] for label in self.bazel.labels("query", query)}
        self.assertIn("//tensor/internal:layout", hidden)
        labels = [f"@tdict{label}" for label in [*hidden, "//tensor:tensor"]]
        probe = f'filegroup(name = "probe", srcs = {labels})'
        write(self.workspace, {"probe/BUILD.bazel": probe})
        self.addCleanup(shutil.rmtree, self.workspace / "probe")
        self.assertEqual(self.bazel.refused("//probe"), hidden)
