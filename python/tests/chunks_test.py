"""Chunked HDF5, against h5py with hdf5plugin, which read and write through HDF5 itself."""

import importlib
import multiprocessing
import os
import struct
import unittest
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import tdict

from python.tests.support import Case, arrays

ZSTD = {"compression": 32015}
LZ4 = {"compression": 32004}
SNAPPY = 3


def blosc(compressor=1, shuffle=1):
    return {"compression": 32001, "compression_opts": (0, 0, 0, 0, 5, shuffle, compressor)}


CODECS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    ZSTD,
    LZ4,
    LZ4 | {"compression_opts": (100,)},
    *(blosc(each, shuffle) for each in range(6) if each != SNAPPY for shuffle in range(3)),
]


def write(path, datasets, **file_options):
    """Each dataset has its options, and may have `rows` to write or a `raw` chunk at row 100."""
    with h5py.File(path, "w", **file_options) as file:
        for name, options in datasets.items():
            rows, raw = options.pop("rows", None), options.pop("raw", None)
            dataset = file.create_dataset(name, **options)
            if rows is not None:
                dataset[rows[0] : rows[0] + len(rows[1])] = rows[1]
            if raw is not None:
                dataset.id.write_direct_chunk((100,), raw)


def read(path, name):
    with h5py.File(path) as file:
        dataset = file[name]
        return (
            dataset[...],
            dataset.id.get_create_plist().get_nfilters(),
            dataset.id.get_storage_size(),
        )


