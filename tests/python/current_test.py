"""What recent tensordict, TorchRL and h5py on HDF5 2 add to the formats, in both directions."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

import h5py
import numpy as np
import torch
from torchrl.data import (
    FlatStorageCheckpointer,
    H5StorageCheckpointer,
    LazyMemmapStorage,
    NestedStorageCheckpointer,
    ReplayBuffer,
)

from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorStack,
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    from_safetensors,
    to_safetensors,
)

# Lengthens a log of 3 rows, flushes it, says so, and then waits for the end of its input.
SWMR_WRITER = """
import sys, h5py
file = h5py.File(sys.argv[1], "w", libver=(sys.argv[2], "latest"))
log = file.create_dataset("t", data=[0, 1, 2], dtype="i8", maxshape=(None,), chunks=(2,))
file.swmr_mode = True
log.resize((int(sys.argv[3]),))
log[3:] = range(3, len(log))
log.flush()
print("flushed", flush=True)
sys.stdin.read()
file.close()
"""

STACKS = {
    "ints": [10, 20, 30],
    "floats": [0.5, 1.0, -2.5],
    "bools": [True, False, True],
    "words": ["a", "é", "lift"],
}


class Observation(TensorDict):
    """A user's subclass."""


class Sample(TensorClass):
    x: torch.Tensor
    container: type


def run(*words):
    return subprocess.run([*map(str, words)], capture_output=True, text=True, check=False)


def leaf(array):
    """The manifest of a dense tensor."""
    array = np.ascontiguousarray(array)
    node = {"kind": "tensor", "dtype": array.dtype.name, "shape": list(array.shape)}
    return node | {"crc32": zlib.crc32(array.tobytes())}


def counting(*shape):
    return torch.arange(np.prod(shape)).reshape(shape)


def named_dict():
    child = TensorDict({"y": counting(3, 2, 4)}, [3, 2, 4], names=["time", None, "joint"])
    return TensorDict({"x": counting(3, 2), "child": child}, [3, 2], names=["time", None])


def named_stack():
    members = [TensorDict({"x": counting(3) + 10 * i}, [3], names=["time"]) for i in range(2)]
    return LazyStackedTensorDict(*members, stack_dim=1, stack_dim_name="agent")


def steps(*batch_size):
    """Rows whose "t" counts up from 0."""
    t = counting(*batch_size)
    return TensorDict({"t": t, "next": {"obs": t.unsqueeze(-1) / 2}}, batch_size)


class CommandTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.temp = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def succeed(self, *words):
        result = run(*words)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def tdict(self, *words):
        return self.succeed("tools/tdict", *words)

    def manifest(self, path):
        return json.loads(self.tdict("inspect", "--json", "--checksum", path))["root"]

    def convert(self, source, name, *options):
        self.tdict("convert", *options, source, self.temp / name)
        return self.temp / name

    def saved_by_us(self, data, name):
        """Goes through a consolidated file, which has always kept names and non-tensor stacks."""
        source = self.temp / f"{name}.mmap"
        data.clone().consolidate(source)
        return self.convert(source, name)

    def saved_by_python(self, data, name):
        data.save(self.temp / name)
        return self.temp / name

    def assert_same(self, found, expected):
        self.assertEqual(found.batch_size, expected.batch_size)
        self.assertEqual(set(found.keys(True, True)), set(expected.keys(True, True)))
        self.assertTrue((found == expected).all())


