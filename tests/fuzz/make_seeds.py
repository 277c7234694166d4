"""Writes the seeds of the torch and zarr fuzzers. It needs torch, tensordict and zarr.

python tests/fuzz/make_seeds.py tests/fuzz/seeds
"""

import argparse
import collections
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import zarr

import tensordict


def write_torch(folder):
    base = torch.arange(6.0)
    rows = [tensordict.TensorDict({"x": base[i], "s": f"s{i}"}) for i in range(2)]
    objects = {
        "tensors": [base.view(2, 3).T, torch.nn.Parameter(base[1::2]), base.to(torch.uint16)],
        "values": {1: (2**70, -1.5, None, {"é"}), "d": collections.Counter([3]), "b": b"\xff"},
        "numpy": [
            np.ones((2, 2), ">i2", "F"),
            np.float32(1),
            np.array(["a"]),
            argparse.Namespace(),
        ],
        "stacks": [tensordict.lazy_stack(rows), torch.stack(rows).refine_names("t")],
        "consolidated": torch.stack(rows).consolidate(metadata=True),
    }
    for name, value in objects.items():
        torch.save(value, folder / f"{name}.old", _use_new_zipfile_serialization=False)
    torch.save([objects["tensors"], objects["numpy"]], folder / "zip", pickle_protocol=5)


def write_zarr(folder, temp):
    codecs = zarr.codecs
    cases = {
        "plain": {"compressors": None, "serializer": codecs.BytesCodec(endian="big")},
        "sharded": {"shards": (4, 4), "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
        "turned": {"filters": [codecs.TransposeCodec(order=(1, 0))], "fill_value": np.nan},
        "blosc": {"zarr_format": 2, "compressors": {"id": "blosc"}, "order": "F"},
    }
    for name, options in cases.items():
        path = temp / name
        zarr.create_array(path, data=np.eye(5, dtype="f4"), chunks=(2, 2), **options)
        names = (".zarray", "0.0") if name == "blosc" else ("zarr.json", "c/0/0")
        (folder / name).write_bytes(b"\0".join((path / each).read_bytes() for each in names))
    rows = [tensordict.TensorDict({"x": i, "s": f"s{i}", "v": [i, None]}) for i in range(2)]
    torch.stack(rows).to_zarr(temp / "dict")
    shutil.move(shutil.make_archive(temp / "dict", "zip", temp / "dict"), folder / "zip")


if __name__ == "__main__":
    seeds = Path(sys.argv[1])
    for kind in ("torch", "zarr"):
        (seeds / kind).mkdir(exist_ok=True)
    write_torch(seeds / "torch")
    with tempfile.TemporaryDirectory() as scratch:
        write_zarr(seeds / "zarr", Path(scratch))
