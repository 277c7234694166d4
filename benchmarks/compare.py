"""Runs each workload with tdict and with its peers, and prints the ratios of the medians."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import (
    chart,
    cuda_workloads,
    episode_workloads,
    iceoryx_peer,
    peers,
    python_workloads,
    replay_workloads,
    shape_peers,
    storage_workloads,
)
from benchmarks.datasets import Datasets
from benchmarks.timing import Peer, SelfTimed, median_microseconds


@dataclass(frozen=True)
class Workload:
    # Ours is the benchmark of the same id in PROGRAM_benchmark, or else the first of `peers`.
    program: str | None
    peers: Callable[[Datasets], Iterator[Peer | SelfTimed]]
    # How many times faster than the fastest peer tdict is meant to be.
    goal: float
    repetitions: int = 15


_CACHE = peers.CACHE_BYTES

WORKLOADS = {
    "handoff": Workload("handoff", partial(peers.handoff, 1 << 30), 18),
    "handoff_1mib": Workload("handoff", partial(peers.handoff, 1 << 20), 12),
    "stream_round_trip": Workload("messages", partial(iceoryx_peer.messages, "round_trip"), 5),
    "stream_rate": Workload("messages", partial(iceoryx_peer.messages, "rate"), 10),
    "channel_round_trip": Workload("messages", partial(iceoryx_peer.messages, "wait_set"), 1),
    "sample_vector": Workload("rows", partial(peers.sample, "vector"), 1.4),
    "sample_pixels": Workload("rows", partial(peers.sample, "pixels"), 1.5),
    "row_write": Workload("rows", peers.row_write, 40),
    "row_view": Workload("rows", peers.row_view, 100),
    "stack": Workload("rows", peers.stack, 80),
    "consolidate_large": Workload("formats", peers.consolidate, 7, 5),
    "save_large_directory": Workload("formats", partial(peers.save, "large", "directory"), 1.3, 5),
    "save_large_file": Workload("formats", partial(peers.save, "large", "file"), 1.1, 5),
    "save_many_directory": Workload("formats", partial(peers.save, "many", "directory"), 2.5, 7),
    "save_many_file": Workload("formats", partial(peers.save, "many", "file"), 8),
    "open_many_directory": Workload("formats", partial(peers.open_many, "directory"), 4),
    "open_many_file": Workload("formats", partial(peers.open_many, "file"), 12),
    "open_torch_file": Workload("formats", peers.open_torch_file, 10),
    "h5_vector": Workload("h5", partial(peers.sample_h5, "vector", False), 50),
    "h5_pixels": Workload("h5", partial(peers.sample_h5, "pixels", False), 8),
    "h5_vector_gzip": Workload("h5", partial(peers.sample_h5, "vector", True), 3.5),
    "h5_pixels_gzip": Workload("h5", partial(peers.sample_h5, "pixels", True), 4),
    "cold_vector": Workload(None, partial(storage_workloads.cold, "cold_vector"), 1.1),
    "cold_pixels": Workload(None, partial(storage_workloads.cold, "cold_pixels"), 2.5),
    "zstd_vector": Workload(None, partial(storage_workloads.zstd, "smooth", _CACHE), 3.5),
    "zstd_pixels": Workload(None, partial(storage_workloads.zstd, "pixels", _CACHE), 1.7),
    "zarr_vector": Workload(None, partial(storage_workloads.zarr, _CACHE), 2),
    "h5_big_chunks": Workload(None, partial(storage_workloads.big_chunks, _CACHE), 2),
    "replay_prioritized": Workload("training", replay_workloads.prioritized, 12),
    "replay_frames": Workload(None, replay_workloads.frames, 2),
    "py_sample_numpy": Workload(None, partial(python_workloads.sample, "NumPy take"), 1.4),
    "py_sample_tensordict": Workload(None, partial(python_workloads.sample, "tensordict"), 3.5),
    "py_h5_vector": Workload(None, python_workloads.sample_h5, 120),
    "py_loader": Workload(None, python_workloads.loader, 6),
    "py_replay_sample": Workload(None, python_workloads.replay_sample, 4.5),
    "py_replay_append": Workload(None, python_workloads.replay_append, 30),
    "py_handoff": Workload(None, python_workloads.handoff, 6),
    "cuda_small": Workload(None, partial(cuda_workloads.to_device, 16 << 10), 3),
    "cuda_large": Workload(None, partial(cuda_workloads.to_device, 4 << 20), 3),
    "cuda_rate": Workload(None, partial(cuda_workloads.against_one_copy, 4 << 20), 0.9),
    # In these, the aim is only that no peer wins.
    "zstd_uncached": Workload(None, partial(storage_workloads.zstd, "smooth", 0), 1),
    "big_chunks_uncached": Workload(None, partial(storage_workloads.big_chunks, 0), 1),
    "h5_auto_chunks": Workload(None, partial(storage_workloads.auto_chunks, _CACHE), 1),
    "py_action_chunks": Workload(None, partial(episode_workloads.action_chunks, False), 1),
    "py_image_chunks": Workload(None, partial(episode_workloads.action_chunks, True), 1),
    "loader": Workload("training", peers.loader, 1),
    "sample_1": Workload("shapes", partial(peers.sample, "vector", batch=1), 1),
    "sample_65536": Workload("shapes", partial(peers.sample, "vector", batch=65536), 1),
    "sample_one_thread": Workload("shapes", partial(peers.sample, "pixels"), 1),
    "sample_cold": Workload("shapes", shape_peers.sample_cold, 1, 7),
    "gather_width_3": Workload("shapes", partial(shape_peers.gather_width, 3), 1),
    "gather_width_37": Workload("shapes", partial(shape_peers.gather_width, 37), 1),
    "gather_width_1001": Workload("shapes", partial(shape_peers.gather_width, 1001), 1),
    "gather_jagged": Workload("shapes", shape_peers.gather_jagged, 1),
    "copy_transposed": Workload("shapes", shape_peers.copy_transposed, 1),
}

_ROW = "{:<21} {:>10} {:>10} {:>8} {:>6}  {:<22} {}"


def time_ours(program: str, name: str, repetitions: int, root: Path) -> float:
    finished = subprocess.run(
        [
            Path(__file__).with_name(f"{program}_benchmark"),
            f"--benchmark_filter=^{name}/",
            f"--benchmark_repetitions={repetitions}",
            "--benchmark_min_time=0.04s",
            "--benchmark_format=json",
        ],
        env=os.environ | {"TDICT_BENCHMARK_DATA": str(root), "TMPDIR": str(root)},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode != 0:
        raise SystemExit(f"{name} failed:\n{finished.stdout}{finished.stderr}")
    runs = json.loads(finished.stdout)["benchmarks"]
    return statistics.median(float(r["real_time"]) for r in runs if r["run_type"] == "iteration")


def compare(name: str, datasets: Datasets) -> dict[str, Any] | None:
    """None if none of the workload's peers is installed."""
    workload = WORKLOADS[name]
    # The peers go first, and so make the files that both sides read.
    times = {peer.name: median_microseconds(peer) for peer in workload.peers(datasets)}
    if workload.program is None:
        ours = times.pop("tdict", 0)
    else:
        ours = time_ours(workload.program, name, workload.repetitions, datasets.root)
    if not times:
        return None
    fastest = min(times, key=times.__getitem__)
    result = {
        "ours_us": ours,
        "peer": fastest,
        "peer_us": times[fastest],
        "ratio": times[fastest] / ours,
        "peers_us": times,
    }
    if workload.program and name.startswith("save_"):
        result["defaults_us"] = time_ours(workload.program, f"{name}_defaults", 3, datasets.root)
    return result


