"""Saves rows of unequal length in each format, and prints what they come back as.

It needs tensordict 0.15 or later, for the archive.

tools/bazel run //examples:choose_format
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tdict
import torch

from tensordict import TensorDict

# The formats that tensordict itself has.
LOADERS: dict[str, Callable[[Path], Any]] = {
    "": TensorDict.load_memmap,
    ".mmap": TensorDict.from_consolidated,
    ".tdz": TensorDict.load_memmap,
}

rows = [torch.arange(2), torch.arange(5)]
data = TensorDict(tokens=torch.nested.nested_tensor(rows, layout=torch.jagged), batch_size=[2])

with tempfile.TemporaryDirectory() as directory:
    for extension in [*LOADERS, ".h5", ".safetensors", ".npz", ".pt", ".zarr"]:
        path = Path(directory, f"data{extension}")
        try:
            tdict.save(data, path)
        except ValueError:
            print(f"{path.name:17} refused")
            continue
        line = f"{path.name:17} tdict: {tdict.open(path, framework='torch')['tokens'].layout}"
        if extension in LOADERS:
            line += f", tensordict: {LOADERS[extension](path)['tokens'].layout}"
        print(line)
