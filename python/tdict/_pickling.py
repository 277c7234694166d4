"""Passes descriptors and shared memory to the processes that `multiprocessing` starts."""

import os
import weakref
from multiprocessing import context, reduction
from typing import Any

from tdict import _core


def pass_descriptor(descriptor: int) -> Any:
    """An object to pickle, whose detach() gives the other process its own descriptor."""
    starting = context.get_spawning_popen()
    if starting is not None:
        # The new process inherits this very number, later, and may be given it only once.
        descriptor = os.dup(descriptor)
        weakref.finalize(starting, os.close, descriptor)
    return reduction.DupFd(descriptor)


def to_message(core: _core.Dict) -> tuple[bytes, list[Any]]:
    return _core.to_message(core, pass_descriptor)


def from_message(message: bytes, descriptors: list[Any]) -> _core.Dict:
    core: _core.Dict = _core.from_message(message, [each.detach() for each in descriptors])
    return core
