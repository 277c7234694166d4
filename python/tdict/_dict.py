"""The class Dict, and the lazy ways to join several."""

import functools
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from multiprocessing import reduction
from typing import Any, Self

import numpy as np

from tdict import _convert, _core, _cuda, _indexing, _pickling, _torch
from tdict._attributes import Attributes
from tdict._types import Framework, Key, is_torch


class Dict:
    """A nested dict of arrays that share their leading dimensions, the batch size.

    A key selects an entry, and any other index selects rows of all the entries:

        data["obs"], data["next", "obs"]    # A leaf, with no copy where there can be none.
        data[5], data[-100:]                # A view.
        data[[5, 2, 2]], data[mask]         # A copy.
        data["value"] = array               # Binds a key.
        data[5] = row                       # Writes in place.

    As for a TensorDict, `len` and iteration go by rows, and `in` by keys.
    """

    __slots__ = ("__weakref__", "_core", "_recipe", "_torch")
    _core: _core.Dict
    _torch: bool
    # A function and its arguments, with which another process makes this dict for itself. It is
    # set only where sending the dict would copy its files.
    _recipe: tuple[Callable[..., Any], tuple[Any, ...]]

    def __init__(
        self,
        data: Any = (),
        batch_size: int | Sequence[int] | None = None,
        *,
        framework: Framework = "numpy",
    ) -> None:
        """A dict of the entries of `data`: a mapping, a TensorDict or another Dict.

        NumPy arrays and tdict's own leaves are not copied. Other tensors are, since torch may free
        their memory. A mapping has no batch dimensions unless `batch_size` gives them.
        `framework` says whether leaves come back as NumPy arrays or as torch tensors.
        """
        self._torch = is_torch(framework)
        sizes = () if batch_size is None else _sizes((batch_size,))
        self._core = _core.to_dict(
            {} if isinstance(data, tuple) and not data else data, sizes, True
        )
        if isinstance(data, Dict):
            self._core = self._core.copy()
        if batch_size is not None and self._core.batch_size() != sizes:
            self._core.set_batch_size(sizes)

    @property
    def framework(self) -> Framework:
        """What leaves come back as. Dict(data, framework=...) gives the other."""
        return "torch" if self._torch else "numpy"

    @property
    def batch_size(self) -> tuple[int, ...]:
        """The leading dimensions that all entries share. It can be set."""
        return self._core.batch_size()

    @batch_size.setter
    def batch_size(self, sizes: int | Sequence[int]) -> None:
        self._core.set_batch_size(_sizes((sizes,)))

    @property
    def names(self) -> tuple[str | None, ...]:
        """A name or None for each batch dimension. It can be set."""
        return tuple(self._core.names())

    @names.setter
    def names(self, names: Sequence[str | None]) -> None:
        if self._core.is_locked():
            raise ValueError("the dict is locked; change its copy()")
        self._core.set_names(names)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The attributes of this dict. A change reaches the file only for HDF5, as a key does."""
        return self.attrs_of(())

    def attrs_of(self, key: Key) -> MutableMapping[str, Any]:
        """The attributes of the leaf or child at `key`."""
        return Attributes(self._core, key)

    @property
    def episode_starts(self) -> list[int]:
        """The rows at which episodes are recorded to start. It can be set.

        Files, slices and what a Channel sends keep them, and a Loader goes by them. With none, all
        the rows are one episode.
        """
        return self._core.episode_starts()

    @episode_starts.setter
    def episode_starts(self, starts: Iterable[int]) -> None:
        self._core.set_episode_starts([operator.index(start) for start in starts])

    def __len__(self) -> int:
        if not (batch_size := self._core.batch_size()):
            raise TypeError("the dict has no rows; use its keys(), or set its batch_size")
        return batch_size[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Dict"]:
        return (wrap(self._core.index((row,)), self._torch) for row in range(len(self)))

    def __contains__(self, key: Key) -> bool:
        return self._core.contains(key)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is np.ndarray and index.ndim == 1:
            return wrap(self._core.gather(index, 0), self._torch)
        if _indexing.is_key(index):
            entry = self._core.get(index, self._torch)
            if type(entry) is _core.Dict:
                return _part(self, entry, operator.getitem, index)
            return from_entry(entry, self._torch)
        view, rows, dim = _indexing.resolve(self._core, index)
        return wrap(view if rows is None else view.gather(rows, dim), self._torch)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Binds a key, or writes `value` to rows in place.

        Binding a key changes the file of an HDF5 dict, and no other file. A write takes a Dict,
        TensorDict or mapping with some or all of the keys. It never casts an array, and checks
        every leaf before it changes any.
        """
        if _indexing.is_key(index):
            self._core.set(index, value)
            return
        view, rows, dim = _indexing.resolve(self._core, index)
        view.write(_convert.to_rows(value, view), rows, dim)

    def __delitem__(self, key: Key) -> None:
        self._core.delete(key)

    def __repr__(self) -> str:
        return f"tdict.{self._core.text().replace('TensorDict[', 'Dict[', 1)}"

    def keys(self, *, nested: bool = False, leaves_only: bool = False) -> list[Key]:
        """The keys in order. With `nested`, those of children too, as tuples."""
        return self._core.keys(nested, leaves_only)

    def items(
        self, *, nested: bool = False, leaves_only: bool = False
    ) -> Iterator[tuple[Key, Any]]:
        """Each of keys() with its entry, which is read when it is reached."""
        return ((key, self[key]) for key in self.keys(nested=nested, leaves_only=leaves_only))

    def get(self, key: Key, default: Any = None) -> Any:
        """The entry at `key`, or `default` if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def update(self, data: Any) -> None:
        """Binds every key of `data`, and merges the children that both have."""
        self._core.update(_core.to_dict(data, self.batch_size, True))

    def rename(self, key: Key, new_key: Key) -> None:
        """Moves an entry to a key that is free."""
        self._core.rename(key, new_key)

    def to_dict(self) -> dict[str, Any]:
        """Nested Python dicts of the leaves, each as data[key] gives it."""
        result: dict[str, Any] = self._core.export(self._torch, _LEAF_MAKERS[self._torch], None)
        return result

    def to_tensordict(self) -> Any:
        """A tensordict.TensorDict of the same leaves, with no copy where that is safe."""
        return _torch.to_tensordict(self._core)

    def to(self, device: Any) -> dict[str, Any]:
        """Copies to a CUDA device, on torch's current stream.

        The result is nested Python dicts of torch tensors, which share one buffer. Non-tensor
        values stay as they are. A jagged leaf stays jagged, and another nested one is a list.
        record_stream() has no effect on them, so keep them until other streams are done with them.
        """
        gpu = _cuda.gpu_of(device)
        return gpu.to_torch(gpu.upload(self._core, gpu.current_stream()))

    def select(self, *keys: Key) -> "Dict":
        """A dict with only these keys. It shares the leaves, and reads none."""
        return _part(self, self._core.select(keys), Dict.select, *keys)

    def exclude(self, *keys: Key) -> "Dict":
        """A dict without these keys. It shares the leaves, and reads none."""
        return _part(self, self._core.exclude(keys), Dict.exclude, *keys)

    def flatten_keys(self, separator: str = ".") -> "Dict":
        """A dict with no children, in which ("next", "obs") becomes "next.obs"."""
        return wrap(self._core.flatten_keys(separator), self._torch)

    def unflatten_keys(self, separator: str = ".") -> "Dict":
        """A dict in which "next.obs" becomes ("next", "obs")."""
        return wrap(self._core.unflatten_keys(separator), self._torch)

    def reshape(self, *sizes: int | Sequence[int]) -> "Dict":
        """The rows with another batch size. A leaf that cannot be viewed is a read-only copy."""
        return wrap(self._core.reshape(_sizes(sizes)), self._torch)

    def expand(self, *sizes: int | Sequence[int]) -> "Dict":
        """A view that is broadcast to a batch size."""
        return wrap(self._core.expand(_sizes(sizes)), self._torch)

    def permute(self, *dims: int | Sequence[int]) -> "Dict":
        """A view with the batch dimensions in another order."""
        return wrap(self._core.permute(_sizes(dims)), self._torch)

    def transpose(self, dim0: int, dim1: int) -> "Dict":
        """A view with two batch dimensions swapped."""
        return wrap(self._core.transpose(dim0, dim1), self._torch)

    def squeeze(self, dim: int | None = None) -> "Dict":
        """A view without the batch dimension `dim` if its size is 1, or without all such."""
        return wrap(self._core.squeeze(dim), self._torch)

    def unsqueeze(self, dim: int) -> "Dict":
        """A view with a new batch dimension of size 1."""
        return wrap(self._core.unsqueeze(dim), self._torch)

    def copy(self) -> "Dict":
        """A dict with the same leaves, whose keys can be changed without changing these."""
        return wrap(self._core.copy(), self._torch)

    def clone(self) -> "Dict":
        """A writable copy of all the data, in memory."""
        return wrap(self._core.clone(), self._torch)

    def consolidate(self) -> "Dict":
        """A copy with all its arrays in one buffer."""
        return wrap(self._core.consolidate(), self._torch)

    def share(self) -> "Dict":
        """A copy in one region of shared memory, which other processes get without a copy."""
        return wrap(self._core.share(), self._torch)

    @property
    def is_shared(self) -> bool:
        """Whether every array is in shared memory or a mapped file."""
        return self._core.is_shared()

    def stats(self) -> "Dict":
        """The statistics of each array over the batch dimensions, for each trailing element.

        The result has the children "count", "mean", "std", "min" and "max", each with the keys of
        the arrays. NaNs are left out, and "std" is as from np.std(). The data is read once, a
        little at a time.
        """
        return wrap(self._core.stats(), self._torch)

    def append(self, rows: Any) -> None:
        """Appends rows to an HDF5 dict. They are committed by flush() or close()."""
        if isinstance(rows, Mapping) and not _torch.is_tensordict(rows) and not self.keys():
            source = as_rows(rows, keep=False)
        else:
            source = _convert.to_rows(rows, self._core)
        if len(source.batch_size()) < len(self.batch_size):
            source = source.unsqueeze(0)
        _core.append(self._core, source)

    def flush(self) -> None:
        """Waits until the writes to this dict's files are on disk."""
        _core.flush(self._core)

    def close(self) -> None:
        """Commits and closes an HDF5 file, so that h5py can open it. Flushes any other dict.

        Arrays that were taken from the dict stay valid.
        """
        if not _core.close(self._core):
            self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> "Dict":
        return self.copy()

    def __deepcopy__(self, _: object) -> "Dict":
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_message, (_core.to_bytes(self._core), [], self._torch)


