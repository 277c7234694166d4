"""The archive of the command, away from whatever built it."""

import json
import re
import subprocess
import unittest
from pathlib import Path

from tests.hosts.support import ARCHIVES, PREFIX, SOURCE_ARCHIVE, WHEEL, SourcesTest, unpack


class CommandTest(SourcesTest):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        (archive,) = set(ARCHIVES) - {SOURCE_ARCHIVE, WHEEL}
        cls.root = unpack(archive, cls.scratch / "any place")
        cls.command = cls.root / "bin/tdict"

    def test_reads_files_with_the_build_environment_hidden(self) -> None:
        link = self.scratch / "tdict"
        link.symlink_to(self.command)
        fixtures = self.sources / "tests/fixtures/v1"
        for name in ["data", "data.mmap", "deflated.tdz"]:
            manifest = self.hidden(link, "inspect", "--json", "--checksum", fixtures / name)
            self.assertIn("reward", json.loads(manifest)["root"]["entries"])

    def test_reads_hdf5_with_the_build_environment_hidden(self) -> None:
        file = self.scratch / "groups.h5"
        subprocess.run([PREFIX / "bin/h5mkgrp", file, "episodes"], check=True)
        self.assertIn("episodes", self.hidden(self.command, "inspect", file))

    def test_every_library_but_glibcs_comes_from_the_archive(self) -> None:
        listing = subprocess.check_output(["ldd", self.command], text=True)
        self.assertNotIn("not found", listing)
        found = dict(re.findall(r"(\S+) => (.+) \(0x", listing))
        outside = {name for name, p in found.items() if self.root not in Path(p).parents}
        glibc = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
        self.assertLessEqual({name.split(".")[0] for name in outside}, glibc)
        self.assertEqual(set(found) - outside, {p.name for p in (self.root / "lib").iterdir()})
        self.assertIn("hdf5", (self.root / "THIRD_PARTY").read_text())

    def test_every_copy_of_the_version_is_the_modules(self) -> None:
        version = re.search(r'version = "(.+?)"', (self.sources / "MODULE.bazel").read_text())[1]
        self.assertEqual(self.sources.name, f"tdict-{version}")
        self.assertEqual(self.root.name, f"tdict-{version}-linux-x86_64")
        page = (self.sources / "docs/depending.md").read_text()
        self.assertEqual(set(re.findall(r"tdict-(\d+\.\d+\.\d+)", page)), {version})
        printed = subprocess.check_output([self.command, "--version"], text=True)
        self.assertIn(version, printed.split())


if __name__ == "__main__":
    unittest.main()
