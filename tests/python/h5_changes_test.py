"""A change to an HDF5 file harms nothing that it does not name, or is refused and writes nothing.

Each call runs on a fresh copy, and h5py is the judge. To try every HDF5 file in some directories
as well, which Bazel's sandbox may hide:

    tools/bazel build //tests/python:h5_changer
    TDICT_H5_FILES=DIR:DIR PYTHONPATH=. "$(tools/environment python)/bin/python" -B \
        tests/python/h5_changes_test.py

TDICT_TEST_SEED picks other keys.
"""

import collections
import dataclasses
import faulthandler
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import h5py
import numpy as np
from h5py import h5s, h5t

from tests.python.h5_model import (
    ROOT,
    UNREADABLE,
    Comparison,
    Link,
    Node,
    TooLargeError,
    reachable,
    read_model,
    resolve,
    soft_links,
)

SEED = os.environ.get("TDICT_TEST_SEED", "0")
CHANGER = Path("tests/python/h5_changer")
if not CHANGER.exists():
    CHANGER = Path(__file__).resolve().parents[2] / "bazel-bin" / CHANGER
REFUSED = 3
APPENDED_ROWS = 2
MAX_KEYS = 20_000
# These only end a hang, which a damaged file can cause in HDF5 itself.
PATIENCE_SECONDS = 20

ROWS = 6


def numbers(dtype="<f4", width=3):
    return np.arange(1, ROWS * width + 1).reshape(ROWS, width).astype(dtype)


def add_strings(group, name, rows, padding):
    """Stores these very bytes as fixed-length strings."""
    array = np.array(rows)
    string = h5t.C_S1.copy()
    string.set_size(array.itemsize)
    string.set_strpad(padding)
    dataset = h5py.h5d.create(group.id, name.encode(), string, h5s.create_simple(array.shape))
    dataset.write(h5s.ALL, h5s.ALL, array, mtype=string)


def plain_numbers(group):
    group["actions"] = numbers()
    group["obs/state"] = numbers("<i8")


