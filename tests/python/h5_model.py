"""An HDF5 file as h5py sees it, and the differences between two such views.

A model maps the address of each object to its description. Addresses are never compared between
files: the comparison starts at both roots, and pairs the objects that links and references reach.
"""

import dataclasses
import math
from dataclasses import dataclass, field

import h5py
import numpy as np
from h5py import h5a, h5d, h5l, h5o, h5r, h5s, h5t

ROOT = "root"
MAX_BYTES = 32 << 20
UNREADABLE = (OSError, TypeError, ValueError, KeyError, RuntimeError)


class TooLargeError(Exception):
    """The file declares more than a test should read."""


@dataclass(frozen=True)
class Reference:
    # The address of the object, or None if the reference is null or dangles.
    target: object


@dataclass
class Link:
    # "hard", "soft" or "external". None in an expected model accepts any.
    kind: str | None
    # What a soft or external link says.
    text: object = None
    # The address that it leads to, or None if it dangles or leaves the file.
    target: object = None


@dataclass
class Values:
    type: tuple
    shape: tuple | None
    # An array for each field, or None if h5py cannot read the values.
    columns: list | None

    def take(self, rows):
        """The values with these rows, in this order."""
        columns = self.columns and [column[rows] for column in self.columns]
        return Values(self.type, (len(rows), *self.shape[1:]), columns)


@dataclass
class Node:
    # "group", "dataset" or "type". An expected model also has "sevens", for a new leaf.
    kind: str
    attributes: dict = field(default_factory=dict)
    links: dict = field(default_factory=dict)
    values: Values | None = None
    # Filters, fill value and chunks.
    storage: dict = field(default_factory=dict)

    def with_rows(self, rows):
        return dataclasses.replace(self, values=self.values.take(rows))


def describe_type(type_id):
    kind = type_id.get_class()
    details = ()
    if kind == h5t.INTEGER:
        details = type_id.get_order(), type_id.get_sign(), type_id.get_precision()
    elif kind == h5t.FLOAT:
        details = type_id.get_order(), type_id.get_fields(), type_id.get_ebias()
    elif kind == h5t.STRING:
        details = type_id.is_variable_str(), type_id.get_strpad(), type_id.get_cset()
    elif kind == h5t.OPAQUE:
        details = (type_id.get_tag(),)
    elif kind == h5t.ENUM:
        members = range(type_id.get_nmembers())
        details = sorted((type_id.get_member_name(i), type_id.get_member_value(i)) for i in members)
    elif kind == h5t.COMPOUND:
        details = [
            (
                type_id.get_member_name(i),
                type_id.get_member_offset(i),
                describe_type(type_id.get_member_type(i)),
            )
            for i in range(type_id.get_nmembers())
        ]
    elif kind == h5t.ARRAY:
        details = type_id.get_array_dims()
    if kind in (h5t.ENUM, h5t.ARRAY, h5t.VLEN):
        details = *details, describe_type(type_id.get_super())
    return kind, type_id.get_size(), *details