class DirectoryTest(CommandTest):
    def test_we_read_the_dimension_names_of_python(self):
        for name in "data", "data.tdz":
            with self.subTest(name):
                root = self.manifest(self.saved_by_python(named_dict(), name))
                self.assertEqual(root.get("names"), ["time", None])
                self.assertEqual(root["entries"]["child"].get("names"), ["time", None, "joint"])
                self.assertEqual(set(root["entries"]), {"x", "child"})

    def test_python_reads_our_dimension_names(self):
        for name in "data", "data.tdz":
            with self.subTest(name):
                loaded = TensorDict.load_memmap(self.saved_by_us(named_dict(), name))
                self.assert_same(loaded, named_dict())
                self.assertEqual(list(loaded.names), ["time", None])
                self.assertEqual(list(loaded["child"].names), ["time", None, "joint"])

    def test_we_read_the_name_of_a_stack_dimension(self):
        for name in "stack", "stack.tdz":
            with self.subTest(name):
                root = self.manifest(self.saved_by_python(named_stack(), name))
                self.assertEqual((root["kind"], root["stack_dim"]), ("stack", 1))
                self.assertEqual(root.get("names"), ["time", "agent"])

    def test_python_reads_the_name_of_our_stack_dimension(self):
        for name in "stack", "stack.tdz":
            with self.subTest(name):
                loaded = TensorDict.load_memmap(self.saved_by_us(named_stack(), name))
                self.assertIsInstance(loaded, LazyStackedTensorDict)
                self.assert_same(loaded, named_stack())
                self.assertEqual(list(loaded.names), ["time", "agent"])

    def test_a_subclass_reads_as_a_dict(self):
        inner = Observation({"y": counting(3, 2)}, [3])
        data = Observation({"x": counting(3), "inner": inner}, [3])
        path = self.saved_by_python(data, "theirs")
        root = self.manifest(path)
        self.assertEqual((root["kind"], root["batch_size"]), ("dict", [3]))
        self.assertEqual(root["entries"]["x"], leaf(counting(3)))
        self.assertEqual(root["entries"]["inner"]["entries"], {"y": leaf(counting(3, 2))})
        self.assert_same(TensorDict.load_memmap(self.convert(path, "ours")), data)

    def test_typed_metadata_reads_as_its_value(self):
        data = TensorDict({"x": counting(3), "seed": MetaData[int](7, batch_size=[3])}, [3])
        for name in "data", "data.tdz":
            with self.subTest(name):
                path = self.saved_by_python(data, name)
                entries = self.manifest(path)["entries"]
                self.assertEqual(entries["seed"], {"kind": "non_tensor", "value": 7})
                self.assertEqual(
                    TensorDict.load_memmap(self.convert(path, f"our {name}"))["seed"], 7
                )

    def saved_with_a_type(self):
        sample = Sample(x=counting(3, 2), container=dict, batch_size=[3])
        path = self.saved_by_python(TensorDict({"x": counting(3), "sample": sample}, [3]), "typed")
        self.assertTrue(list(path.rglob("json_types.json")))
        return path

    def test_a_field_that_is_a_type_costs_only_that_leaf(self):
        entries = self.manifest(self.saved_with_a_type())["entries"]
        self.assertEqual(entries["x"], leaf(counting(3)))
        self.assertEqual(entries["sample"]["entries"]["x"], leaf(counting(3, 2)))

    def test_a_directory_with_a_field_that_is_a_type_can_be_overwritten(self):
        path = self.saved_with_a_type()
        self.convert(self.saved_by_python(steps(4), "source"), path.name, "--overwrite")
        self.assert_same(TensorDict.load_memmap(path), steps(4))
        self.assertFalse((path / "sample").exists())


class SafetensorsTest(CommandTest):
    VALUES = (("task", "lift"), ("rate", 0.5), ("config", {"sizes": [1, 2], "on": True}))

    def structured(self):
        data = named_dict()
        for key, value in self.VALUES:
            data.set_non_tensor(key, value)
        return data

    def test_we_read_the_structure_that_python_saves(self):
        to_safetensors(self.structured(), self.temp / "data.safetensors")
        child = {"kind": "dict", "batch_size": [3, 2, 4], "names": ["time", None, "joint"]}
        entries = {"x": leaf(counting(3, 2))}
        entries["child"] = child | {"entries": {"y": leaf(counting(3, 2, 4))}}
        entries |= {key: {"kind": "non_tensor", "value": value} for key, value in self.VALUES}
        self.assertEqual(
            self.manifest(self.temp / "data.safetensors"),
            {"kind": "dict", "batch_size": [3, 2], "names": ["time", None], "entries": entries},
        )

    def test_python_reads_the_structure_that_we_save(self):
        loaded = from_safetensors(self.saved_by_us(self.structured(), "data.safetensors"))
        self.assert_same(loaded.select("x", "child"), named_dict())
        self.assertEqual(list(loaded.names), ["time", None])
        self.assertEqual(loaded["child"].batch_size, (3, 2, 4))
        self.assertEqual(list(loaded["child"].names), ["time", None, "joint"])
        for key, value in self.VALUES:
            self.assertEqual(loaded[key], value)

    def test_a_lazy_stack_of_python_reads_as_a_stack(self):
        to_safetensors(named_stack(), self.temp / "stack.safetensors")
        root = self.manifest(self.temp / "stack.safetensors")
        self.assertEqual((root["kind"], root["batch_size"]), ("stack", [3, 2]))
        self.assertEqual((root["stack_dim"], root.get("names")), (1, ["time", "agent"]))
        self.assertEqual(
            [item["entries"] for item in root["items"]],
            [{"x": leaf(counting(3))}, {"x": leaf(counting(3) + 10)}],
        )

    def test_an_unbatched_tensor_costs_only_that_leaf(self):
        # Python refuses to put one in a directory.
        data = TensorDict({"x": counting(3), "table": UnbatchedTensor(counting(5, 2))}, [3])
        to_safetensors(data, self.temp / "data.safetensors")
        root = self.manifest(self.temp / "data.safetensors")
        self.assertEqual((root["batch_size"], set(root["entries"])), ([3], {"x", "table"}))
        self.assertEqual(root["entries"]["x"], leaf(counting(3)))