def jpeg_frames(group):
    frames = [b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01" + b"\x00\x80" * i for i in range(ROWS)]
    group["frames"] = np.array([frame + b"\xff\xd9" for frame in frames])
    group.create_dataset("growing", data=group["frames"][()], maxshape=(None,), chunks=(4,))


def padded_strings(group):
    add_strings(group, "spaces", [(b"r%d" % 10**i).ljust(8) for i in range(ROWS)], h5t.STR_SPACEPAD)
    add_strings(group, "ended", [b"r%d\0" % 10**i for i in range(ROWS)], h5t.STR_NULLTERM)


def variable_strings(group):
    group["notes"] = np.array(["é" * i for i in range(ROWS)], h5py.string_dtype())
    group["ascii"] = np.array([b"a" * i for i in range(ROWS)], h5py.string_dtype("ascii"))
    group["title"] = "lift the cube"


def byte_orders(group):
    group["floats"] = numbers(">f8")
    group["integers"] = numbers(">i2")


def enums(group):
    gears = h5py.enum_dtype({"PARK": 0, "DRIVE": 1, "REVERSE": 5}, basetype="i2")
    group.create_dataset("gear", data=[0, 1, 5, 1, 0, 5], dtype=gears)
    group["done"] = np.arange(ROWS) % 2 == 1


def filters(group):
    group.create_dataset("lzf", data=numbers(), chunks=(4, 2), compression="lzf", shuffle=True)
    options = {"compression": "gzip", "compression_opts": 7, "fletcher32": True}
    group.create_dataset("gzip", data=numbers(), chunks=(5, 3), maxshape=(None, 3), **options)


def fill_values(group):
    group.create_dataset("unwritten", (ROWS, 2), "f4", fillvalue=np.nan)
    group.create_dataset("partial", (ROWS, 2), "i4", fillvalue=-1, chunks=(2, 2))[-1] = 9


def variable_numbers(group):
    for name, dtype in ("bytes", "u1"), ("floats", "<f8"):
        dataset = group.create_dataset(name, (ROWS,), h5py.vlen_dtype(dtype))
        for i in range(ROWS):
            dataset[i] = np.arange(i, i + 1 + i % 5, dtype=dtype)


def compounds(group):
    fields = np.dtype([("id", "u1"), ("pose", ">f4", (3,)), ("name", "S4")], align=True)
    rows = [(i, numbers()[i], b"n%d" % i) for i in range(ROWS)]
    group["table"] = np.array(rows, fields)
    group["waves"] = numbers("c8") * 1j


def soft_linked(group):
    group["target"] = numbers()
    group["relative"] = h5py.SoftLink("target")
    group.file["other/absolute"] = h5py.SoftLink(group["target"].name)


def hard_linked(group):
    group["fixed"] = numbers()
    group["twin"] = group.create_dataset("growing", data=numbers("i4"), maxshape=(None, 3))
    group.file["other/alias"] = group["fixed"]


def dimension_scales(group):
    group["time"] = np.arange(ROWS) / 30
    group["time"].make_scale("seconds")
    group["signal"] = numbers()
    group["signal"].dims[0].attach_scale(group["time"])


def references(group):
    group["target"] = numbers()
    group.file.attrs["best"] = group["target"].ref
    targets = [group["target"].ref, group.ref] * (ROWS // 2)
    group.file["other/pointers"] = np.array(targets, h5py.ref_dtype)


def attributes(group):
    for item in group.create_dataset("x", data=numbers()), group.create_group("child"):
        item.attrs["text"] = "é"
        item.attrs["fixed"] = np.bytes_(b"a\0b")
        item.attrs["matrix"] = numbers(">f2")
        item.attrs["flag"] = True
        item.attrs["record"] = np.array((1.5, 2), [("x", "f4"), ("n", "i2")])
        item.attrs["nothing"] = h5py.Empty("f4")
    group["child/y"] = numbers()


# Each has a file to itself, so that a refusal for one does not hide another.
CONTENTS = [
    plain_numbers,
    jpeg_frames,
    padded_strings,
    variable_strings,
    byte_orders,
    enums,
    filters,
    fill_values,
    variable_numbers,
    compounds,
    soft_linked,
    hard_linked,
    dimension_scales,
    references,
    attributes,
]
LAYOUTS = {
    "earliest": {"libver": "earliest"},
    "latest": {"libver": "latest", "track_order": True, "userblock_size": 512},
}


def make_file(path, content, layout):
    with h5py.File(path, "w", **layout) as file:
        file.attrs["env_args"] = '{"name": "lift"}'
        for name in "other", "demo":
            group = file.create_group(name, track_order=layout.get("track_order"))
            group.attrs["num_samples"] = np.int32(ROWS)
            group["step"] = np.arange(ROWS)
        content(file["demo"])
        for dataset in file["demo"].values():
            dataset.attrs["unit"] = "m"
    if "userblock_size" in layout:
        with path.open("r+b") as file:
            file.write(b"A header that another program reads.")


def list_keys(model, prefix=b"", ancestors=(ROOT,), found=None):
    """Maps the path of each link to the node that it leads to, or None."""
    found = {} if found is None else found
    for name, link in model[ancestors[-1]].links.items():
        is_entry = link.target is not None and link.target not in ancestors
        found[prefix + name] = model[link.target] if is_entry else None
        if len(found) > MAX_KEYS:
            raise TooLargeError
        if is_entry:
            list_keys(model, prefix + name + b"/", (*ancestors, link.target), found)
    return found


def join(*names):
    return b"/".join(name for name in names if name)


def split(key):
    return key.rpartition(b"/")[::2]


def length(node):
    """The rows of a dataset. Anything else has none."""
    return node.values.shape[0] if node and node.values and node.values.shape else 0


def choose_calls(model, generator, count):
    """The arguments of calls of each kind, on up to `count` keys for each."""

    def some(choices):
        return generator.sample(choices, min(count, len(choices)))

    nodes = list_keys(model)
    # The made files have "step" only so that every group has rows.
    keys = [key for key in nodes if split(key)[1] != b"step"]
    groups = [key for key in keys if nodes[key] and nodes[key].kind == "group"]
    calls = [("append", group) for group in [b"", *some(groups)]]
    calls += [("write", key) for key in some([key for key in keys if length(nodes[key]) > 1])]
    calls += [("rename", key, key + b" renamed") for key in some(keys)]
    calls += [("rename", key, join(split(key)[0], b"new group", b"moved")) for key in some(keys)]
    for key in some(keys):
        others = [
            g
            for g in [b"", *groups]
            if g != split(key)[0] and not (g + b"/").startswith(key + b"/")
        ]
        if others:
            calls.append(("rename", key, join(generator.choice(others), b"moved")))
    calls.append(("set", join(generator.choice([b"", *groups]), b"new key")))
    return calls + [(call, key) for call in ("set", "delete") for key in some(keys)]


def has_rows(node, rows):
    """Whether tdict must see rows in the dataset. Others may be opaque, or a single value."""
    kind, size, *_ = node.values.type
    if kind in (h5t.STRING, h5t.VLEN):
        return node.values.shape == (rows,)
    return kind in (h5t.INTEGER, h5t.FLOAT, h5t.ENUM) and size <= 8


def expect_append(model, key, rows):
    """What an append changes, and the links under which it must show, as Comparison takes them."""
    start = resolve(model, key)
    order = [*range(rows), *range(min(rows, APPENDED_ROWS))]
    changed = {
        address: model[address].with_rows(order)
        for address in reachable(model, start)
        if rows > 0 and length(model[address]) == rows
    }
    names = key.split(b"/")
    ancestors = [resolve(model, join(*names[:i])) for i in range(len(names))]
    named = {
        (group, name)
        for group in reachable(model, start, ["hard"], barred=ancestors)
        for name, link in model[group].links.items()
        if link.target in changed and has_rows(model[link.target], rows)
    }
    return changed, named


def expect_write(model, key, rows):
    """What a write changes, and the link under which it must show, as Comparison takes them."""
    parent, name = split(key)
    address = resolve(model, key)
    node = model[address]
    changed = {address: node.with_rows([-1, *range(1, length(node))])}
    return changed, {(resolve(model, parent), name)} if has_rows(node, rows) else set()


def expect_structure(before, call, key, destination=None):
    """The model after a rename, a set or a deletion."""
    model = {
        address: dataclasses.replace(
            node, links={name: dataclasses.replace(link) for name, link in node.links.items()}
        )
        for address, node in before.items()
    }
    parent, name = split(key)
    links = model[resolve(model, parent)].links
    if call == "rename":
        parent, new_name = split(destination)
        if resolve(model, parent) is None:
            model["new"] = Node("group")
            links[split(parent)[1]] = Link("hard", target="new")
        new_links = model[resolve(model, parent)].links
        moved = new_links[new_name] = links.pop(name)
        # A relative soft link must be rewritten or replaced to lead where it did.
        if moved.kind == "soft" and moved.target is not None:
            moved.kind = None
    elif call == "set":
        model["new"] = Node("sevens")
        links[name] = Link("hard", target="new")
    else:
        del links[name]
    # A soft link is a path. As in h5py, it need not survive a call that names a part of the path.
    broken = [
        link for at, link in soft_links(model) if resolve(model, link.text, at) != link.target
    ]
    for link in broken:
        link.kind = link.target = None
    return model


def user_block(content):
    return content[: content.index(b"\x89HDF\r\n\x1a\n")]


def exit_unless_testable(path):
    try:
        list_keys(read_model(path))
    except (*UNREADABLE, TooLargeError):
        sys.exit(1)


def is_testable(path):
    """Whether h5py reads all of the file, which is of a modest size, and does not hang or crash."""
    process = multiprocessing.get_context("spawn").Process(target=exit_unless_testable, args=[path])
    process.start()
    process.join(PATIENCE_SECONDS)
    process.kill()
    process.join()
    return process.exitcode == 0


class ChangesTest(unittest.TestCase):
    def setUp(self):
        self.temp = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.made = collections.Counter()
        self.refused = collections.Counter()

    def tearDown(self):
        faulthandler.cancel_dump_traceback_later()
        counts = [f"{call} {self.refused[call]} of {count}" for call, count in self.made.items()]
        total = f"{self.made.total()} calls were made and {self.refused.total()} refused"
        print(f"\n{total}: {', '.join(counts)}", file=sys.stderr)

    def problems(self, content, before, call, key, *rest):
        """Makes the call on a new file with this content, and says what it did wrong."""
        with tempfile.TemporaryDirectory(dir=self.temp) as directory:
            path = Path(directory) / "copy.h5"
            path.write_bytes(content)
            self.made[call] += 1
            command = [CHANGER, path, call, key, *rest]
            result = subprocess.run(
                command, capture_output=True, timeout=PATIENCE_SECONDS, check=False
            )
            if result.returncode not in (0, REFUSED):
                return [f"it ended with status {result.returncode}: {result.stderr}"]
            if os.listdir(directory) != [path.name]:
                return [f"it left {os.listdir(directory)}"]
            if result.returncode == REFUSED:
                self.refused[call] += 1
                unchanged = path.read_bytes() == content
                return (
                    [] if unchanged else [f"it was refused, but changed the file: {result.stderr}"]
                )
            if user_block(path.read_bytes()) != user_block(content):
                return ["it changed the user block"]
            after = read_model(path)
        if call in ("append", "write"):
            expect = expect_append if call == "append" else expect_write
            comparison = Comparison(before, after, *expect(before, key, int(result.stdout)))
        else:
            comparison = Comparison(expect_structure(before, call, key, *rest), after, {}, set())
        return list(comparison.differences())

    def check_file(self, path, count):
        content, before = path.read_bytes(), read_model(path)
        report = []
        for call in choose_calls(before, random.Random(f"{SEED} {path.name}"), count):
            faulthandler.dump_traceback_later(3 * PATIENCE_SECONDS, exit=True)
            try:
                problems = self.problems(content, before, *call)
            except (*UNREADABLE, TooLargeError, subprocess.TimeoutExpired) as error:
                problems = [repr(error)]
            report += [f"{call}: {problem}" for problem in problems[:3]]
        with self.subTest(file=path.name, seed=SEED):
            if report:
                self.fail("\n" + "\n".join(report))

    def test_a_change_harms_nothing_else_in_the_files_of_h5py(self):
        for content in CONTENTS:
            for name, layout in LAYOUTS.items():
                path = self.temp / f"{content.__name__}_{name}.h5"
                make_file(path, content, layout)
                self.check_file(path, count=2)

    def test_no_change_to_plain_numbers_is_refused(self):
        for name, layout in LAYOUTS.items():
            path = self.temp / f"{name}.h5"
            make_file(path, lambda group: group.update(actions=numbers()), layout)
            self.check_file(path, count=9)
        self.assertEqual(self.refused.total(), 0)

    @unittest.skipUnless(os.environ.get("TDICT_H5_FILES"), "TDICT_H5_FILES names no directory")
    def test_a_change_harms_nothing_else_in_the_given_files(self):
        for directory in os.environ["TDICT_H5_FILES"].split(":"):
            self.assertTrue(Path(directory).is_dir(), f"{directory} is not a directory")
            for path in sorted(Path(directory).rglob("*")):
                if not path.is_file() or not h5py.is_hdf5(path):
                    continue
                faulthandler.cancel_dump_traceback_later()
                if is_testable(path):
                    self.check_file(path, count=4)
                else:
                    print(f"skipped {path}: too large, or h5py cannot read it", file=sys.stderr)


if __name__ == "__main__":
    unittest.main()
