"""Zarr stores, to and from zarr-python, TensorStore and tensordict."""

import json
import shutil
import unittest
import warnings

import numcodecs
import numpy as np
import tdict
import tensorstore
import zarr
from zarr import codecs

import tensordict
from python.tests.random_dicts import assert_same, random_array, random_tree, to_tdict
from python.tests.support import Case, arrays, steps


def random_layout(random, version, array):
    """Options of create_array()."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    chunks = tuple(random.integers(1, 4, array.ndim).tolist())
    options = {"chunks": chunks, "fill_value": pick(0, 1), "shape": array.shape}
    if version == 2:
        blosc = {"id": "blosc", "cname": pick("lz4", "zstd"), "shuffle": pick(0, 1, 2)}
        return options | {
            "dtype": array.dtype.newbyteorder(pick("<", ">")),
            "order": pick("C", "F"),
            "filters": pick(None, [numcodecs.Shuffle(array.itemsize)]),
            "compressors": pick(None, blosc, {"id": "zlib"}, {"id": "gzip"}, {"id": "zstd"}),
            "chunk_key_encoding": {"name": "v2", "separator": pick(".", "/")},
        }
    shard = {"shape": tuple(2 * size for size in chunks), "index_location": pick("start", "end")}
    compressor = pick([], [codecs.ZstdCodec()], [codecs.GzipCodec()], [codecs.BloscCodec()])
    return options | {
        "dtype": array.dtype,
        "filters": pick(
            None, [codecs.TransposeCodec(order=random.permutation(array.ndim).tolist())]
        ),
        "serializer": codecs.BytesCodec(endian=pick("little", "big")),
        "compressors": compressor + pick([], [codecs.Crc32cCodec()]),
        "shards": pick(None, shard) if array.ndim else None,
        "chunk_key_encoding": {"name": pick("default", "v2"), "separator": pick(".", "/")},
    }


def read_node(node):
    if "__tensordict_non_tensor__" in node.attrs:
        return json.loads(node[...].tobytes())
    return node[...]


class ZarrTest(Case):
    def setUp(self):
        super().setUp()
        self.path = self.temp / "data.zarr"
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def test_random_arrays_in_random_layouts_come_from_zarr_python_unchanged(self):
        for seed in range(120):
            random = np.random.default_rng(seed)
            array = random_array(random, tuple(random.integers(1, 8, seed % 4).tolist()))
            version = int(random.integers(2, 4))
            options = random_layout(random, version, array)
            group = zarr.create_group(self.path, zarr_format=version, overwrite=True)
            stored = group.create_array("next/x", **options)
            # The last rows stay unwritten.
            written = slice(0, 4) if array.ndim else ...
            stored[written] = array[written]
            expected = np.asarray(stored[...]).astype(array.dtype)
            with self.subTest(seed=seed, options=options):
                found = tdict.open(self.path)
                assert_same(self, found, {"next": {"x": expected}})
                if array.ndim:
                    rows = random.integers(0, len(array), 5)
                    assert_same(self, found[::-1][rows], {"next": {"x": expected[::-1][rows]}})

    def test_random_dicts_go_to_zarr_python_and_tensorstore_unchanged(self):
        for seed in range(16):
            rows = [0, 1, 7, 5000][seed % 4]
            tree = random_tree(np.random.default_rng(seed), rows)
            tdict.save(to_tdict(tree, rows), self.path, overwrite=True, sync=False)
            assert_same(self, zarr.open_group(self.path, mode="r"), tree, read_node)
            spec = {"driver": "zarr3", "kvstore": f"file://{self.path}/always"}
            found = tensorstore.open(spec).result().read().result()
            self.assertEqual(found.tobytes(), tree["always"].tobytes())

    def test_tensordict_reads_ours_and_we_read_its(self):
        data = steps(4).to_tensordict().refine_names("time")
        data["tag"] = tensordict.NonTensorStack(*"abcd")
        data["number"] = tensordict.NonTensorStack(1, None, 3.5, 4)
        data["task"] = "lift"
        tdict.save(data, self.path)
        data.to_zarr(self.temp / "theirs.zarr")
        theirs = tensordict.TensorDict.from_zarr(self.path)
        for found in [theirs, tdict.open(self.temp / "theirs.zarr")]:
            self.assert_rows(found, range(4))
            self.assertEqual(tuple(found.names), ("time",))
            self.assertEqual(
                [found[2][key] for key in ("tag", "number", "task")], ["c", 3.5, "lift"]
            )

    def test_attributes_go_both_ways_and_our_checksums_survive_consolidation(self):
        data = steps()
        data.attrs["rate"] = {"hz": 30.5}
        data.attrs_of("obs")["limit"] = float("inf")
        tdict.save(data, self.path)
        self.assertEqual(zarr.consolidate_metadata(self.path).attrs["rate"], {"hz": 30.5})
        tensorstore.open({"driver": "zarr3", "kvstore": f"file://{self.path}/obs"}).result()
        self.assertEqual(tdict.verify(self.path).differing, [])
        zarr.open_array(self.path / "obs").attrs["unit"] = "m"
        found = dict(tdict.open(self.path).attrs_of("obs"))
        self.assertEqual(found, {"limit": float("inf"), "unit": "m"})

    def test_what_other_programs_change_in_our_store_is_not_lost_or_hidden(self):
        data = steps()
        data.episode_starts = [0, 2]
        tdict.save(data, self.path)
        for key in ["obs", "step", "next/obs"]:
            array = zarr.open_array(self.path / key)
            array.append(array[:2])
        # TensorStore writes nothing for the group above.
        spec = {"driver": "zarr3", "kvstore": f"file://{self.path}/more/x"}
        tensorstore.open(spec, create=True, dtype="int8", shape=[8], fill_value=3).result()
        found = tdict.open(self.path)
        self.assert_rows(found, [*range(6), 0, 1])
        self.assertEqual((list(found.episode_starts), found["more", "x"].sum()), ([0, 2], 24))
        self.assertRaisesRegex(Exception, "save it again", tdict.seal, self.path)
        shutil.rmtree(self.path / "step")
        with self.assertRaisesRegex(ValueError, "step"):
            tdict.save(tdict.open(self.path), self.temp / "copy.zarr")

    def test_a_chunk_too_large_for_the_cache_is_decoded_once(self):
        values = np.arange(5_000_000)
        zarr.create_group(self.path).create_array("x", data=values, chunks=values.shape)
        found = tdict.open(self.path)
        self.assertEqual(found[7]["x"], 7)
        (self.path / "x/c/0").write_bytes(b"")
        self.assertEqual(found[[-1, 9]]["x"].tolist(), [4_999_999, 9])

    def test_zip_files_read_with_repeated_members_or_an_outer_folder(self):
        with zarr.storage.ZipStore(self.temp / "a.zip", mode="w") as store:
            array = zarr.create_group(store).create_array("x", shape=(4,), dtype="i8")
            array[:2], array[2:] = 1, 2
            array.attrs["late"] = True
        found = tdict.open(self.temp / "a.zip")
        self.assertEqual((found["x"].tolist(), found.attrs_of("x")["late"]), ([1, 1, 2, 2], True))
        tdict.save(steps(), self.path)
        packed = shutil.make_archive(self.temp / "b", "zip", self.temp, self.path.name)
        self.assert_rows(tdict.open(packed), range(6))

    def test_episode_ends_become_boundaries(self):
        group = zarr.create_group(self.path, zarr_format=2)
        for name, array in [("obs", arrays()["obs"]), ("step", np.arange(6))]:
            group.create_array(f"data/{name}", data=array)
        ends = group.create_array("meta/episode_ends", data=np.array([2, 2, 6]))
        for pattern in ["data", "data/*"]:
            dataset = tdict.open_episodes(self.path, pattern)
            self.assertEqual(dataset["episodes", "length"].tolist(), [2, 0, 4])
            tdict.save(dataset, self.temp / "joined.h5", overwrite=True)
            with tdict.open(self.temp / "joined.h5", subtree="steps") as saved:
                self.assertEqual(list(saved.episode_starts), [0, 2])
        (batch,) = tdict.Loader(dataset["steps"], 6, shuffle=False, windows={"step": (0, 1)})
        self.assertEqual(batch["step"][:, 1].tolist(), [1, 1, 3, 4, 5, 5])
        ends[2] = 5
        self.assertRaisesRegex(ValueError, "5 steps.*obs", tdict.open_episodes, self.path, "data")

    def test_groups_of_a_store_are_episodes_too(self):
        demos = {f"demo_{i}": steps(i + 2) for i in range(3)}
        tdict.save({"data": demos, "note": np.ones(9)}, self.path)
        dataset = tdict.open_episodes(self.path, "data/*")
        self.assert_rows(dataset["steps"], [0, 1, 0, 1, 2, 0, 1, 2, 3])
        self.assertEqual(dataset["other", "note"].sum(), 9)


if __name__ == "__main__":
    unittest.main()