class Hdf5Test(CommandTest):
    def with_stack(self, values):
        return TensorDict({"x": counting(3), "v": NonTensorStack(*values)}, [3])

    def test_a_non_tensor_stack_of_python_has_a_value_for_each_row(self):
        for name, values in STACKS.items():
            with self.subTest(name):
                path = self.temp / f"{name}.h5"
                self.with_stack(values).to_h5(path).close()
                rows = self.manifest(self.convert(path, name, "--rows", "1:"))
                # repr() tells True from 1, and 1 from 1.0.
                self.assertEqual(repr(rows["entries"]["v"]["value"]), repr(values[1:]))

    def test_our_non_tensor_stack_has_a_value_for_each_row_in_python(self):
        for name, values in STACKS.items():
            with self.subTest(name):
                path = self.saved_by_us(self.with_stack(values), f"{name}.h5")
                loaded = TensorDict.from_h5(path, batch_size=[3])
                self.assertEqual(repr([loaded[i]["v"] for i in range(3)]), repr(values))

    def test_we_read_the_latest_layout_of_h5py(self):
        array = np.arange(24, dtype="float32").reshape(6, 4)
        cases = {
            "contiguous": {},
            "one_chunk": {"chunks": (6, 4), "compression": "gzip"},
            "fixed": {"chunks": (4, 2), "compression": "gzip", "shuffle": True},
            "growing": {"chunks": (4, 2), "maxshape": (None, 4), "compression": "lzf"},
            "growing_twice": {"chunks": (4, 2), "maxshape": (None, None), "fletcher32": True},
        }
        with h5py.File(self.temp / "latest.h5", "w", libver="latest") as file:
            for name, options in cases.items():
                file.create_dataset(name, data=array, **options)
            file["waves"] = array * np.complex64(1j)
            file["done"] = array > 7
            file["table"] = array.view([("a", "f4"), ("b", "f4")])
        entries = self.manifest(self.temp / "latest.h5")["entries"]
        self.assertEqual(entries.pop("waves"), leaf(array * np.complex64(1j)))
        self.assertEqual(entries.pop("done"), leaf(array > 7))
        self.assertEqual(entries.pop("table")["entries"]["b"], leaf(array[:, 1::2]))
        self.assertEqual(entries["one_chunk"]["compression"], "gzip")
        for entry in entries.values():
            entry.pop("compression", None), entry.pop("stored_bytes", None)
        self.assertEqual(entries, dict.fromkeys(cases, leaf(array)))

    def swmr_files(self):
        """Files that a writer has open, and then those that it left when it was killed."""
        # Only a log that has grown has data past the end that its superblock records.
        for layout, rows in ("v110", 3), ("v110", 5), ("latest", 3), ("latest", 500):
            path = self.temp / f"{layout}_{rows}.h5"
            command = [sys.executable, "-Bsc", SWMR_WRITER, path, layout, str(rows)]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
                self.assertEqual(writer.stdout.readline(), b"flushed\n")
                yield "live", path, rows
                writer.kill()
            yield "killed", path, rows

    def test_we_read_the_flushed_rows_of_an_swmr_writer(self):
        for state, path, rows in self.swmr_files():
            with self.subTest(state, file=path.name):
                before = path.read_bytes()
                self.assertEqual(self.manifest(path)["entries"], {"t": leaf(counting(rows))})
                self.assertTrue(path.read_bytes() == before, "reading changed the file")

    def test_changing_the_file_of_an_swmr_writer_is_refused(self):
        for state, path, rows in self.swmr_files():
            with self.subTest(state, file=path.name):
                before, names = path.read_bytes(), os.listdir(self.temp)
                for call in ("append_zeros", ""), ("set", "x"):
                    result = run("tests/python/h5_changer", path, *call)
                    self.assertEqual(result.returncode, 3, f"{call} must be refused")
                self.assertTrue(path.read_bytes() == before, "the refusal changed the file")
                self.assertCountEqual(os.listdir(self.temp), names)
                with h5py.File(path, "r", swmr=True) as file:
                    self.assertEqual(file["t"][()].tolist(), list(range(rows)))


