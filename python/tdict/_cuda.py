"""Copies dicts to a GPU, and hands their leaves to torch."""

import functools
from typing import Any

from tdict import _core, _torch


class Gpu:
    """One CUDA device, as torch and as the extension know it."""

    def __init__(self, ordinal: int) -> None:
        self.core = _core.Device(ordinal)
        self._ordinal = ordinal

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._ordinal,)

    def current_stream(self) -> int:
        return int(_torch.module().cuda.current_stream(self._ordinal).cuda_stream)

    @functools.cached_property
    def side_stream(self) -> int:
        """For copies that overlap the work on other streams. torch never destroys it."""
        return int(_torch.module().cuda.Stream(self._ordinal).cuda_stream)

    def upload(self, data: _core.Dict, stream: int) -> _core.DeviceDict:
        try:
            return self.core.upload(data, stream)
        except MemoryError:
            # torch may be keeping memory that it no longer uses.
            _torch.module().cuda.empty_cache()
            return self.core.upload(data, stream)

    def to_torch(self, data: _core.DeviceDict) -> dict[str, Any]:
        """Nested dicts of tensors, which are ready for work on the current stream."""
        root: dict[str, Any] = {}
        for key, kind, *parts in data.export(self.current_stream()):
            *path, name = (key,) if isinstance(key, str) else key
            functools.reduce(dict.__getitem__, path, root)[name] = _entry(kind, *parts)
        return root


def _entry(kind: str, *parts: Any) -> Any:
    if kind in ("dict", "value"):
        return parts[0] if parts else {}
    torch = _torch.module()
    values = torch.from_dlpack(parts[0])
    if kind == "tensor":
        return values
    offsets, shapes, ragged_axis = parts[1].tolist(), parts[2].tolist(), parts[3]
    if ragged_axis is None:
        bounds = zip(offsets, offsets[1:], shapes, strict=False)
        return [values[start:end].view(shape) for start, end, shape in bounds]
    table = torch.tensor(offsets).to(values.device, non_blocking=True)
    return torch.nested.nested_tensor_from_jagged(values, table, jagged_dim=ragged_axis + 1)


@functools.cache
def _open(ordinal: int) -> Gpu:
    return Gpu(ordinal)


def gpu_of(device: Any) -> Gpu:
    """`device` is what torch.device() takes. Raises RuntimeError if it cannot be used."""
    torch = _torch.module()
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if named.type != "cuda":
        raise ValueError(f'the device is {str(named)!r}, but must be "cuda" or "cuda:N"')
    has_current = named.index is None and torch.cuda.is_initialized()
    return _open(torch.cuda.current_device() if has_current else named.index or 0)