def duration(microseconds: float) -> str:
    value, unit = (microseconds / 1e3, "ms") if microseconds >= 1e3 else (microseconds, "us")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def table_row(name: str, result: dict[str, Any]) -> str:
    goal = WORKLOADS[name].goal
    notes = ["below the goal"] if result["ratio"] < goal else []
    if "defaults_us" in result:
        notes.append(f"{duration(result['defaults_us'])} with sync and checksums")
    times = duration(result["ours_us"]), duration(result["peer_us"])
    return _ROW.format(
        name, *times, f"{result['ratio']:.2f}x", f"{goal}x", result["peer"], "; ".join(notes)
    ).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/bazel run //benchmarks:compare --",
        description=__doc__,
        epilog=f"It needs 16 GiB in $TMPDIR. The workloads are: {', '.join(WORKLOADS)}.",
    )
    parser.add_argument("--only", metavar="ID,...", help="run just these workloads")
    parser.add_argument("--json", metavar="FILE", help="also write the results to this file")
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios in this SVG file")
    parser.add_argument("--rounds", type=int, default=1, help="report the median of so many runs")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    names = arguments.only.split(",") if arguments.only is not None else list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    here = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    output, picture = (here / (name or os.devnull) for name in (arguments.json, arguments.chart))
    for file in (output, picture):
        if not file.parent.is_dir():
            parser.error(f"{file.parent} is not a directory")

    print(_ROW.format("workload", "tdict", "peer", "ratio", "goal", "fastest peer", "").rstrip())
    results = {}
    with tempfile.TemporaryDirectory(prefix="tdict-compare-") as root:
        for name in names:
            tried = (compare(name, Datasets(Path(root))) for _ in range(arguments.rounds))
            if not (rounds := [result for result in tried if result]):
                continue
            rounds.sort(key=lambda result: result["ratio"])
            results[name] = rounds[(len(rounds) - 1) // 2]
            results[name]["ratios"] = [result["ratio"] for result in rounds]
            print(table_row(name, results[name]), flush=True)
    if {"handoff", "handoff_1mib"} <= results.keys():
        growth = results["handoff"]["ours_us"] / results["handoff_1mib"]["ours_us"]
        print(f"Handing off 1 GiB takes {growth:.2f} times as long as 1 MiB.")
    output.write_text(json.dumps(results, indent=2) + "\n")
    bars = [chart.Bar(name, results[name]["ratio"], WORKLOADS[name].goal) for name in results]
    picture.write_text(chart.draw(bars))


if __name__ == "__main__":
    main()
