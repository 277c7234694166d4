"""What is particular to torch and tensordict. Neither is imported until it is needed."""

import functools
import importlib
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import Any

from tdict import _core
from tdict._leaves import NonTensor, Opaque

# torch takes two jagged tensors for alike only if they have the very same offsets tensor.
_offsets: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()


@functools.cache
def module() -> Any:
    """torch, which the extension has been told of."""
    torch = importlib.import_module("torch")
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    _core.use_torch(torch.Tensor, exchange, torch.from_dlpack)
    return torch


@functools.cache
def _tensordict() -> Any:
    tensordict = importlib.import_module("tensordict")
    module()
    _core.use_tensordict(tensordict.TensorDict)
    return tensordict


def is_tensordict(given: object) -> bool:
    return "tensordict" in sys.modules and bool(_tensordict().is_tensor_collection(given))


def simplify(given: Any, keep: bool) -> Any:
    """What _convert.simplify() gives for an object of torch or tensordict, and otherwise None."""
    if isinstance(given, module().Tensor):
        return _from_nested(given, keep) if given.is_nested else _from_tensor(given)
    if "tensordict" not in sys.modules:
        return None
    tensordict = _tensordict()
    if type(given) is not tensordict.TensorDict:
        if isinstance(given, tensordict.NonTensorData):
            return _from_value(given.data)
        if isinstance(given, tensordict.NonTensorStack):
            return _core.values(given.tolist(), given.ndim)
        if isinstance(given, tensordict.LazyStackedTensorDict):
            members = [_core.to_dict(member, (), keep) for member in given.tensordicts]
            return _named(_core.stack(members, given.stack_dim), given)
        if not is_tensordict(given):
            return None
        if tensordict.is_tensorclass(given):
            given = given.to_tensordict(retain_none=True)
    return dict(given.items()), given.batch_size, given.names if given._has_names() else None


def _named(core: _core.Dict, given: Any) -> _core.Dict:
    if any(given.names):
        core.set_names(given.names)
    return core


def _from_value(value: Any) -> _core.Leaf:
    if isinstance(value, Opaque):
        return _core.opaque(value.description, value.data)
    return _core.values(value.value if isinstance(value, NonTensor) else value, 0)


def _from_tensor(tensor: Any) -> Any:
    torch = module()
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        raise TypeError("a dict cannot hold a sparse, quantized or meta tensor")
    return torch.utils.dlpack.to_dlpack(tensor.detach().cpu().resolve_conj().resolve_neg())


def _from_nested(tensor: Any, keep: bool) -> _core.Leaf:
    if tensor.layout != module().jagged:
        return _core.nested(tensor.unbind(), None)
    axis = next(dim for dim, size in enumerate(tensor.shape) if not isinstance(size, int)) - 1
    return _core.jagged(tensor.values(), tensor.offsets(), tensor.lengths(), axis, keep)


def nested(leaf: _core.Leaf) -> Any:
    torch = module()
    axis = leaf.ragged_axis()
    if axis is None:
        rows = [leaf.component(position, True) for position in range(leaf.shape()[0])]
        return torch.nested.nested_tensor(rows)
    values, starts = leaf.packed(True)
    offsets = torch.tensor(starts)
    known = _offsets.get(starts.tobytes())
    if known is not None and torch.equal(known, offsets):
        offsets = known
    _offsets[starts.tobytes()] = offsets
    return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=axis + 1)


@functools.cache
def _maker() -> Callable[[dict[str, Any], tuple[int, ...], Any], Any]:
    """Makes a TensorDict of entries that are known to fit."""
    cls, size = _tensordict().TensorDict, module().Size
    # The private constructor takes half the time of the public one.
    unchecked: Any = getattr(cls, "_new_unsafe", None)
    if unchecked is None or "nested" not in inspect.signature(unchecked).parameters:
        return lambda entries, batch_size, names: cls(entries, batch_size, names=names)
    return lambda entries, batch_size, names: unchecked(
        entries, size(batch_size), names=names, nested=False
    )


def to_tensordict(core: _core.Dict) -> Any:
    return core.export(True, _to_entry, _maker())


def _to_entry(entry: _core.Dict | _core.Leaf, batch_size: tuple[int, ...]) -> Any:
    tensordict = _tensordict()
    if isinstance(entry, _core.Dict):
        dim = entry.stack_dim() or 0
        positions = [(*[slice(None)] * dim, i) for i in range(entry.batch_size()[dim])]
        members = [to_tensordict(entry.index(position)) for position in positions]
        return tensordict.LazyStackedTensorDict(
            *members, stack_dim=dim, stack_dim_name=entry.names()[dim]
        )
    if entry.is_nested():
        return nested(entry)
    if (opaque := entry.opaque()) is not None:
        return tensordict.NonTensorData(Opaque(*opaque), batch_size=batch_size)
    if entry.is_uniform():
        return tensordict.NonTensorData(entry.value(), batch_size=batch_size)
    return _to_stack(entry.value(), entry.shape())


def _to_stack(lists: Any, shape: tuple[int, ...]) -> Any:
    tensordict = _tensordict()
    if not shape or shape[0] == 0:
        return tensordict.NonTensorData(lists, batch_size=shape)
    return tensordict.NonTensorStack(*[_to_stack(item, shape[1:]) for item in lists])