class ChunksTest(Case):
    @classmethod
    def setUpClass(cls):
        # In a checkout, h5py and tdict share one HDF5, where plugins would replace our filters.
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(1, context, importlib.import_module, ("hdf5plugin",))
        cls.peer = cls.enterClassContext(pool)

    def setUp(self):
        super().setUp()
        self.path = self.temp / "data.h5"
        self.random = np.random.default_rng(int(os.environ.get("TDICT_TEST_SEED", "1")))

    def write(self, datasets, **options):
        self.peer.submit(write, self.path, datasets, **options).result()

    def read(self, name):
        return self.peer.submit(read, self.path, name).result()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def random_dataset(self):
        random = self.random
        shape = tuple(random.integers(1, [300, 24, 9][: random.integers(1, 4)]).tolist())
        dtype = np.dtype(self.pick("u1", "<i2", "<f4", "<f4", "<i8", ">i4", "<c16", "(3,)<i2"))
        # Some chunks do not shrink, and some are never written.
        first, count = self.pick((0, shape[0]), (shape[0] // 3, shape[0] // 2))
        values = random.integers(0, self.pick(3, 2**62), (count, *shape[1:], *dtype.shape))
        return {
            "shape": shape,
            "dtype": dtype,
            "chunks": self.pick(True, tuple(int(random.integers(n // 5, n)) + 1 for n in shape)),
            "maxshape": tuple(self.pick(n, n, n + 40, None) for n in shape),
            "shuffle": self.pick(False, True),
            "fletcher32": self.pick(False, True),
            "fillvalue": 7 if dtype.kind in "uif" else None,
            "rows": (first, values.astype(dtype.base)),
        }

    def test_every_layout_and_codec_reads_as_hdf5_reads_it(self):
        for trial in range(600):
            self.write(
                {"x": self.random_dataset() | CODECS[trial % len(CODECS)]},
                libver=self.pick("earliest", "latest"),
                userblock_size=self.pick(0, 512),
            )
            expected, _, _ = self.read("x")
            with self.subTest(trial), tdict.open(self.path, self.pick("r", "r", "r+")) as data:
                for _ in range(4):
                    rows = self.random.integers(0, len(expected), self.pick(1, 5, 40))
                    step = self.pick(1, 1, -1, 3)
                    cut = (self.pick(rows, slice(rows[0], None, step)), slice(None, None, step))
                    index = cut[: expected.ndim]
                    np.testing.assert_array_equal(data[index]["x"], expected[index])

    def test_fletcher32_holds_for_sums_that_wrap_around(self):
        for value, size in [(0, 7), (255, 2), (255, 100_001), (254, 1 << 20)]:
            values = np.full(size, value, "u1")
            self.write({"x": {"data": values, "chunks": size, "fletcher32": True}})
            with tdict.open(self.path) as data:
                self.assertEqual(data[[size - 1]]["x"], value)

    def test_strings_and_compounds_are_read_through_the_same_filters(self):
        pairs = np.array([(i, i / 2) for i in range(500)], [("a", "<i4"), ("b", "<f8")])
        names = pairs["a"].astype("S9")
        for codec in CODECS[3:7]:
            self.write({"pair": {"data": pairs} | codec, "name": {"data": names} | codec})
            with tdict.open(self.path) as data:
                batch = data[[499, 3, 3]]
                self.assertEqual(batch["pair", "b"].tolist(), [249.5, 1.5, 1.5])
                self.assertEqual(batch["name"], ["499", "3", "3"])

    def test_h5py_reads_our_zstd_after_a_save_a_write_and_an_append(self):
        given = arrays(5000)
        tdict.save(tdict.Dict(given, 5000), self.path, compress="zstd")
        with tdict.open(self.path, "r+") as data:
            data[0] = data[1]
            data.append(tdict.Dict(given, 5000))
        steps, filters, stored_bytes = self.read("step")
        self.assertEqual((steps.tolist(), filters), ([1, *range(1, 5000), *range(5000)], 1))
        self.assertLess(stored_bytes, steps.nbytes / 2)
        for name, compress in [("a.tdz", "zstd"), ("b.h5", "lz4")]:
            with self.assertRaisesRegex(ValueError, "zstd"):
                tdict.save(given, self.temp / name, compress=compress)

    def test_a_filter_that_cannot_be_read_or_written_is_named(self):
        zeros = {"data": np.zeros(999)}
        self.write({"snappy": zeros | blosc(SNAPPY), "lz4": zeros | LZ4})
        with tdict.open(self.path, "r+") as data:
            self.assertRaisesRegex(NotImplementedError, "Snappy", data.__getitem__, "snappy")
            with self.assertRaisesRegex(NotImplementedError, "writing needs.*32004"):
                data[0] = {"lz4": 1.0}

    def test_a_chunk_of_the_wrong_size_is_refused_with_its_key_and_rows(self):
        claims = "claims to hold more"
        cases = [
            (ZSTD, bytes.fromhex("28b52ffde0") + struct.pack("<Q", 1 << 40), claims),
            (LZ4, struct.pack(">QI", 1 << 40, 1 << 20), claims),
            (blosc(), struct.pack("<4B3I", 2, 1, 33, 1, 1 << 30, 1 << 20, 16), claims),
            (LZ4, struct.pack(">QII", 8, 8, 8) + bytes(8), ""),
        ]
        # HDF5 decodes a dataset whose bytes must be swapped.
        for dtype in ["<i4", ">i4"]:
            for codec, raw, cause in cases:
                values = np.arange(300, dtype=dtype)
                self.write({"g/x": {"data": values, "chunks": 100, "raw": raw} | codec})
                with self.subTest(dtype=dtype, raw=raw), tdict.open(self.path) as data:
                    self.assertEqual(data[[299, 5]]["g", "x"].tolist(), [299, 5])
                    with self.assertRaisesRegex(OSError, f'"x".*rows 100 to 199.*{cause}'):
                        data[[5, 150, 151]]

    def test_the_size_of_the_cache_can_be_set(self):
        self.addCleanup(tdict.set_chunk_cache_bytes, tdict.chunk_cache_bytes())
        tdict.set_chunk_cache_bytes(12345)
        self.assertEqual(tdict.chunk_cache_bytes(), 12345)


if __name__ == "__main__":
    unittest.main()
