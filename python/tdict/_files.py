"""Opens, saves and checks files of every format."""

import functools
import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tdict import _core
from tdict._dict import Dict, from_entry, with_recipe, wrap
from tdict._stamps import Stamps
from tdict._types import Framework, Key, Mode, Path, access_of, is_torch

Format = Literal[
    "memmap", "consolidated", "tdz", "hdf5", "safetensors", "npy", "npz", "torch", "zarr"
]
Compress = bool | Literal["zstd"]


def _compression(compress: Compress) -> _core.Compression:
    if compress == "zstd":
        return _core.Compression.ZSTD
    if compress not in (False, True):
        raise ValueError(f'compress is {compress!r}, but must be False, True or "zstd"')
    return _core.Compression.DEFLATE if compress else _core.Compression.NONE


def _reopen(again: Callable[[], Dict], stamps: Stamps) -> Dict:
    data = again()
    stamps.check()
    return data


def open(
    path: Path | Sequence[Path],
    mode: Mode = "r",
    *,
    framework: Framework = "numpy",
    subtree: Key = (),
) -> Dict | Any:
    """Opens a file or directory in any format, and reads no array yet.

    A list of paths opens as one dict of all their rows, with only a few files open at a time.
    It is locked: its keys, attributes, names and episode starts cannot be changed.
    A .npy file gives an array, and a torch.save file or Zarr store of just one leaf gives that.

    Args:
        mode: "r" to read, "r+" for writes that reach the file, "c" for writes that stay here.
        framework: whether leaves come as NumPy arrays or as torch tensors.
        subtree: the key of a child to open instead of the root.
    """
    torch = is_torch(framework)
    if isinstance(path, str | bytes | os.PathLike):
        return from_entry(_core.open(path, access_of(mode), subtree, torch), torch)
    paths = [os.fsdecode(os.path.abspath(each)) for each in path]
    stamps = Stamps([glob.escape(each) for each in paths], writable=mode == "r+")
    data = wrap(_core.open_concat(paths, access_of(mode), subtree), torch)
    again = functools.partial(open, paths, mode, framework=framework, subtree=subtree)
    return with_recipe(data, _reopen, again, stamps)


def open_episodes(
    path: Path,
    pattern: str,
    *,
    only: Key = (),
    keys: Sequence[Key] = (),
    exclude: Sequence[Key] = (),
    steps: Key = (),
    framework: Framework = "numpy",
) -> Dict:
    """Opens the groups of a file, or the files of a folder, as one lazy dataset.

    The result has the child "steps", with the steps of all the episodes in natural order, and the
    child "episodes", with a row for each. Whatever else the file holds is under "other".
    It is locked: its keys, attributes, names and episode starts cannot be changed.

    Args:
        pattern: which groups or files are episodes, such as "data/*" or "episode_*.hdf5".
        only: the key of a list of the episodes to take, such as ("mask", "train").
        keys, exclude: lists of the keys to take from each episode, and to leave out.
        steps: a leaf with one row for each step, if the shapes leave that in doubt.
    """
    if isinstance(keys, str) or isinstance(exclude, str):
        raise TypeError("`keys` and `exclude` are lists of keys")
    path, keys, exclude = os.fsdecode(os.path.abspath(path)), list(keys), list(exclude)
    files = glob.escape(path) + (f"/{pattern}" if os.path.isdir(path) else "")
    stamps = Stamps([files], writable=False)
    data = wrap(_core.open_episodes(path, pattern, only, keys, exclude, steps), is_torch(framework))
    options: dict[str, Any] = {"only": only, "keys": keys, "exclude": exclude, "steps": steps}
    again = functools.partial(open_episodes, path, pattern, framework=framework, **options)
    return with_recipe(data, _reopen, again, stamps)


def save(
    data: Any,
    path: Path,
    *,
    format: Format | None = None,
    overwrite: bool = False,
    compress: Compress = False,
    sync: bool = True,
    checksums: bool = True,
) -> None:
    """Saves a Dict, a TensorDict or nested dicts of arrays, atomically.

    Whenever the save fails or is killed, `path` holds the old data or the new, and a reader never
    sees a mixture. An array can be saved as .npy or .pt.

    Args:
        format: by default the extension picks it: .mmap, .tdz, .h5, .safetensors, .npy, .npz,
            .pt, .zarr, or none for the directory that tensordict's memmap() writes.
        overwrite: whether to replace what is at `path`, and not raise FileExistsError.
        compress: True deflates a .tdz, .h5 or .npz file. "zstd" is for .h5 alone, and is quicker
            to read. h5py reads it after `import hdf5plugin`. Zarr always has zstd.
        sync: whether to wait for the disk, so that the promise holds through a power failure.
        checksums: whether to record what verify() needs.
    """
    _core.save(data, path, format, overwrite, _compression(compress), sync, checksums)


def create_h5(
    path: Path,
    *,
    overwrite: bool = False,
    compress: Compress = False,
    framework: Framework = "numpy",
) -> Dict:
    """Creates an HDF5 file with no rows, to fill with Dict.append()."""
    torch = is_torch(framework)
    return wrap(_core.create_h5(path, (0,), overwrite, _compression(compress)), torch)


def chunk_cache_bytes() -> int:
    """The most memory that this process keeps of decoded chunks. By default 64 MiB."""
    return _core.chunk_cache_bytes()


def set_chunk_cache_bytes(size: int) -> None:
    """Sets chunk_cache_bytes(), and frees what no longer fits. With 0, no chunk is kept."""
    _core.set_chunk_cache_bytes(size)


@dataclass(frozen=True)
class Verification:
    """What verify() found. It is true if nothing differs. The key () stands for the metadata."""

    #: The leaves that differ from their checksums.
    differing: list[Key]
    #: The leaves that have no checksum, or one from before a write in place.
    unchecked: list[Key]

    def __bool__(self) -> bool:
        return not self.differing


def verify(path: Path) -> Verification:
    """Reads all the data at `path`, and compares it with the stored checksums."""
    return Verification(*_core.verify(path))


def seal(path: Path) -> None:
    """Records the checksums anew. Call it after writes in place, once all writers have finished."""
    _core.seal(path)
