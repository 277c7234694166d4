"""The workloads on cold and compressed data. Each yields tdict's way first, then its peers'.

tdict runs through its Python package, so that one piece of code evicts the files of both sides.
"""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tdict

from benchmarks import cold_readers
from benchmarks.cold_readers import Take
from benchmarks.datasets import Datasets
from benchmarks.layouts import ROWS, Leaves
from benchmarks.peers import BATCH, holds_rows, with_caches
from benchmarks.timing import Peer, is_installed

_CHUNK_BYTES = 16 << 10


def _draw(count: int) -> Callable[[], np.ndarray]:
    """h5py takes only sorted rows without repeats, and Lance is quickest with them."""
    random = np.random.default_rng(0)
    return lambda: np.sort(random.choice(count, BATCH, replace=False))


def cold(name: str, datasets: Datasets) -> Iterator[Peer]:
    directory = datasets.directory(name)
    draw = _draw(ROWS[name])

    def check(rows: np.ndarray, found: Any) -> bool:
        return holds_rows(datasets.arrays(name), rows, found)

    def reopening(label: str, reader: Callable[[Path], Take]) -> Peer:
        """Pages cannot be evicted while they are mapped."""
        opened: list[Take] = []

        def prepare() -> np.ndarray:
            opened.clear()
            cold_readers.evict(directory)
            opened.append(reader(directory))
            return draw()

        def take(rows: np.ndarray) -> Any:
            return opened[0](rows)

        return Peer(label, take, check, prepare)

    def evict_lance() -> np.ndarray:
        cold_readers.evict(cold_readers.lance_copy(directory))
        return draw()

    yield reopening("tdict", cold_readers.with_tdict)
    yield reopening("NumPy, MADV_RANDOM", cold_readers.with_numpy)
    if is_installed("lance"):
        for label, scheme in [("Lance", "file"), ("Lance, io_uring", "file+uring")]:
            yield Peer(
                label,
                cold_readers.with_lance(scheme, directory),
                lambda rows, table: check(rows, cold_readers.from_arrow(name, table)),
                evict_lance,
            )


def _sample_h5(path: Path, arrays: Leaves, cache_bytes: int) -> Iterator[Peer]:
    check = partial(holds_rows, arrays)
    draw = _draw(len(next(iter(arrays.values()))))
    usual = tdict.chunk_cache_bytes()
    tdict.set_chunk_cache_bytes(cache_bytes)
    with tdict.open(path) as data:
        yield Peer("tdict", data.__getitem__, check, draw)
    tdict.set_chunk_cache_bytes(usual)
    with h5py.File(path) as file:
        stored = with_caches(file, arrays, cache_bytes)
        yield Peer("h5py", lambda rows: {k: each[rows] for k, each in stored.items()}, check, draw)


def _write_h5(path: Path, arrays: Leaves, options: Callable[[np.ndarray], dict[str, Any]]) -> Path:
    if not path.exists():
        with h5py.File(path, "w") as file:
            for key, values in arrays.items():
                file.create_dataset("/".join(key), data=values, **options(values))
    return path


def _chunk_shape(values: np.ndarray) -> tuple[int, ...]:
    return (max(_CHUNK_BYTES // values[0].nbytes, 1), *values.shape[1:])


def _zarr(path: Path, values: np.ndarray, sharded: bool, context: Any) -> Any:
    tensorstore = importlib.import_module("tensorstore")
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(path)},
        "recheck_cached_data": False,
    }
    if not path.exists():
        chunk = _chunk_shape(values)
        shard = (-(-len(values) // chunk[0]) * chunk[0], *chunk[1:])
        codecs = [{"name": "bytes"}, {"name": "zstd", "configuration": {"level": 1}}]
        tensorstore.open(
            spec,
            create=True,
            dtype=values.dtype,
            shape=values.shape,
            codec=tensorstore.CodecSpec({"driver": "zarr3", "codecs": codecs}),
            chunk_layout=tensorstore.ChunkLayout(
                read_chunk_shape=chunk, write_chunk_shape=shard if sharded else chunk
            ),
            context=tensorstore.Context({"file_io_sync": False}),
        ).result().write(values).result()
    return tensorstore.open(spec, context=context).result()


def _take_zarr(stores: dict[tuple[str, ...], Any], rows: np.ndarray) -> Leaves:
    started = {key: store[rows].read() for key, store in stores.items()}
    return {key: read.result() for key, read in started.items()}


def zstd(name: str, cache_bytes: int, datasets: Datasets) -> Iterator[Peer]:
    arrays = datasets.arrays(name)
    codec = importlib.import_module("hdf5plugin").Zstd(clevel=1)
    path = datasets.root / f"{name}_zstd.h5"
    _write_h5(path, arrays, lambda values: {"chunks": _chunk_shape(values), **codec})
    yield from _sample_h5(path, arrays, cache_bytes)
    if is_installed("tensorstore"):
        for label, sharded in [("TensorStore", False), ("TensorStore, sharded", True)]:
            pool = {"cache_pool": {"total_bytes_limit": cache_bytes}}
            context = importlib.import_module("tensorstore").Context(pool)
            stores = {
                key: _zarr(datasets.root.joinpath(f"{name} {label}", *key), each, sharded, context)
                for key, each in arrays.items()
            }
            check = partial(holds_rows, arrays)
            yield Peer(label, partial(_take_zarr, stores), check, _draw(ROWS[name]))


def zarr(cache_bytes: int, datasets: Datasets) -> Iterator[Peer]:
    """Both sides read the sharded store that TensorStore wrote, which is its quicker layout."""
    arrays = datasets.arrays("smooth")
    root = datasets.root / "smooth.zarr"
    context = importlib.import_module("tensorstore").Context(
        {"cache_pool": {"total_bytes_limit": cache_bytes}}
    )
    stores = {key: _zarr(root.joinpath(*key), each, True, context) for key, each in arrays.items()}
    for group in (root, root / "next"):
        (group / "zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    check = partial(holds_rows, arrays)
    yield Peer("tdict", tdict.open(root).__getitem__, check, _draw(ROWS["smooth"]))
    yield Peer("TensorStore", partial(_take_zarr, stores), check, _draw(ROWS["smooth"]))


def big_chunks(cache_bytes: int, datasets: Datasets) -> Iterator[Peer]:
    arrays: Leaves = {("obs",): datasets.arrays("smooth")["obs",][: 1 << 18, :16]}
    options = {"chunks": (1 << 16, 16), "compression": "gzip", "fletcher32": True}
    path = _write_h5(datasets.root / "big_chunks.h5", arrays, lambda _: options)
    yield from _sample_h5(path, arrays, cache_bytes)


def auto_chunks(cache_bytes: int, datasets: Datasets) -> Iterator[Peer]:
    arrays = datasets.arrays("vector")
    options = {"chunks": True, "compression": "gzip", "compression_opts": 1}
    path = _write_h5(datasets.root / "auto_chunks.h5", arrays, lambda _: options)
    yield from _sample_h5(path, arrays, cache_bytes)
