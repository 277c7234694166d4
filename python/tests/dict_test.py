"""Dicts and files, with NumPy alone."""

import array
import copy
import gc
import pickle
import subprocess
import sys
import unittest
import weakref

import h5py
import ml_dtypes
import numpy as np
import tdict

from python.tests.support import Case, arrays, steps

FORMATS = ["data", "data.mmap", "data.tdz", "data.h5", "data.safetensors", "data.npz"]


class DictTest(Case):
    def test_importing_needs_only_numpy(self):
        code = "import sys, tdict; tdict.Dict({'x': [1]}).to_dict(); print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-BsPc", code], text=True).split()
        self.assertFalse({"torch", "tensordict", "torchrl", "ml_dtypes"} & set(loaded))

    def test_indices_select_what_they_do_in_numpy(self):
        grid = np.arange(24).reshape(4, 6)
        data = steps(24).reshape(4, 6)
        mask = grid % 5 == 0
        for index in [
            *(
                2,
                -1,
                np.int64(1),
                (),
                ...,
                None,
                np.s_[::-2],
                np.s_[1:, -2],
                np.s_[..., 1],
                np.s_[9:],
            ),
            *([3, 0, -1], [], range(2), np.array([[0, 1], [3, 3]], np.uint8), mask, mask[:, 0]),
            *(
                np.s_[:, [5, 5]],
                np.s_[1, [2, 0]],
                np.s_[..., [1]],
                np.s_[None, [1], ::2],
                np.s_[:, mask[0]],
            ),
        ]:
            with self.subTest(index=index):
                self.assert_rows(data[index], grid[index])

    def test_keys_rows_and_text_follow_pythons_habits(self):
        data = steps(2)
        self.assertEqual((len(data), [int(row["step"]) for row in data]), (2, [0, 1]))
        self.assertTrue(("next", "obs") in data and "next.obs" not in data)
        self.assertEqual(data.keys(nested=True, leaves_only=True), ["obs", "step", ("next", "obs")])
        self.assertEqual(data.get("absent", 3), 3)
        data.rename("step", ("next", "step"))
        del data["obs"]
        data.update({"next": {"done": [False, True]}})
        data.names = ["time"]
        self.assertEqual(list(dict(data["next"].items())), ["obs", "step", "done"])
        self.assertEqual(data.flatten_keys().keys(), ["next.obs", "next.step", "next.done"])
        self.assertRegex(repr(data), r"^tdict.Dict\[time=2\]\n(.*\n)*    done: bool\[2\]$")

    def test_leaves_and_views_share_memory_and_gathers_do_not(self):
        given = arrays()
        data = tdict.Dict(given, 6)
        self.assertTrue(np.shares_memory(data[2:].to_dict()["next"]["obs"], given["next"]["obs"]))
        self.assertFalse(np.shares_memory(data[[2]]["obs"], given["obs"]))
        self.assertFalse(np.shares_memory(copy.deepcopy(data)["obs"], given["obs"]))
        leaves = data.consolidate().to_dict()
        self.assertEqual(leaves["step"].ctypes.data - leaves["obs"].ctypes.data, 128)

    def test_an_array_lives_for_as_long_as_a_leaf_and_no_longer(self):
        given = np.arange(4)
        alive = weakref.ref(given)
        leaf = tdict.Dict({"x": given})["x"]
        del given
        self.assertEqual(leaf.tolist(), [0, 1, 2, 3])
        self.assertIsNotNone(alive())
        del leaf
        gc.collect()
        self.assertIsNone(alive())

    def test_writes_reach_rows_and_numbers_take_their_dtypes(self):
        data = steps()
        data[0] = steps()[5]
        data[[4, 1]] = steps()[2:4]
        data[np.arange(6) == 5] = {"obs": [0, 1, 2], "step": 0, "next": {"obs": [100, 101, 102]}}
        data[2:4] = steps()[[1, 1]].to_dict()
        self.assert_rows(data, [5, 3, 1, 1, 2, 0])

    def test_a_write_that_would_change_a_value_changes_nothing(self):
        data = steps()
        for row in [{"step": 1.5}, {"step": 2**63}, {"obs": 1e39}, {"obs": np.zeros(3)}]:
            with self.subTest(row), self.assertRaisesRegex(ValueError, next(iter(row))):
                data[0] = {"next": {"obs": 0}} | row
        self.assert_rows(data, range(6))

    def test_wrong_input_raises_the_usual_exception(self):
        data, loop = steps(), {}
        loop["again"] = loop
        for error, words, call in [
            (KeyError, "absent", lambda: data["next", "absent"]),
            (IndexError, "6", lambda: data[6]),
            (IndexError, "6", lambda: data[[6]]),
            (IndexError, "", lambda: data[0, 0]),
            (IndexError, "", lambda: data[2**70]),
            (IndexError, "18446744073709551615", lambda: data[np.array([2**64 - 1], np.uint64)]),
            (IndexError, "integers or bools", lambda: data[np.zeros(2)]),
            (IndexError, "mask", lambda: data[[True]]),
            (IndexError, "bool", lambda: data[True]),
            (IndexError, "one array", lambda: data[[0], [0]]),
            (TypeError, "float", lambda: data[1.5]),
            (TypeError, "no rows", lambda: len(data[0])),
            (TypeError, "key must be a str", lambda: tdict.Dict({1: 2})),
            (TypeError, "object", lambda: tdict.Dict({"x": object()})),
            (TypeError, "datetime64", lambda: tdict.Dict({"x": np.zeros(1, "M8[s]")})),
            (TypeError, "mask", lambda: tdict.Dict({"x": np.ma.array([1, 2], mask=[0, 1])})),
            (ValueError, r"batch size \[5\]", lambda: tdict.Dict(arrays(), 5)),
            (ValueError, "tdict.Nested", lambda: tdict.Dict({"x": [[1], [1, 2]]})),
            (ValueError, "contains itself", lambda: tdict.Dict(loop)),
            (ValueError, "contains itself", lambda: tdict.Dict({"x": tdict.NonTensor(loop)})),
            (ValueError, "'numpy', 'torch'", lambda: tdict.Dict(framework="jax")),
            (MemoryError, "", lambda: data.expand(2**50, 6).clone()),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()

    def test_any_array_or_buffer_goes_in_with_its_values(self):
        class Foreign:
            def __dlpack__(self):
                return np.arange(3).__dlpack__()

        record = np.array([(0, 0), (0, 1), (0, 2)], [("pad", "u1"), ("x", "<i4")])
        for given in [
            *(
                np.arange(3, dtype=">i2"),
                np.arange(3)[::-1].copy()[::-1],
                record["x"],
                Foreign(),
                [0, 1, 2],
            ),
            *(
                bytes([0, 1, 2]),
                array.array("d", [0, 1, 2]),
                np.arange(3).astype(ml_dtypes.bfloat16),
            ),
        ]:
            with self.subTest(given):
                self.assertEqual(tdict.Dict({"x": given}, 3)["x"].tolist(), [0, 1, 2])

    def test_every_numpy_dtype_and_scalar_keeps_its_dtype(self):
        for dtype in [*"?bBhHiIlLqQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]:
            for given in [np.ones((2, 0), dtype), np.ones(2, dtype), np.ones(1, dtype)[0]]:
                with self.subTest(dtype=dtype, shape=given.shape):
                    np.testing.assert_array_equal(tdict.Dict({"x": given})["x"], given, strict=True)

    def test_values_and_keys_stay_as_they_were(self):
        config = {"big": 2**80, "none": None, "list": [1, 2.5, "é"], "flag": True}
        data = tdict.Dict(
            {"a/\udcff": "reach", "tag": ["x", "y"], "config": tdict.NonTensor(config)}, 2
        )
        self.assertEqual(data.to_dict(), {"a/\udcff": "reach", "tag": ["x", "y"], "config": config})
        data[0] = {"tag": "z"}
        self.assertEqual(data[[1, 0]]["tag"], ["y", "z"])

    def test_jagged_rows_are_gathered_and_padded(self):
        data = tdict.Dict({"tokens": tdict.Nested([np.arange(2), np.arange(5, 8)])}, 2)
        tokens = pickle.loads(pickle.dumps(data[[1, 0]]["tokens"]))
        self.assertEqual([row.tolist() for row in tokens], [[5, 6, 7], [0, 1]])
        self.assertEqual(
            (tokens.offsets.tolist(), tokens.values.tolist()), ([0, 3, 5], [5, 6, 7, 0, 1])
        )
        self.assertEqual(tokens.to_padded(-1).tolist(), [[5, 6, 7], [0, 1, -1]])

    def test_lazy_dicts_reach_their_members_and_drop_no_key(self):
        members = [steps()[:2], steps()[2:]]
        tdict.lazy_concat(members)[[1, 2]] = steps()[[5, 4]]
        self.assert_rows(tdict.lazy_concat(members), [0, 5, 4, 3, 4, 5])
        self.assert_rows(tdict.lazy_stack([steps(2), steps()[4:]], dim=1), [[0, 4], [1, 5]])
        unlike = tdict.lazy_stack([{"x": 1}, {"x": 2, "extra": 3}])
        self.assertEqual(unlike[1]["extra"], 3)
        with self.assertRaisesRegex(ValueError, "extra"):
            unlike.to_dict()


class FilesTest(Case):
    def test_every_format_keeps_its_data_and_notices_damage(self):
        for name in FORMATS:
            with self.subTest(name):
                path = self.temp / name
                tdict.save(steps(), path)
                with tdict.open(str(path)) as data:
                    self.assert_rows(data[[4, 1]], [4, 1])
                    self.assert_rows(pickle.loads(pickle.dumps(data)), range(6))
                self.assertEqual(tdict.verify(path), tdict.Verification([], []))
                file = path / "next/obs.memmap" if path.is_dir() else path
                file.write_bytes(
                    file.read_bytes().replace(np.float32([116, 117]).tobytes(), bytes(8))
                )
                self.assertFalse(tdict.verify(path))
                self.assertEqual(tdict.verify(path).differing, [("next", "obs")])

    def test_an_array_is_a_npy_file(self):
        tdict.save(np.arange(3), self.temp / "a", format="npy")
        self.assertEqual(np.load(self.temp / "a").tolist(), [0, 1, 2])
        self.assertEqual(tdict.open(self.temp / "a").tolist(), [0, 1, 2])

    def test_writes_go_where_the_mode_says(self):
        path = self.temp / "data"
        tdict.save(steps(), path)
        leaf = tdict.open(path)["step"]
        for write in [lambda: leaf.fill(1), lambda: leaf.setflags(write=True)]:
            self.assertRaises(ValueError, write)
        tdict.open(path, "c")["step"][0] = 8
        tdict.open(path, "r+")["step"][1] = 9
        self.assertEqual(leaf[:2].tolist(), [0, 9])
        self.assertIn("step", tdict.verify(path).unchecked)
        tdict.seal(path)
        self.assertEqual(tdict.verify(path).unchecked, [])

    def test_file_errors_are_the_usual_ones(self):
        tdict.save(steps(), self.temp / "a.mmap")
        (self.temp / "junk").write_text("junk")
        for error, words, call in [
            (FileNotFoundError, "absent", lambda: tdict.open(self.temp / "absent")),
            (KeyError, "absent", lambda: tdict.open(self.temp / "a.mmap", subtree="absent")),
            (FileExistsError, "overwrite=True", lambda: tdict.save({}, self.temp / "a.mmap")),
            (OSError, "no known format", lambda: tdict.open(self.temp / "junk")),
            (ValueError, "names no format", lambda: tdict.save({}, self.temp / "a.csv")),
            (ValueError, "mode", lambda: tdict.open(self.temp / "a.mmap", "w")),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()

    def test_several_files_open_as_one(self):
        paths = [self.temp / "a.h5", self.temp / "b.mmap"]
        tdict.save(steps()[:2], paths[0], compress=True)
        tdict.save(steps()[2:], paths[1])
        self.assert_rows(tdict.open(paths)[[5, 0]], [5, 0])

    def test_hdf5_is_appended_to_and_then_opens_in_h5py(self):
        path = self.temp / "log.h5"
        with tdict.create_h5(path) as log:
            log.append(arrays(2))
            log.append(steps()[2:5])
            log.append({"obs": [15, 16, 17], "step": 5, "next": {"obs": [115, 116, 117]}})
            kept = log["step"]
            self.assertRaises(OSError, h5py.File, path)
        with h5py.File(path, "r+") as file:
            self.assertEqual(file["step"][:].tolist(), kept.tolist())
        self.assertRaisesRegex(ValueError, "closed", log.__getitem__, "step")
        self.assert_rows(tdict.open(path), range(6))


if __name__ == "__main__":
    unittest.main()