_LEAF_MAKERS = {
    torch: functools.partial(lambda torch, leaf, _: _convert.from_leaf(leaf, torch), torch)
    for torch in (False, True)
}


def wrap(core: _core.Dict, torch: bool) -> Dict:
    result = object.__new__(Dict)
    result._core = core
    result._torch = torch
    return result


def with_recipe(data: Dict, make: Callable[..., Any], *arguments: Any) -> Dict:
    """Gives `data` a recipe, and locks it so that it cannot come to differ from that."""
    data._core.lock()
    data._recipe = make, arguments
    return data


def _part(whole: Dict, core: _core.Dict, method: Callable[..., Any], *keys: Key) -> Dict:
    """Wraps `core`, which has all the rows of `whole`, and is `method(whole, *keys)`."""
    part = wrap(core, whole._torch)
    if hasattr(whole, "_recipe") and whole._core.is_locked():
        return with_recipe(part, method, whole, *keys)
    return part


def from_entry(entry: Any, torch: bool) -> Any:
    """The public form of what the extension gives for an entry."""
    if type(entry) is _core.Dict:
        return wrap(entry, torch)
    return _convert.from_leaf(entry, torch) if type(entry) is _core.Leaf else entry


def as_rows(data: Any, keep: bool) -> _core.Dict:
    """`data`, which must have rows. Those of a mapping are the first dimension of its arrays."""
    core = _core.to_dict(data, (), keep)
    if not isinstance(data, Mapping) or _torch.is_tensordict(data):
        return core
    for key in core.keys(True, True):
        kind, _, shape = core.describe(key) or ("", "", ())
        if kind in ("tensor", "nested"):
            return _core.to_dict(data, shape[:1], keep)
    return core


