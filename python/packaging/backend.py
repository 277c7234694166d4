"""Lets pip build the package, by running Bazel. See pyproject.toml."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def _build(target: str, pattern: str, directory: str) -> Path:
    # What pip adds to these is for this Python, and not for those of the pinned environments.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
    }
    with tempfile.TemporaryDirectory() as scratch:
        # The checkout is left as it was, with no server running and no links in it.
        bazel = ["tools/bazel", "--batch", f"--output_base={scratch}/base"]
        subprocess.run(
            [*bazel, "build", f"--symlink_prefix={scratch}/", target], env=environment, check=True
        )
        (built,) = Path(scratch, "bin").glob(pattern)
        return Path(shutil.copyfile(built, Path(directory, built.name)))


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    return _build("//python:wheel", "python/*.whl", wheel_directory).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    return _build("//tools/package:sources", "tools/package/*.tar.gz", sdist_directory).name