class Reader:
    """Reads the model of one open file. It follows nothing that names another file."""

    def __init__(self, file):
        self.file = file
        self.root = h5o.get_info(file["/"].id).addr
        self.bytes_left = MAX_BYTES

    def address(self, object_id):
        address = h5o.get_info(object_id).addr
        return ROOT if address == self.root else address

    def plain(self, value):
        """An element of a variable size, as nested lists of bytes and references."""
        if isinstance(value, h5py.Reference):
            try:
                return Reference(self.address(h5r.dereference(value, self.file.id)))
            except (*UNREADABLE, AttributeError):
                return Reference(None)
        if isinstance(value, np.ndarray | np.generic):
            return [elements(column) for column in self.columns(np.asarray(value))]
        return value

    def columns(self, array):
        if array.dtype.names:
            return [column for name in array.dtype.names for column in self.columns(array[name])]
        if not array.dtype.hasobject:
            return [array]
        column = np.empty(array.shape, object)
        for index in np.ndindex(array.shape):
            column[index] = self.plain(array[index])
        return [column]

    def values(self, source, readable=True):
        """The values of a dataset or an attribute, given its identifier."""
        type_id = source.get_type()
        values = Values(describe_type(type_id), source.shape, None)
        if source.shape is None or not readable:
            return values
        self.bytes_left -= math.prod(source.shape) * type_id.get_size()
        if self.bytes_left < 0:
            raise TooLargeError
        kind = type_id.get_class()
        variable = kind == h5t.STRING and type_id.is_variable_str()
        try:
            if variable or kind in (h5t.COMPOUND, h5t.ARRAY, h5t.VLEN, h5t.REFERENCE):
                array, memory_type = (
                    np.zeros(source.shape, source.dtype),
                    h5t.py_create(source.dtype),
                )
            else:
                # The stored bytes, since a conversion could hide a change.
                array, memory_type = np.zeros(source.shape, f"V{type_id.get_size()}"), type_id
            selection = (h5s.ALL, h5s.ALL) if isinstance(source, h5d.DatasetID) else ()
            source.read(*selection, array, mtype=memory_type)
            values.columns = self.columns(array)
        except UNREADABLE:
            pass
        return values

    def storage(self, dataset):
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(i) for i in range(properties.get_nfilters())]
        storage = {"filters": [(code, values) for code, _, values, _ in filters], "fill": None}
        if properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            try:
                storage["fill"] = self.plain(np.asarray(dataset.fillvalue))
            except UNREADABLE:
                storage["fill"] = "unreadable"
        if dataset.chunks:
            storage["chunks"] = dataset.chunks
        return storage

    def node(self, item):
        names = []
        h5a.iterate(item.id, names.append)
        attributes = {
            name: self.values(h5a.open(item.id, name))
            for name in names
            # These describe the layout, and follow its changes.
            if not name.startswith((b"tdict.", b"__tensordict_stack__"))
        }
        if isinstance(item, h5py.Group):
            return Node("group", attributes)
        if isinstance(item, h5py.Datatype):
            return Node("type", attributes, values=Values(describe_type(item.id), None, None))
        values = self.values(item.id, readable=not item.is_virtual and not item.external)
        return Node("dataset", attributes, values=values, storage=self.storage(item))

    def model(self):
        model = {ROOT: self.node(self.file["/"])}
        groups = [(ROOT, self.file["/"])]
        for address, group in groups:
            for name in group.id:
                kind = group.id.links.get_info(name).type
                if kind == h5l.TYPE_HARD:
                    item = group[name]
                    link = Link("hard", target=self.address(item.id))
                    if link.target not in model:
                        model[link.target] = self.node(item)
                        # The members of tdict's nested tensor are not entries.
                        if isinstance(item, h5py.Group) and "tdict.encoding" not in item.attrs:
                            groups.append((link.target, item))
                else:
                    kind = "soft" if kind == h5l.TYPE_SOFT else "external"
                    link = Link(kind, group.id.links.get_val(name))
                model[address].links[name] = link
        for address, link in soft_links(model):
            link.target = resolve(model, link.text, address)
        return model


def read_model(path):
    with h5py.File(path, "r") as file:
        return Reader(file).model()


def elements(column):
    return column.tolist() if column.dtype.hasobject else column.tobytes()


def soft_links(model):
    """Each soft link, with the address of its group."""
    links = ((address, link) for address, node in model.items() for link in node.links.values())
    return [(address, link) for address, link in links if link.kind == "soft"]


def resolve(model, path, start=ROOT, hops=16):
    """The address that `path` leads to from the group at `start`, or None."""
    address = ROOT if path.startswith(b"/") else start
    for name in path.split(b"/"):
        if name in (b"", b"."):
            continue
        link = model[address].links.get(name)
        if link is None or hops == 0:
            return None
        soft = link.kind == "soft"
        address = resolve(model, link.text, address, hops - 1) if soft else link.target
        if address is None:
            return None
    return address