def lazy_stack(members: Iterable[Any], dim: int = 0) -> Dict:
    """Stacks dicts along a new batch dimension, without a copy. Keys and shapes may differ."""
    given = list(members)
    return wrap(
        _core.stack([_core.to_dict(each, (), True) for each in given], dim), _torch_of(given)
    )


def lazy_concat(members: Iterable[Any]) -> Dict:
    """Joins dicts along their first dimension, without a copy. To a Loader, each is an episode."""
    torch = _torch_of(given := list(members))
    dicts = [each if isinstance(each, Dict) else wrap(as_rows(each, True), torch) for each in given]
    result = wrap(_core.concat([each._core for each in dicts]), torch)
    # It needs no lock, since it passes its changes on to these members.
    result._recipe = lazy_concat, (dicts,)
    return result


def _torch_of(members: list[Any]) -> bool:
    return any(
        each._torch if isinstance(each, Dict) else _torch.is_tensordict(each)
        for each in members[:1]
    )


def _sizes(given: tuple[Any, ...]) -> tuple[int, ...]:
    if len(given) == 1 and isinstance(given[0], Iterable):
        given = tuple(given[0])
    return tuple(map(operator.index, given))


def _from_recipe(make: Callable[..., Dict], arguments: Any, names: Any, starts: list[int]) -> Dict:
    """A concatenation keeps its own names and episode starts, so they come with the recipe."""
    data = make(*arguments)
    if data.names != names:
        data._core.set_names(names)
    if data.episode_starts != starts:
        data.episode_starts = starts
    return data


def _from_message(message: bytes, descriptors: list[Any], torch: bool) -> Dict:
    return wrap(_pickling.from_message(message, descriptors), torch)


def _receive(make: Callable[..., Dict], *arguments: Any) -> Dict:
    try:
        return make(*arguments)
    except OSError as error:
        # The worker of a Pool would take an OSError for a closed pipe, and exit without a word.
        raise pickle.UnpicklingError(f"cannot receive a dict: {error}") from error


def _by_reference(data: Dict) -> Any:
    if hasattr(data, "_recipe"):
        return _receive, (_from_recipe, *data._recipe, data.names, data.episode_starts)
    return _receive, (_from_message, *_pickling.to_message(data._core), data._torch)


reduction.register(Dict, _by_reference)