class TorchRlTest(CommandTest):
    def dumped(self, name, capacity, *parts, ndim=1, checkpointer=None):
        """The checkpoint of a buffer that was extended with each part."""
        buffer = ReplayBuffer(storage=LazyMemmapStorage(capacity, ndim=ndim))
        if checkpointer:
            buffer.storage.checkpointer = checkpointer()
        for part in parts:
            buffer.extend(part)
        buffer.dumps(self.temp / name)
        return self.temp / name

    def rows_of(self, checkpoint):
        return TensorDict.load_memmap(self.convert(checkpoint, "rows"))

    def test_a_wrapped_ring_converts_to_its_rows_oldest_first(self):
        rows = self.rows_of(self.dumped("ring", 10, *steps(13).split(7)))
        self.assertEqual(rows["t"].tolist(), list(range(3, 13)))
        self.assert_same(rows, steps(13)[3:])

    def test_a_length_that_fits_two_layouts_is_settled_by_the_cursor(self):
        # Its length of 8 could also be 2 rows of 4 in a storage with ndim 2.
        self.assert_same(self.rows_of(self.dumped("wide", 20, steps(8, 4))), steps(8, 4))

    def test_a_checkpoint_is_verified_and_sealed_and_still_loads(self):
        path = self.dumped("buffer", 10, steps(7))
        self.assertIn("unchecked", self.tdict("verify", path))
        self.tdict("seal", path)
        self.assertIn(": ok", self.tdict("verify", "--strict", path))

        buffer = ReplayBuffer(storage=LazyMemmapStorage(10))
        buffer.loads(path)
        self.assert_same(buffer[:], steps(7))

    def test_damage_to_a_sealed_checkpoint_is_found(self):
        path = self.dumped("buffer", 10, steps(7))
        self.tdict("seal", path)
        with (path / "storage/t.memmap").open("r+b") as file:
            file.write(b"\xff")
        result = run("tools/tdict", "verify", path)
        self.assertEqual(result.returncode, 1)
        self.assertIn("differs", result.stdout)

    def test_the_compact_checkpointers_are_refused_by_name(self):
        done = (counting(8, 1) % 4) == 3
        flags = ("done", "terminated", "truncated")
        rows = TensorDict({"obs": counting(8), "next": {"obs": counting(8) + 1}}, [8])
        rows.update({flag: torch.zeros_like(done) for flag in flags})
        rows["next"].update({flag: done.clone() for flag in flags} | {"reward": done.float()})
        checkpointers = FlatStorageCheckpointer, NestedStorageCheckpointer, H5StorageCheckpointer
        for name, checkpointer in zip("abc", checkpointers, strict=True):
            with self.subTest(checkpointer.__name__):
                path = self.dumped(name, 10, rows, checkpointer=checkpointer)
                for words in ["inspect", path], ["convert", path, self.temp / "rows"]:
                    result = run("tools/tdict", *words)
                    self.assertEqual(result.returncode, 1, result.stdout)
                    self.assertIn("TorchRL", result.stderr)

    def saved_for_torchrl(self, rows, capacity, layout, ndim):
        """Our checkpoint, whose capacity counts rows. TorchRL's counts all `ndim` dimensions."""
        source, path = self.saved_by_python(rows, "source"), self.temp / layout
        self.succeed("tests/python/torchrl_peer", source, capacity, path, layout, ndim)
        return path

    def loaded_buffer(self, rows, capacity, ndim=1):
        elements = capacity * rows.batch_size[1:ndim].numel()
        buffer = ReplayBuffer(storage=LazyMemmapStorage(elements, ndim=ndim))
        buffer.loads(self.saved_for_torchrl(rows, capacity, "buffer", ndim))
        return buffer

    def test_our_storage_of_two_dimensions_loads_with_all_its_time_steps(self):
        storage = LazyMemmapStorage(25 * 4, ndim=2)
        storage.loads(self.saved_for_torchrl(steps(15, 4), 25, "storage", ndim=2))
        self.assertEqual(len(storage), 15 * 4)
        self.assert_same(storage[:], steps(15, 4))

    def test_the_next_rows_of_our_buffer_go_after_ours(self):
        buffer = self.loaded_buffer(steps(7), capacity=30)
        self.assertEqual(len(buffer), 7)
        buffer.extend(steps(10)[7:])
        self.assert_same(buffer[:], steps(10))

    def test_the_next_rows_of_our_full_buffer_replace_the_oldest(self):
        buffer = self.loaded_buffer(steps(5), capacity=5)
        buffer.extend(steps(7)[5:])
        self.assertEqual(buffer[:]["t"].tolist(), [5, 6, 2, 3, 4])

    def test_the_next_steps_of_our_buffer_of_two_dimensions_go_after_ours(self):
        buffer = self.loaded_buffer(steps(15, 4), capacity=25, ndim=2)
        # A buffer takes and gives time last, and stores it first.
        self.assert_same(buffer[:], steps(15, 4).transpose(0, 1))
        buffer.extend(steps(17, 4)[15:].transpose(0, 1))
        self.assert_same(buffer[:], steps(17, 4).transpose(0, 1))


if __name__ == "__main__":
    unittest.main()
