"""Seeded random nested dicts of arrays and plain values."""

import numpy as np
import tdict

DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
VALUES = ["é\n", "", -(2**70), 2**63, -(2**31) - 1, 1.5, True, None, [1, ["a"]], {"k": [None]}]


def random_array(random, shape):
    dtype = np.dtype(random.choice(DTYPES))
    bits = random.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8)
    return bits.view(dtype).reshape(shape)


def random_tree(random, rows, depth=2):
    """Every array has `rows` rows. Values are wrapped in a tuple."""
    tree = {"always": random_array(random, (rows,))}
    for key in random.choice(["a", "a.b", "0", "é ü", "c", "%2F"], 3, replace=False).tolist():
        kind = random.integers(4)
        if kind == 0 and depth > 0:
            tree[key] = random_tree(random, rows, depth - 1)
        elif kind == 1:
            tree[key] = (VALUES[random.integers(len(VALUES))],)
        else:
            tree[key] = random_array(random, (rows, *random.integers(0, 5, random.integers(3))))
    return tree


def convert(tree, array=lambda array: array, value=lambda value: value):
    if isinstance(tree, dict):
        return {key: convert(entry, array, value) for key, entry in tree.items()}
    return value(tree[0]) if isinstance(tree, tuple) else array(tree)


def to_tdict(tree, rows):
    return tdict.Dict(convert(tree, value=tdict.NonTensor), rows)


def assert_same(case, found, tree, read=lambda leaf: leaf):
    case.assertEqual(set(found.keys()), set(tree))
    for key, entry in tree.items():
        if isinstance(entry, dict):
            assert_same(case, found[key], entry, read)
        elif isinstance(entry, tuple):
            case.assertEqual(repr(read(found[key])), repr(entry[0]))
        else:
            array = np.asarray(read(found[key]))
            case.assertEqual((array.dtype, array.shape), (entry.dtype, entry.shape))
            case.assertEqual(array.tobytes(), entry.tobytes())
