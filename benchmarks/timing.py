"""Times one peer's way of doing a workload."""

import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# A peer runs for this long and this often, unless it has used up the longest time.
_SECONDS = 0.7
_RUNS = 5
_LONGEST_SECONDS = 3.0


@dataclass(frozen=True)
class Peer:
    name: str
    # The timed part. It is given what `prepare` returned.
    run: Callable[[Any], Any]
    # Whether the first run, with this argument and this result, was right.
    check: Callable[[Any, Any], bool]
    # Called before each run, outside the timed part.
    prepare: Callable[[], Any] = lambda: None


@dataclass(frozen=True)
class SelfTimed:
    """A peer that ran as a program of its own, and checked its own results."""

    name: str
    microseconds: float


@functools.cache
def say_skipped(peer: str) -> None:
    print(f"Skipping {peer}, which is not installed. The ratios without it do not count.")


def is_installed(module: str) -> bool:
    """Says once that a peer is skipped."""
    if importlib.util.find_spec(module) is None:
        say_skipped(module)
        return False
    return True


def median_microseconds(peer: Peer | SelfTimed) -> float:
    if isinstance(peer, SelfTimed):
        return peer.microseconds
    times: list[float] = []
    while sum(times) < _LONGEST_SECONDS and (sum(times[1:]) < _SECONDS or len(times) <= _RUNS):
        # Summing the times after every run would cost more than a quick run does.
        for _ in range(1 + len(times) // 8):
            argument = peer.prepare()
            start = time.perf_counter()
            result = peer.run(argument)
            times.append(time.perf_counter() - start)
            if len(times) == 1 and not peer.check(argument, result):
                raise RuntimeError(f"{peer.name} gave a wrong result")
            del result
    # The first run warms up, and counts only if it was too slow to repeat.
    return statistics.median(times[1:] or times) * 1e6
