"""h5py and Python tensordict read tdict's HDF5 files, and tdict reads theirs."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import h5py
import numpy as np
import torch

from tensordict import TensorDict

DTYPES = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def peer(*arguments):
    command = ["tests/python/h5_peer", *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout or "null")


def counting(dtype):
    return np.arange(6).reshape(2, 3).astype(dtype)


def printed(array):
    return [array.dtype.name, list(array.shape), array.real.astype(float).ravel().tolist()]


class Hdf5Test(unittest.TestCase):
    def setUp(self):
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "data.h5"

    def test_h5py_reads_our_types_filters_and_attributes(self):
        peer("write", self.path, 3)
        with h5py.File(self.path) as file:
            self.assertEqual(list(file)[:3], ["text", "count", "ratio"])
            for name in DTYPES:
                leaf = file["dtypes"][name]
                np.testing.assert_array_equal(leaf[()], counting(name), strict=True)
                self.assertEqual(
                    (leaf.compression_opts, leaf.shuffle, leaf.fletcher32), (3, True, True)
                )
            np.testing.assert_array_equal(file["dtypes/bfloat16"][()], counting("float32"))
            bits = torch.from_numpy(file["dtypes/float8_e4m3fn"][()])
            np.testing.assert_array_equal(
                bits.view(torch.float8_e4m3fn).float(), counting("float32")
            )
            self.assertEqual(file["steps"].asstr()[()].tolist(), ["a", "b"])
            self.assertEqual(file["frames/values"][()].tolist(), [0, 0, 1])
            self.assertEqual(file["dtypes"].attrs["units"].tolist(), ["m", "s"])
            self.assertEqual(file.attrs["tdict.batch_size"].tolist(), [2])

    def test_tensordict_reads_our_file_as_it_reads_its_own(self):
        values = {
            "text": "héllo",
            "count": -7,
            "ratio": 0.5,
            "flag": True,
            "numbers": [1, 2, 3],
            "words": ["é", "𝄞x"],
        }
        own = TensorDict({"x": torch.zeros(2)}, [2])
        for key, value in values.items():
            own.set_non_tensor(key, value)
        own.to_h5(self.path.with_name("own.h5")).close()
        own = TensorDict.from_h5(self.path.with_name("own.h5"), batch_size=[])
        peer("write", self.path, 0)
        ours = TensorDict.from_h5(self.path, batch_size=[])
        for name in DTYPES:
            np.testing.assert_array_equal(ours["dtypes", name].numpy(), counting(name), strict=True)
        for key in values:
            self.assertEqual(repr(ours[key]), repr(own[key]), key)

    def test_we_read_what_tensordict_writes(self):
        leaves = {name: torch.from_numpy(counting(name)) for name in DTYPES}
        source = TensorDict({"dtypes": leaves}, [2])
        values = {"text": "héllo", "count": -7, "flag": True, "words": ["é", "𝄞x"]}
        for key, value in values.items():
            source.set_non_tensor(key, value)
        source.to_h5(self.path).close()
        found = peer("print", self.path)
        for name in DTYPES:
            self.assertEqual(found["dtypes"][name], printed(counting(name)))
        self.assertEqual({key: found[key] for key in values}, values)

    def test_we_read_the_filters_and_attributes_of_h5py(self):
        smooth = np.arange(4000, dtype="int32").reshape(40, 100) // 50
        noise = np.random.default_rng(1).integers(0, 256, (40, 100), dtype="uint8")
        cases = {
            "lzf": (smooth, {"compression": "lzf", "shuffle": True}),
            "lzf_checked": (smooth, {"compression": "lzf", "fletcher32": True}),
            "lzf_skipped": (noise, {"compression": "lzf"}),
            "big_endian": (smooth.astype(">f2"), {"compression": "gzip"}),
        }
        with h5py.File(self.path, "w", userblock_size=512) as file:
            for name, (data, options) in cases.items():
                file.create_dataset(name, data=data, chunks=(7, 30), **options)
            file.attrs["env"] = '{"name": "lift"}'
            file.attrs["fixed"] = np.array([b"ab", b"c"])
            file.attrs["huge"] = np.uint64(2**64 - 1)
            file.attrs["pose"] = np.array((1.5, 2), dtype=[("x", "f4"), ("n", "i2")])
            file.attrs["reference"] = file.ref
        found = peer("print", self.path)
        for name, (data, _) in cases.items():
            self.assertEqual(found[name], printed(data), name)
        self.assertEqual(
            found["attributes"],
            {
                "env": '{"name": "lift"}',
                "fixed": ["ab", "c"],
                "huge": 2**64 - 1,
                "pose": {"x": 1.5, "n": 2},
                "reference": None,
            },
        )

    def test_h5py_reads_the_flushed_rows_of_a_writer_that_died(self):
        with h5py.File(self.path, "w") as file:
            file.create_dataset("fixed", data=counting("f4")).attrs["scale"] = np.float16(2)
            file.create_dataset("lzf", data=counting("i8"), maxshape=(None, 3), compression="lzf")
            file["notes"] = np.array([b"a", b"bc"])
        peer("append", self.path)
        with h5py.File(self.path, "r+") as file:
            for name in ("fixed", "lzf"):
                np.testing.assert_array_equal(file[name][()], np.tile(counting("f4"), (2, 1)))
            self.assertEqual(file["notes"].asstr()[()].tolist(), ["a", "bc", "a", "bc"])
            self.assertEqual(repr(file["fixed"].attrs["scale"]), repr(np.float16(2)))
            self.assertEqual(file["lzf"].compression, "lzf")

    def test_we_respect_the_lock_of_h5py(self):
        with h5py.File(self.path, "w") as file:
            file["x"] = counting("f4")
            file.flush()
            result = subprocess.run(
                ["tests/python/h5_peer", "print", self.path], capture_output=True, check=False
            )
        self.assertIn(b"is locked", result.stderr)


if __name__ == "__main__":
    unittest.main()
