"""Unpacks the archives of //tools:package, and runs Bazel outside the checkout."""

import hashlib
import os
import re
import subprocess
import tarfile
import tempfile
import unittest
from pathlib import Path

PREFIX = Path(os.environ["TDICT_PREFIX"])
OLDEST = Path(os.environ["TDICT_OLDEST"])
ARCHIVES = [Path(name).resolve() for name in os.environ["TDICT_ARCHIVES"].split()]
SOURCE_ARCHIVE = next(path for path in ARCHIVES if "linux" not in path.name)
WHEEL = next((path for path in ARCHIVES if path.suffix == ".whl"), None)

# An empty file system covers the build environment, and with it Bazel's outputs.
_HIDE = 'mount -t tmpfs none "$1" && test ! -e "$1/lib" && shift && exec env -i "$@"'
_UNSHARE = ["unshare", "--map-root-user", "--mount"]
_GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]


def unpack(archive: Path, directory: Path) -> Path:
    """Returns the archive's one top directory, which is named as the archive is."""
    with tarfile.open(archive) as tar:
        tar.extractall(directory, filter="data")
    return directory / archive.name.removesuffix(".tar.gz")


def write(directory: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def layers(sources: Path) -> list[str]:
    """The packages of the library, lowest first."""
    listed = re.search(r"layers\(packages = \[(.*?)\]", (sources / "BUILD.bazel").read_text(), re.S)
    return re.findall(r'"(\w+)"', listed[1])


def public_headers(sources: Path) -> dict[str, str]:
    """The target of each public header, by the rule that the guide gives."""
    paths = (path for layer in layers(sources) for path in sorted((sources / layer).rglob("*.h")))
    headers = (path.relative_to(sources) for path in paths)
    return {f"tdict/{h}": f"//{h.parent}:{h.stem}" for h in headers if "internal" not in h.parts}


class Bazel:
    """The pinned Bazel and compiler in `workspace`, which alone supplies the .bazelrc."""

    def __init__(self, sources: Path, workspace: Path, compiler: str = "gcc", flags=()) -> None:
        self.workspace = workspace
        self._flags = [*flags, "--noshow_progress"]
        self._start = [sources / "tools/bazel", "--nohome_rc", f"--output_base={workspace}.out"]
        self._environment = os.environ | {
            "TDICT_CACHE": str(PREFIX.parent),
            "TDICT_COMPILER": compiler,
        }

    def run(self, command: str, *arguments: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            [*self._start, command, *self._flags, *arguments],
            cwd=self.workspace,
            env=self._environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def ok(self, *arguments: str) -> str:
        """Returns the standard output of a command that must succeed."""
        result = self.run(*arguments)
        if result.returncode != 0:
            raise AssertionError(
                f"bazel {' '.join(arguments)} failed:\n{result.stdout}{result.stderr}"
            )
        return result.stdout

    def error(self, *arguments: str) -> str:
        """Returns the messages of a command that must fail."""
        result = self.run(*arguments)
        if result.returncode == 0:
            raise AssertionError(f"bazel {' '.join(arguments)} succeeded")
        return result.stderr

    def labels(self, command: str, expression: str, *flags: str) -> set[str]:
        """What query or cquery finds."""
        return {line.split()[0] for line in self.ok(command, expression, *flags).splitlines()}

    def refused(self, probe: str) -> set[str]:
        """The dependencies that are hidden from `probe`, without their repository."""
        messages = self.error("build", "--nobuild", "--keep_going", probe)
        return set(re.findall(r"target '[^'/]*(//[^']+)' is not visible", messages))

    def shutdown(self) -> None:
        subprocess.run(
            [*self._start, "shutdown"], cwd=self.workspace, env=self._environment, check=True
        )


class SourcesTest(unittest.TestCase):
    """Has the source archive unpacked in `sources`, within the directory `scratch`."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.sources = unpack(SOURCE_ARCHIVE, cls.scratch)
        # tools/bazel leaves a file in the environment for each place that it runs from.
        cls.addClassCleanup(cls._forget_sources)

    variables = os.environ | {"TDICT_CACHE": str(PREFIX.parent)}

    def hidden(self, *command) -> str:
        """The output of a command that cannot see the build environment."""
        if subprocess.run([*_UNSHARE, "true"], check=False).returncode != 0:
            self.skipTest("this kernel gives no mount namespace in which to hide the environment")
        hide = [*_UNSHARE, "sh", "-c", _HIDE, "sh", PREFIX]
        return subprocess.check_output([*hide, *command], cwd=self.scratch, text=True)

    @staticmethod
    def commit(directory: Path) -> str:
        """Makes `directory` a git repository, and returns its one commit."""
        for arguments in ["init -q", "add -f .", "commit -qm sources", "rev-parse HEAD"]:
            output = subprocess.check_output([*_GIT, *arguments.split()], cwd=directory)
        return output.decode().strip()

    @classmethod
    def start(cls, workspace: Path, **options) -> Bazel:
        bazel = Bazel(cls.sources, workspace, **options)
        cls.addClassCleanup(bazel.shutdown)
        return bazel

    @classmethod
    def _forget_sources(cls) -> None:
        digest = hashlib.sha256(f"{cls.sources}\n".encode()).hexdigest()
        for file in PREFIX.glob(f"bazelrc-{digest[:12]}-*"):
            file.unlink()
