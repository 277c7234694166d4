"""Nested dicts of arrays in shared memory, mapped files or HDF5.

    data = tdict.open("runs/replay", framework="torch")
    batch = data[-1000:][rows]
    tdict.save(batch, "batch.h5")

They pass between processes, Python or C++, without a copy, and use the files of PyTorch's
tensordict. Importing this needs only NumPy.
"""

from tdict._channel import Channel, Listener
from tdict._dict import Dict, lazy_concat, lazy_stack
from tdict._files import (
    Verification,
    chunk_cache_bytes,
    create_h5,
    open,
    open_episodes,
    save,
    seal,
    set_chunk_cache_bytes,
    verify,
)
from tdict._leaves import Nested, NonTensor, Opaque
from tdict._loader import Loader, episode_starts
from tdict._replay import ReplayBuffer, ReplayCursor, Trajectory
from tdict._stream import Publisher, Subscriber

__all__ = [
    "Channel",
    "Dict",
    "Listener",
    "Loader",
    "Nested",
    "NonTensor",
    "Opaque",
    "Publisher",
    "ReplayBuffer",
    "ReplayCursor",
    "Subscriber",
    "Trajectory",
    "Verification",
    "chunk_cache_bytes",
    "create_h5",
    "episode_starts",
    "lazy_concat",
    "lazy_stack",
    "open",
    "open_episodes",
    "save",
    "seal",
    "set_chunk_cache_bytes",
    "verify",
]

# Pickles and messages then use the public names, which stay as they are.
for _name in __all__:
    globals()[_name].__module__ = __name__
