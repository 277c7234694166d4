"""The Python package as users install it, beside PyPI's NumPy and h5py."""

import json
import shutil
import subprocess
import sys
import tomllib
import unittest
import zipfile
from pathlib import Path

from tests.hosts.support import WHEEL, SourcesTest

_JOB = """
import multiprocessing, os, sys
sys.setdlopenflags(os.RTLD_NOW | int(sys.argv[1]))
for name in sys.argv[2:]:
    __import__(name)
import h5py, numpy, tdict

with h5py.File("theirs.h5", "w") as file:
    file.create_dataset("x", data=numpy.arange(100), compression="gzip")
    tdict.save(tdict.open("demos.h5"), "demos", overwrite=True)
data = tdict.open("theirs.h5")[-10:].share()
near, far = tdict.Channel.pair()
worker = multiprocessing.get_context("fork").Process(target=lambda: far.receive()["x"].fill(7))
worker.start()
near.send(data[:5])
worker.join()
tdict.save(next(iter(tdict.Loader(data, 10))), "ours.h5", overwrite=True)
with h5py.File("ours.h5") as file:
    print(sorted(file["x"][:].tolist()))
"""

_COMPRESS = """
import h5py, hdf5plugin, numpy

with h5py.File("codecs.h5", "w") as file:
    # Blosc leaves zlib to zlib-ng, a library of its own.
    for codec in [hdf5plugin.Blosc("zlib"), hdf5plugin.LZ4(), hdf5plugin.Zstd()]:
        file.create_dataset(codec.filter_name, data=numpy.arange(1000), **codec)
"""


class WheelTest(SourcesTest):
    def environment(self, name: str, *requirements) -> Path:
        """A new virtual environment, of the system's Python if that is recent enough."""
        system = Path("/usr/bin/python3")
        check = [system, "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
        usable = system.exists() and subprocess.run(check, check=False).returncode == 0
        directory = self.scratch / name
        subprocess.run(
            [system if usable else sys.executable, "-m", "venv", "--without-pip", directory],
            check=True,
        )
        pip = [sys.executable, "-m", "pip", "--python", directory / "bin/python"]
        subprocess.run(
            [*pip, "install", "--quiet", "--root-user-action=ignore", *requirements],
            env=self.variables,
            check=True,
        )
        return directory / "bin"

    def test_main_job_runs_beside_h5py_with_the_build_environment_hidden(self) -> None:
        programs = self.environment("users", WHEEL, "h5py")
        make = "import h5py; h5py.File('demos.h5', 'w')['obs'] = [[1.5], [2.5]]"
        self.hidden(programs / "python", "-c", make)
        for flags in ["0", "256"]:  # RTLD_LOCAL and RTLD_GLOBAL.
            for order in [("tdict", "h5py"), ("h5py", "tdict")]:
                printed = self.hidden(programs / "python", "-c", _JOB, flags, *order)
                self.assertEqual(json.loads(printed), [7] * 5 + [95, 96, 97, 98, 99])
        self.assertIn("obs", self.hidden(programs / "tdict", "inspect", "demos"))

    def test_it_reads_each_codec_with_its_own_libraries(self) -> None:
        programs = self.environment("codecs", WHEEL, "hdf5plugin")
        self.hidden(programs / "python", "-c", _COMPRESS)
        for name in ["blosc", "lz4", "zstd"]:
            code = f"import tdict; print(tdict.open('codecs.h5')['{name}'][:].tolist())"
            printed = self.hidden(programs / "python", "-c", code)
            self.assertEqual(json.loads(printed), list(range(1000)))

    def test_it_has_its_types_and_licences_and_no_libstdcxx(self) -> None:
        names = zipfile.ZipFile(WHEEL).namelist()
        self.assertLessEqual({"tdict/py.typed", "tdict/_core.pyi"}, set(names))
        self.assertFalse([name for name in names if "libstdc++" in name or "libgcc" in name])
        licensed = {name.split("/")[2] for name in names if ".dist-info/licenses/" in name}
        self.assertLessEqual({"LICENSE", "hdf5", "libabseil", "libprotobuf", "nanobind"}, licensed)
        project = tomllib.loads((self.sources / "pyproject.toml").read_text())["project"]
        self.assertEqual(f"tdict-{project['version']}", self.sources.name)

    def test_pip_builds_it_from_a_git_url(self) -> None:
        repository = Path(shutil.copytree(self.sources, self.scratch / "repository"))
        self.commit(repository)
        programs = self.environment("builders", f"git+{repository.as_uri()}")
        code = "import tdict; print(tdict.Dict({'x': [4, 5]}, 2)[1]['x'])"
        self.assertEqual(self.hidden(programs / "python", "-c", code), "5\n")


if __name__ == "__main__":
    unittest.main()
