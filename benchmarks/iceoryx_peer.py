"""Builds iceoryx_peer.c against the system's iceoryx 2.0, and runs it beside its daemon."""

import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import Datasets
from benchmarks.timing import SelfTimed, say_skipped


def messages(work: str, datasets: Datasets) -> Iterator[SelfTimed]:
    headers = sorted(Path("/usr/include/iceoryx").glob("v2.*"))
    if not headers or not shutil.which("iox-roudi"):
        say_skipped("iceoryx (Debian's iceoryx and libiceoryx-binding-c-dev)")
        return
    program = datasets.root / "iceoryx_peer"
    source = Path(__file__).with_suffix(".c")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-isystem", str(headers[-1])]
    # The system's library needs the system's compiler and linker, not the pinned ones.
    subprocess.run(
        ["cc", *flags, source, "-liceoryx_binding_c", "-o", program],
        env={"PATH": os.defpath},
        check=True,
    )
    with subprocess.Popen(["iox-roudi", "--log-level=off"], stdout=subprocess.DEVNULL) as daemon:
        try:
            times = subprocess.run(
                [program, work], stdout=subprocess.PIPE, text=True, check=True, timeout=300
            ).stdout
        finally:
            daemon.terminate()
    yield SelfTimed("iceoryx", statistics.median(map(float, times.split())))
