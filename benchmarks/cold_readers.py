"""Each library's best way to take rows from files that are not in the page cache."""

import importlib
import math
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tdict

from benchmarks.layouts import Leaves, layout, mapped

Take = Callable[[np.ndarray], Any]


def evict(path: Path) -> None:
    """Drops the files below `path` from the page cache, except for pages that are mapped."""
    for file in path.rglob("*"):
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def with_tdict(directory: Path) -> Take:
    data: tdict.Dict = tdict.open(directory)
    return data.__getitem__


def with_numpy(directory: Path) -> Take:
    arrays = {}
    for key, (dtype, shape) in layout(directory.name).items():
        with (directory / f"{'/'.join(key)}.memmap").open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        pages.madvise(mmap.MADV_RANDOM)
        arrays[key] = np.frombuffer(pages, dtype).reshape(shape)
    return lambda rows: {key: values.take(rows, axis=0) for key, values in arrays.items()}


def lance_copy(directory: Path) -> Path:
    """The same rows as a Lance dataset, which is made the first time."""
    path = directory.with_suffix(".lance")
    if not path.exists():
        arrow = importlib.import_module("pyarrow")
        columns, fields = [], []
        for key, values in mapped(directory).items():
            column = arrow.array(values.reshape(-1))
            if values.ndim > 1:
                column = arrow.FixedSizeListArray.from_arrays(column, math.prod(values.shape[1:]))
            columns.append(column)
            fields.append(arrow.field("_".join(key), column.type, False, _LANCE_ENCODING))
        table = arrow.table(columns, schema=arrow.schema(fields))
        importlib.import_module("lance").write_dataset(table, path, max_rows_per_file=len(table))
    return path


# It lets Lance read one row without the block around it.
_LANCE_ENCODING = {"lance-encoding:structural-encoding": "fullzip"}


def with_lance(scheme: str, directory: Path) -> Take:
    data = importlib.import_module("lance").dataset(f"{scheme}://{lance_copy(directory)}")
    take: Take = data.take
    return take


def from_arrow(name: str, table: Any) -> Leaves:
    leaves = {}
    for key, (_, shape) in layout(name).items():
        column = table["_".join(key)].combine_chunks()
        flat = column.flatten() if len(shape) > 1 else column
        leaves[key] = flat.to_numpy(zero_copy_only=False).reshape(-1, *shape[1:])
    return leaves
