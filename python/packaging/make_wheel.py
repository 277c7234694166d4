"""Packs the package, with the shared libraries that it needs and their licences, as a wheel.

It runs in the `binding` environment, from the root of the repository.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

_TAG = "cp311-abi3"


def _tool(name: str, *arguments: object) -> None:
    tools = Path(sys.executable).parent
    # A fixed time, so that the same inputs give the same bytes.
    environment = os.environ | {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "SOURCE_DATE_EPOCH": "315532800",
    }
    result = subprocess.run(
        [tools / name, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise SystemExit(f"{name} failed:\n{result.stdout}{result.stderr}")


def _write_metadata(project: dict[str, Any], info: Path) -> None:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", project["name"]),
        ("Version", project["version"]),
        ("Summary", project["description"]),
        ("License-Expression", project["license"]),
        ("License-File", "LICENSE"),
        ("Requires-Python", project["requires-python"]),
        *[("Requires-Dist", dependency) for dependency in project["dependencies"]],
    ]
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    (info / "licenses").mkdir(parents=True)
    shutil.copyfile("LICENSE", info / "licenses/LICENSE")
    (info / "METADATA").write_text("".join(f"{name}: {value}\n" for name, value in fields))
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {_TAG}-linux_x86_64\n"
    )
    (info / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")


def _libraries(programs: list[Path]) -> dict[str, Path]:
    """Where each shared library is, by its name up to the first dot."""
    listing = subprocess.check_output(["ldd", *programs], text=True)
    return {
        name.split(".")[0]: Path(path) for name, path in re.findall(r"(\S+) => (.+) \(0x", listing)
    }


def _copy_licences(prefix: Path, files: set[str], licences: Path) -> None:
    """Copies the texts from the conda packages that put `files` into `prefix`."""
    wanted = set(files)
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if owned := wanted.intersection(package["files"]):
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if not texts.is_dir():
                raise SystemExit(
                    f"{texts} is gone from conda's cache; "
                    "delete the build environment, which is then made again"
                )
            shutil.copytree(texts, licences / package["name"])
            wanted -= owned
    if wanted:
        raise SystemExit(f"no licence was found for {', '.join(sorted(wanted))}")


def _hide_hdf5(root: Path, programs: list[Path], scratch: Path) -> None:
    """Renames HDF5's symbols, or with RTLD_GLOBAL h5py and we would call each other's copy."""
    (library,) = root.glob("*.libs/libhdf5-*")
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True).split()
    names = scratch / "names"
    names.write_text("".join(f"{name} tdict_{name}\n" for name in symbols))
    for file in [library, *programs]:
        _tool("patchelf", "--rename-dynamic-symbols", names, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="the file to write")
    parser.add_argument("files", type=Path, nargs="+", help="those of the package `tdict`")
    options = parser.parse_args()
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    name = f"{project['name']}-{project['version']}"
    platform = options.wheel.stem.split("-")[-1]
    programs = [file for file in options.files if file.suffix in ("", ".so")]
    libraries = _libraries(programs)

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        (scratch / "plain/tdict").mkdir(parents=True)
        for file in options.files:
            Path(shutil.copyfile(file, scratch / "plain/tdict" / file.name)).chmod(
                0o755 if file in programs else 0o644
            )
        _write_metadata(project, scratch / f"plain/{name}.dist-info")
        _tool("wheel", "pack", scratch / "plain", "--dest-dir", scratch)
        # It refuses a symbol that the platform lacks, and leaves libstdc++ to the system. A second
        # copy of that would crash torch.
        repair = ["repair", "--plat", platform, "--only-plat", "--zip-compression-level=0"]
        # The toolchain's start-up code marks the command as needing x86-64-v2, as NumPy does.
        repair.append("--disable-isa-ext-check")
        repair += ["--wheel-dir", str(scratch / "repaired")]
        _tool("python", "-I", Path(__file__).with_name("audit.py"), *repair, *scratch.glob("*.whl"))
        _tool("wheel", "unpack", *scratch.glob("repaired/*.whl"), "--dest", scratch)

        root = scratch / name
        _hide_hdf5(root, [root / "tdict" / file.name for file in programs], scratch)
        licences = root / f"{name}.dist-info/licenses"
        bundled = [
            libraries[re.sub(r"-[0-9a-f]{8}\..*", "", file.name)] for file in root.glob("*.libs/*")
        ]
        files = {"include/dlpack/dlpack.h", *(f"lib/{file.name}" for file in bundled)}
        _copy_licences(bundled[0].resolve().parent.parent, files, licences)
        (nanobind,) = Path(sys.prefix).glob("lib/python3.11/site-packages/nanobind-*/licenses")
        shutil.copytree(nanobind, licences / "nanobind")
        (scratch / "done").mkdir()
        _tool("wheel", "pack", root, "--dest-dir", scratch / "done")
        shutil.copyfile(scratch / "done" / options.wheel.name, options.wheel)


if __name__ == "__main__":
    main()