def reachable(model, start=ROOT, kinds=("hard", "soft", None), barred=()):
    """The addresses that links of these kinds lead to from `start`, which is among them."""
    found, seen = [start], {start, None, *barred}
    for address in found:
        for link in model[address].links.values():
            if link.kind in kinds and link.target not in seen:
                seen.add(link.target)
                found.append(link.target)
    return found


class Comparison:
    """Compares the model that was `found` with the one that was `expected`.

    `changed` maps the address of an expected dataset to what the call makes of it. It must be
    so under the links of `named`, each a pair of a group's address and a name. Under another link
    or a reference, it may be as it was or as it is now.
    """

    def __init__(self, expected, found, changed, named):
        self.expected, self.found, self.changed, self.named = expected, found, changed, named
        self.alive = set(reachable(expected))
        self.pairs = [("", ROOT, ROOT, False)]

    def differences(self):
        seen = set()
        for path, old, new, is_named in self.pairs:
            if (old, new, is_named) in seen:
                continue
            seen.add((old, new, is_named))
            if new not in self.found:
                yield f"{path} leads nowhere"
                continue
            choices = [self.changed[old]] if old in self.changed else []
            choices += [] if choices and is_named else [self.expected[old]]
            results = [list(self.of_nodes(path, node, self.found[new])) for node in choices]
            yield from min(results, key=len)
            yield from self.of_links(path, old, self.found[new].links)

    def of_links(self, path, group, found):
        expected = self.expected[group].links
        if expected.keys() != found.keys():
            yield f"{path}/ gained or lost {sorted(expected.keys() ^ found.keys())}"
        for name in sorted(expected.keys() & found.keys()):
            old, new = expected[name], found[name]
            here = f"{path}/{name.decode(errors='replace')}"
            is_named = (group, name) in self.named
            if old.kind and not is_named and (old.kind, old.text) != (new.kind, new.text):
                yield f"{here} should be {old}, but is {new}"
            if old.target is not None:
                self.pairs.append((here, old.target, new.target, is_named))

    def of_nodes(self, path, old, new):
        if old.kind == "sevens":
            if new.kind != "dataset" or set(new.values.columns[0].tobytes()) - {7}:
                yield f"{path} does not hold what was set"
            return
        if old.kind != new.kind:
            yield f"{path} should be a {old.kind}, but is a {new.kind}"
            return
        for name, value in old.storage.items():
            if new.storage.get(name) != value:
                yield f"{path} should have {name} {value}, but has {new.storage.get(name)}"
        if old.values:
            yield from self.of_values(path, old.values, new.values)
        if old.attributes.keys() != new.attributes.keys():
            names = sorted(old.attributes.keys() ^ new.attributes.keys())
            yield f"{path} gained or lost the attributes {names}"
        for name in sorted(old.attributes.keys() & new.attributes.keys()):
            here = f"{path}@{name.decode(errors='replace')}"
            yield from self.of_values(here, old.attributes[name], new.attributes[name])

    def of_values(self, path, old, new):
        if old.type != new.type:
            yield f"{path} should have type {old.type}, but has {new.type}"
        elif old.shape != new.shape:
            yield f"{path} should have shape {old.shape}, but has {new.shape}"
        elif old.columns and not self.same(
            path, [*map(elements, old.columns)], [*map(elements, new.columns or [])]
        ):
            yield f"{path} has other values"

    def same(self, path, old, new):
        if isinstance(old, Reference) and isinstance(new, Reference):
            # One that referred to what the call deleted may dangle.
            if old.target in self.alive:
                self.pairs.append((f"(a reference in {path})", old.target, new.target, False))
            return True
        if isinstance(old, list) and isinstance(new, list):
            return len(old) == len(new) and all(map(self.same, [path] * len(old), old, new))
        return old == new
