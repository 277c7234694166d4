"""Times Python tensordict on the work of sharing_benchmark's `Map` cases."""

import multiprocessing

import torch

from benchmarks.timing import Peer, median_microseconds
from tensordict import TensorDict

_ROWS = 16384
_WIDTH = 1024
_WORKERS = 2


def _to_float(chunk: TensorDict) -> TensorDict:
    return TensorDict({"y": chunk["x"].float()}, chunk.batch_size)


def main() -> None:
    torch.set_num_threads(1)
    data = TensorDict({"x": torch.ones(_ROWS, _WIDTH, dtype=torch.uint8)}, [_ROWS]).share_memory_()
    out = TensorDict({"y": torch.zeros(_ROWS, _WIDTH)}, [_ROWS]).share_memory_()
    with multiprocessing.get_context("fork").Pool(_WORKERS) as pool:
        for chunk_size in (64, 2048):

            def run(_: None, size: int = chunk_size) -> None:
                data.map(_to_float, chunksize=size, out=out, pool=pool)

            out.zero_()
            peer = Peer("tensordict", run, lambda _argument, _result: bool((out["y"] == 1).all()))
            print(f"Map/chunk_size:{chunk_size}  {median_microseconds(peer):.0f} us")


if __name__ == "__main__":
    main()
