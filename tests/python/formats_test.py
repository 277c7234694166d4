"""Dicts go from tdict to tensordict, safetensors and NumPy, and back."""

import json
import subprocess
import tempfile
import unittest
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import tensordict
from tensordict import LazyStackedTensorDict, TensorDict

SEEDS = range(25)
HAS_ARCHIVES = tuple(map(int, tensordict.__version__.split(".")[:2])) >= (0, 14)


def inspect(path):
    return subprocess.run(
        ["tools/tdict", "inspect", "--json", "--checksum", path],
        capture_output=True,
        text=True,
        check=False,
    )


def manifest(path):
    result = inspect(path)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["root"]


def raw(tensor):
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes()


def describe(value):
    """The manifest of what Python has in memory."""
    if isinstance(value, torch.Tensor):
        parts = value.unbind(0) if value.is_nested else [value]
        node = {
            "dtype": str(value.dtype).removeprefix("torch."),
            "crc32": zlib.crc32(b"".join(map(raw, parts))),
        }
        if value.is_nested:
            return node | {"kind": "nested", "shapes": [list(p.shape) for p in parts]}
        return node | {"kind": "tensor", "shape": list(value.shape)}
    if isinstance(value, tensordict.NonTensorStack):
        return {"kind": "non_tensor", "value": value.tolist()}
    if isinstance(value, tensordict.NonTensorData):
        return {"kind": "non_tensor", "value": value.data}
    node = {"batch_size": list(value.batch_size)}
    if isinstance(value, LazyStackedTensorDict):
        items = [describe(member) for member in value.tensordicts]
        return node | {"kind": "stack", "stack_dim": value.stack_dim, "items": items}
    entries = {key: describe(entry) for key, entry in value.items()}
    return node | {"kind": "dict", "entries": entries}


def flatten(node, prefix=()):
    """The tensors of a manifest, under their joined keys."""
    if node["kind"] == "tensor":
        return {".".join(prefix): node}
    children = node.get("entries") or dict(enumerate(node.get("items", [])))
    flat = {}
    for key, child in children.items():
        flat |= flatten(child, (*prefix, str(key)))
    return flat


class FormatsTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def ours(self, suffix, seed, abilities):
        path = self.dir / f"ours{seed}{suffix}"
        writer = "tests/python/formats_writer"
        subprocess.run([writer, path, str(seed), abilities], check=True)
        return path

    def round_trips(self, suffix, abilities, load, save):
        for seed in SEEDS:
            with self.subTest(seed=seed):
                path = self.ours(suffix, seed, abilities(seed))
                expected = manifest(path)
                loaded = load(path)
                self.assertEqual(describe(loaded), expected)
                back = self.dir / f"theirs{seed}{suffix}"
                save(loaded, back)
                self.assertEqual(manifest(back), expected)

    def test_directories(self):
        self.round_trips(
            "",
            lambda _: "bcvnl",
            TensorDict.load_memmap,
            lambda td, path: td.memmap(path, copy_existing=True),
        )

    def test_consolidated_files(self):
        # Python cannot consolidate complex128, whose alignment it breaks.
        self.round_trips(
            ".mmap",
            lambda _: "bvnl",
            TensorDict.from_consolidated,
            lambda td, path: td.clone(recurse=False).consolidate(path),
        )

    def test_python_loads_what_it_cannot_consolidate(self):
        for seed in SEEDS:
            path = self.ours(".mmap", seed, "c")
            loaded = TensorDict.from_consolidated(path)
            self.assertEqual(describe(loaded), manifest(path))

    @unittest.skipUnless(HAS_ARCHIVES, "archives came with tensordict 0.14")
    def test_archives(self):
        self.round_trips(
            ".tdz",
            lambda seed: "bcvnl" + "d" * (seed % 2),
            TensorDict.load_memmap,
            lambda td, path: td.save(path, copy_existing=True),
        )

    def test_a_zip_reader_accepts_our_archives(self):
        for seed in SEEDS:
            path = self.ours(".tdz", seed, "bcvnl" + "d" * (seed % 2))
            with zipfile.ZipFile(path) as archive:
                self.assertIsNone(archive.testzip())
                archive.extractall(self.dir / str(seed))
            self.assertEqual(manifest(self.dir / str(seed)), manifest(path))

    def test_we_read_a_zipped_folder_and_name_methods_that_we_lack(self):
        source = self.ours("", 3, "bcvnl")
        for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2:
            path = self.dir / f"{method}.zip"
            with zipfile.ZipFile(path, "w", method) as archive:
                archive.writestr("__MACOSX/my data/._meta.json", "litter")
                archive.writestr(".DS_Store", "litter")
                for file in source.rglob("*"):
                    archive.write(file, "my data" / file.relative_to(source))
            if method == zipfile.ZIP_BZIP2:
                self.assertIn("bzip2", inspect(path).stderr)
            else:
                self.assertEqual(manifest(path), manifest(source))

    def test_safetensors(self):
        for seed in SEEDS:
            path = self.ours(".safetensors", seed, "bvl")
            expected = flatten(manifest(path))
            loaded = safetensors.torch.load_file(path)
            self.assertEqual({k: describe(v) for k, v in loaded.items()}, expected)
            safetensors.torch.save_file(loaded, self.dir / "back")
            self.assertEqual(manifest(self.dir / "back")["entries"], expected)

    def test_a_sharded_checkpoint_opens_through_its_index(self):
        tensors = {"a.w": torch.arange(3), "b.w": torch.ones(2, 2)}
        for key, tensor in tensors.items():
            safetensors.torch.save_file({key: tensor}, self.dir / f"{key}.safetensors")
        index = self.dir / "model.safetensors.index.json"
        files = {key: f"{key}.safetensors" for key in tensors}
        index.write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
        self.assertEqual(manifest(index), describe(TensorDict(tensors, [])))
        (self.dir / "b.w.safetensors").unlink()
        self.assertIn('"b.w.safetensors" is missing', inspect(index).stderr)
        index.write_text(json.dumps({"weight_map": {"x": "../x"}}))
        self.assertIn("outside", inspect(index).stderr)

    def test_npz(self):
        for seed in SEEDS:
            path = self.ours(".npz", seed, "cvl" + "d" * (seed % 2))
            expected = flatten(manifest(path))
            loaded = dict(np.load(path))
            found = {k: describe(torch.from_numpy(v)) for k, v in loaded.items()}
            self.assertEqual(found, expected)
            save = np.savez_compressed if seed % 3 else np.savez
            save(self.dir / "back.npz", **loaded)
            self.assertEqual(manifest(self.dir / "back.npz")["entries"], expected)

    def test_npy_in_any_order(self):
        array = np.arange(24, dtype="<c8").reshape(2, 3, 4) * (1 + 2j)
        for stored in array, np.asfortranarray(array), array.astype(">c8"):
            np.save(self.dir / "x.npy", stored)
            expected = describe(torch.from_numpy(array))
            self.assertEqual(manifest(self.dir / "x.npy"), expected)
        ours = np.load("tests/fixtures/v1/data.npy")
        self.assertEqual(ours.tolist(), [[0, 1, 2], [3, 4, 5]])

    def test_strings_are_values_and_objects_are_opaque(self):
        path = self.dir / "mixed.npz"
        np.savez(path, s=[["é🙂", ""]], o=np.array([{}]), r=np.zeros(1, "i4,f4"))
        entries = manifest(path)["entries"]
        self.assertEqual(entries["s"]["value"], [["é🙂", ""]])
        self.assertEqual([entries[k]["kind"] for k in "or"], ["opaque", "dict"])

    def test_a_torch_save_file_is_read(self):
        torch.save({"x": torch.ones(1)}, self.dir / "model.pt")
        self.assertIn("float32", inspect(self.dir / "model.pt").stdout)

    def test_the_quickstart_runs_on_what_python_saved(self):
        data = {"obs": torch.rand(50, 3), "next": {"done": torch.ones(50, dtype=bool)}}
        TensorDict(data, [50]).memmap(self.dir / "saved")
        command = ["examples/quickstart", self.dir / "saved"]
        self.assertIn(b"float32[256, 3]", subprocess.check_output(command))


if __name__ == "__main__":
    unittest.main()
