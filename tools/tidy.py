"""Runs clang-tidy for tools/lint, from the root of the repository.

A file that passed is skipped until it, a project header that it includes, the
configuration or a pinned environment changes.
"""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRIPLE = "x86_64-conda-linux-gnu"
PROJECT_INCLUDE = re.compile(r'^#include "tdict/(.+)"', re.MULTILINE)

# Parsing these is most of the cost of a file, so each is precompiled, for the
# files that include it anyway. A missing #include is then still an error here.
COSTLY_HEADERS = ["absl/status/statusor.h", "gtest/gtest.h"]


@functools.cache
def direct_inputs(path: Path) -> list[Path]:
    """The project files that `path` includes. A generated header stands for its .proto."""
    names = PROJECT_INCLUDE.findall(path.read_text())
    paths = (Path(name.replace(".pb.h", ".proto")) for name in names)
    return [included for included in paths if included.exists()]


def inputs(source: Path) -> list[Path]:
    """`source` and every project file that it reaches."""
    found = [source]
    for path in found:
        found += [included for included in direct_inputs(path) if included not in found]
    return found


def fingerprint(source: Path, environments: str) -> str:
    digest = hashlib.sha256(environments.encode())
    for path in [Path(".clang-tidy"), Path("tools/tidy.py"), *inputs(source)]:
        digest.update(f"\0{path}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def headers_for(source: Path) -> str:
    text = "".join(path.read_text() for path in inputs(source))
    return " ".join(name for name in COSTLY_HEADERS if f'#include "{name}"' in text)


class Tidy:
    """Checks files, with the include tree and precompiled headers in `scratch`."""

    def __init__(self, lint: Path, build: Path, binding: Path, scratch: Path) -> None:
        self._lint = lint
        self._build = build
        self._scratch = scratch
        self._tree = scratch / "include"
        self._generated = scratch / "generated"
        self._generated.mkdir()
        self._tree.mkdir()
        (self._tree / "tdict").symlink_to(Path.cwd())
        self._flags = [
            "-std=c++20",
            f"--target={TRIPLE}",
            f"--gcc-toolchain={build}",
            f"--sysroot={build}/{TRIPLE}/sysroot",
            f"-I{self._tree}",
            f"-isystem{self._generated}",
            f"-isystem{build}/include",
            f"-isystem{binding}/include/python3.11",
            f"-isystem{binding}/lib/python3.11/site-packages/nanobind/include",
        ]

    def generate(self, proto: Path) -> None:
        protoc = self._build / "bin/protoc"
        options = [f"-I{self._tree}", f"--cpp_out={self._generated}"]
        subprocess.run([protoc, *options, f"tdict/{proto}"], cwd=self._tree, check=True)

    def precompile(self, headers: str) -> None:
        output = self._precompiled(headers)
        text = output.with_suffix(".h")
        text.write_text("".join(f"#include <{name}>\n" for name in headers.split()))
        clang = [f"{self._lint}/bin/clang", "--no-default-config", *self._flags]
        options = ["-fpch-instantiate-templates", "-xc++-header"]
        subprocess.run([*clang, *options, text, "-o", output], check=True)

    def check(self, source: Path) -> bool:
        """Prints the findings, and returns whether there were none."""
        tidy = [f"{self._lint}/bin/clang-tidy", "--quiet", "--config-file=.clang-tidy"]
        flags = [*self._flags, "-include-pch", str(self._precompiled(headers_for(source)))]
        result = subprocess.run(
            [*tidy, source, "--", *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            findings = result.stdout.replace(f"{self._tree}/tdict/", "").replace(
                f"{Path.cwd()}/", ""
            )
            print(f"clang-tidy fails on {source}:\n{findings}", flush=True)
        return result.returncode == 0

    def _precompiled(self, headers: str) -> Path:
        return self._scratch / f"{hashlib.sha256(headers.encode()).hexdigest()}.pch"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lint", type=Path, required=True, help="the lint environment")
    parser.add_argument("--build", type=Path, required=True, help="the build environment")
    parser.add_argument("--binding", type=Path, required=True, help="the binding environment")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    passes = options.cache / "clang-tidy"
    passes.mkdir(parents=True, exist_ok=True)
    environments = f"{options.lint.name} {options.build.name} {options.binding.name}"
    stamps = {source: passes / fingerprint(source, environments) for source in options.sources}
    # Largest first, so that no core is left alone with a long file at the end.
    stale = sorted((s for s in stamps if not stamps[s].exists()), key=lambda s: -s.stat().st_size)
    print(f"clang-tidy: checking {len(stale)} of {len(stamps)} files", flush=True)

    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        tidy = Tidy(options.lint, options.build, options.binding, Path(scratch))
        for proto in {path for s in stale for path in inputs(s) if path.suffix == ".proto"}:
            tidy.generate(proto)
        list(pool.map(tidy.precompile, {headers_for(source) for source in stale}))

        def check(source: Path) -> bool:
            passed = tidy.check(source)
            if passed:
                stamps[source].touch()
            return passed

        results = list(pool.map(check, stale))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
