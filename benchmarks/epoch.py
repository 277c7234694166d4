"""Times fully shuffled epochs over 2 GiB with little memory, and counts the bytes read from disk.

Each reader runs in a process of its own, under the command that is given. That command should limit
its memory, with the page cache, to 512 MiB.
"""

import argparse
import importlib
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tdict

from benchmarks import cold_readers
from benchmarks.layouts import ROWS, mapped
from benchmarks.timing import is_installed

_BATCH = 256
_PEERS: dict[str, Callable[[Path], cold_readers.Take]] = {
    "NumPy, MADV_RANDOM": cold_readers.with_numpy,
    "Lance": partial(cold_readers.with_lance, "file"),
    "Lance, io_uring": partial(cold_readers.with_lance, "file+uring"),
}


def _batches(reader: str, directory: Path, most: int) -> Iterator[tuple[Any, Any]]:
    """Each batch, after its rows."""
    if reader == "tdict":
        loader = tdict.Loader(tdict.open(directory), _BATCH, position_key="position")
        return ((batch["position"], batch) for batch in itertools.islice(loader, most))
    take = _PEERS[reader](directory)
    order = np.random.default_rng(0).permutation(ROWS[directory.name])[: most * _BATCH].copy()
    parts = (np.sort(order[at : at + _BATCH]) for at in range(0, len(order), _BATCH))
    return ((rows, take(rows)) for rows in parts)


def _measure(reader: str, directory: Path, most: int) -> None:
    batches = _batches(reader, directory, most)
    blocks, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    rows, found = next(batches)
    count = len(rows) + sum(len(each) for each, _ in batches)
    seconds = time.perf_counter() - start
    mib = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks) / 2048
    if reader.startswith("Lance"):
        found = cold_readers.from_arrow(directory.name, found)
    if not np.array_equal(found["obs",], mapped(directory)["obs",][rows]):
        raise SystemExit(f"{reader} gave a wrong result")
    print(f"{directory.name:<12} {reader:<19} {count:>8} rows {seconds:>7.2f} s {mib:>7.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/bazel run //benchmarks:epoch --", description=__doc__
    )
    parser.add_argument("--batches", type=int, default=300, help="end an epoch after so many")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command that limits memory")
    options = parser.parse_args()
    if options.measure:
        _measure(options.measure[0], Path(options.measure[1]), options.batches)
        return
    if not options.command:
        parser.error("give a command, such as: systemd-run --user --scope -p MemoryMax=512M")
    lance = is_installed("lance")
    readers = ["tdict", *(name for name in _PEERS if lance or not name.startswith("Lance"))]
    again = [sys.executable, "-BsPm", "benchmarks.epoch", f"--batches={options.batches}"]
    for name in ["cold_pixels", "cold_vector"]:
        with tempfile.TemporaryDirectory(prefix="tdict-epoch-") as root:
            # It imports torch, for which the measured processes have no room.
            datasets = importlib.import_module("benchmarks.datasets").Datasets(Path(root))
            directory = datasets.directory(name)
            if lance:
                cold_readers.lance_copy(directory)
            for reader in readers:
                cold_readers.evict(Path(root))
                subprocess.run(
                    [*options.command, *again, "--measure", reader, directory], check=True
                )


if __name__ == "__main__":
    main()
