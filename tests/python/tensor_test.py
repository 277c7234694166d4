"""Compares //tensor with real PyTorch, and with NumPy where PyTorch has no answer."""

import gc
import itertools
import math
import os
import random
import unittest
import warnings
import weakref

import numpy as np
import torch

from tests.python.tensor_bridge import TdictError, from_dlpack

SEED = int(os.environ.get("TDICT_TEST_SEED", "1"))

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS = [*SIGNED, torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOAT8, *FLOATS, *COMPLEX]
# Those that PyTorch can compare and reduce.
ORDERED = [torch.bool, torch.uint8, *SIGNED, *FLOATS]

# In the order of the enums of ops.h.
COMPARISONS = [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]
REDUCTIONS = [torch.all, torch.any, torch.sum, torch.mean, torch.amin, torch.amax]


def bits(tensor):
    return tensor.view({t.itemsize: t for t in SIGNED}[tensor.itemsize])


def every_value(dtype):
    carrier = torch.int8 if dtype.itemsize == 1 else torch.int16
    return torch.arange(256**dtype.itemsize).to(carrier).view(dtype)


def float_edges(dtype):
    """Each tie between two narrow floats, each integer limit, and their neighbours."""
    parts = [torch.tensor([0, math.inf, math.nan, 0.5, 1e-45, 5e-324, 1e300], dtype=torch.float64)]
    parts.append(
        torch.tensor([2.0**n + d for n in range(129) for d in (-1, 0, 1)], dtype=torch.float64)
    )
    for narrow in [*FLOAT8, torch.float16, torch.bfloat16]:
        values = every_value(narrow).double()
        values = values[values.isfinite() & (values >= 0)].unique()
        half_steps = values.diff() / 2
        parts += [values[:-1] + half_steps, values[-1:] + half_steps[-1]]
    edges = torch.cat(parts).to(dtype)
    neighbours = [edges.nextafter(torch.full_like(edges, to)) for to in (0, math.inf)]
    edges = torch.cat([edges, *neighbours])
    return torch.cat([edges, -edges])


def integer_edges(dtype):
    """Limits, and values at and beside the ties of each float's precision."""
    info = torch.iinfo(dtype)
    near = {
        sign * (2**n + odd * 2 ** max(n - precision, 0) + d)
        for n in range(65)
        for precision in (3, 4, 8, 11, 24, 53)
        for odd in (0, 1, 3)
        for d in (-1, 0, 1)
        for sign in (1, -1)
    }
    return torch.tensor(sorted(v for v in near if info.min <= v <= info.max), dtype=dtype)


def samples(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True, True] * 30)
    if dtype.is_complex:
        parts = samples(dtype.to_real())[::7]
        zeros = torch.zeros_like(parts)
        pairs = [(parts, parts.flip(0)), (parts, zeros), (zeros, parts)]
        return torch.view_as_complex(torch.cat([torch.stack(pair, -1) for pair in pairs]))
    if dtype.itemsize <= 2:
        return every_value(dtype)
    return float_edges(dtype) if dtype.is_floating_point else integer_edges(dtype)


def castable(values, dtype):
    """Drops floats that an integer cannot hold, where PyTorch's result varies by CPU."""
    if dtype not in INTEGERS or not (values.is_floating_point() or values.is_complex()):
        return values
    # PyTorch defines uint8 as wrapping through int64.
    info = torch.iinfo(torch.int64 if dtype == torch.uint8 else dtype)
    whole = values.to(torch.complex128).real.trunc()
    kept = (whole >= float(info.min)) & (whole < float(info.max + 1))
    return (
        torch.from_numpy(values.view(torch.uint8).view(len(values), -1).numpy()[kept.numpy()])
        .view(dtype=values.dtype)
        .flatten()
    )


def random_index(rng, shape, steps):
    def bound(size):
        return rng.choice([None, None, None, rng.randint(-size - 1, size + 1)])

    items = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.2
        else slice(bound(size), bound(size), rng.choice(steps))
        for size in shape
    ]
    start = rng.randint(0, len(items))
    items[start : rng.randint(start, len(items))] = [Ellipsis]
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items)


def random_shape(rng):
    return [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]


def random_factors(rng, count):
    shape = []
    for size in rng.choices(range(1, 7), k=4):
        if count % size == 0:
            shape.append(size)
            count //= size
    return [*shape, -1]


class Case(unittest.TestCase):
    def setUp(self):
        warnings.filterwarnings("ignore", "ComplexHalf|Casting complex")
        self.rng = random.Random(SEED)
        torch.manual_seed(SEED)

    def assert_same(self, ours, expected):
        """Requires equal bits, but for the sign and payload of a NaN."""
        actual = torch.from_dlpack(ours)
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        if expected.is_complex():
            actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
        same = (bits(actual) == bits(expected)) | (
            actual.double().isnan() & expected.double().isnan()
        )
        if not same.all():
            self.fail(f"{actual.double()[~same][:5]} should be {expected.double()[~same][:5]}")

    def random_tensor(self, shape, dtype):
        """Has few distinct values, so that ties are common, and permuted strides."""
        values = torch.randint(-6, 7, shape[::-1]).permute(*reversed(range(len(shape))))
        return (values / 2 if dtype.is_floating_point else values).to(dtype)


class Casts(Case):
    def test_every_pair_of_dtypes_rounds_as_pytorch_does(self):
        for source in DTYPES:
            all_values = samples(source)
            for target in DTYPES:
                with self.subTest(source=source, target=target):
                    values = castable(all_values, target)
                    expected = values.to(target)
                    self.assert_same(from_dlpack(values).apply(str(target)), expected)
                    # Only dense runs are vectorised.
                    strided = torch.empty(len(values), 2, dtype=source)[:, 0].copy_(values)
                    self.assert_same(from_dlpack(strided).apply(str(target)), expected)


class Views(Case):
    def random_view(self, ours, theirs):
        rng, rank = self.rng, theirs.dim()
        name = rng.choice(["index", "index", "permute", "squeeze", "unsqueeze", "expand", "view"])
        if name == "index":
            index = random_index(rng, theirs.shape, [None, 1, 2, 3])
            return ours[index], theirs[index]
        if name == "squeeze":
            return ours.apply(name), theirs.squeeze()
        if name == "unsqueeze":
            dim = rng.randint(-rank - 1, rank)
            return ours.apply(name, dim), theirs.unsqueeze(dim)
        if name == "permute":
            order = rng.sample(range(rank), rank)
            return ours.apply(name, *order), theirs.permute(order)
        if name == "expand":
            shape = [rng.randint(1, 2) if size == 1 else -1 for size in theirs.shape]
            return ours.apply(name, *shape), theirs.expand(shape)
        shape = random_factors(rng, theirs.numel())
        self.assert_same(ours.apply("reshape", *shape), theirs.reshape(shape))
        try:
            viewed = theirs.view(shape)
        except RuntimeError:
            self.assertRaisesRegex(TdictError, "cannot view", ours.apply, name, *shape)
            return ours, theirs
        return ours.apply(name, *shape), viewed

    def test_random_chains_give_the_views_that_pytorch_gives(self):
        for chain in range(1000):
            shape = random_shape(self.rng)
            theirs = torch.arange(math.prod(shape)).view(shape)
            ours = from_dlpack(theirs)
            with self.subTest(seed=SEED, chain=chain):
                for _ in range(6):
                    ours, theirs = self.random_view(ours, theirs)
                    self.assert_same(ours, theirs)
                    if theirs.numel():
                        self.assertEqual(torch.from_dlpack(ours).data_ptr(), theirs.data_ptr())

    def test_negative_steps_give_the_views_that_numpy_gives(self):
        for _ in range(1000):
            shape = random_shape(self.rng)
            theirs = np.arange(math.prod(shape)).reshape(shape)
            for _ in range(3):
                index = random_index(self.rng, theirs.shape, [-3, -2, -1, 1, 2])
                ours, theirs = from_dlpack(theirs)[index], theirs[index]
                np.testing.assert_array_equal(np.from_dlpack(ours), theirs, strict=True)


class Operations(Case):
    def test_selections_and_joins_agree_with_pytorch(self):
        for _ in range(300):
            shape = random_shape(self.rng)
            dim = self.rng.randrange(-len(shape), len(shape))
            a, b = (self.random_tensor(shape, torch.float32) for _ in range(2))
            ours = from_dlpack(a)
            rows = torch.randint(shape[dim], [self.rng.randint(0, 8)])
            self.assert_same(
                ours.apply("index_select", dim, *rows.tolist()), a.index_select(dim, rows)
            )
            index = torch.randint(shape[dim], [self.rng.randint(1, size) for size in shape])
            self.assert_same(
                ours.apply("gather", dim, other=from_dlpack(index)), a.gather(dim, index)
            )
            mask = torch.rand(shape[: self.rng.randint(0, len(shape))]) < 0.5
            self.assert_same(ours.apply("masked_select", other=from_dlpack(mask)), a[mask])
            for join in (torch.cat, torch.stack):
                self.assert_same(
                    ours.apply(join.__name__, dim, other=from_dlpack(b)), join([a, b], dim)
                )

    def test_comparisons_promote_and_broadcast_as_in_pytorch(self):
        edges = [0, 1, -1, 0.1, 127, 255, 257, 2049, 2**24 + 1, 2**24, 2**31, math.inf, math.nan]
        edges = torch.tensor(edges, dtype=torch.float64)
        for left, right in itertools.product(ORDERED, repeat=2):
            a, b = edges.to(left)[:, None], edges.to(right)
            for code, compare in enumerate(COMPARISONS):
                with self.subTest(left=left, right=right, compare=compare.__name__):
                    self.assert_same(
                        from_dlpack(a).apply("compare", code, other=from_dlpack(b)), compare(a, b)
                    )

    def test_comparisons_with_a_number_agree_with_pytorch(self):
        numbers = [(True, torch.bool), (2, torch.int64), (0.1, torch.float64), (1.5, torch.float64)]
        for dtype, (number, kind) in itertools.product(ORDERED, numbers):
            a = torch.tensor([0, 0.1, 1, 1.5, 2, 3], dtype=torch.float64).to(dtype)
            scalar = from_dlpack(torch.tensor(number, dtype=kind))
            for code, compare in enumerate(COMPARISONS):
                with self.subTest(dtype=dtype, number=number, compare=compare.__name__):
                    self.assert_same(
                        from_dlpack(a).apply("compare_scalar", code, other=scalar),
                        compare(a, number),
                    )

    def test_reductions_agree_with_pytorch(self):
        for dtype, (code, reduce), _ in itertools.product(
            ORDERED, enumerate(REDUCTIONS), range(20)
        ):
            shape = random_shape(self.rng)
            dims = self.rng.sample(range(len(shape)), self.rng.randint(1, len(shape)))
            keep = self.rng.random() < 0.5
            a = self.random_tensor(shape, dtype)
            with self.subTest(
                seed=SEED, dtype=dtype, reduce=reduce.__name__, shape=shape, dims=dims
            ):
                actual = torch.from_dlpack(from_dlpack(a).apply("reduce", code, keep, *dims))
                # PyTorch has no mean of integers, and its all and any of uint8 give uint8.
                if reduce is torch.mean and not dtype.is_floating_point:
                    a = a.double()
                elif reduce in (torch.all, torch.any) and dtype == torch.uint8:
                    a = a.bool()
                torch.testing.assert_close(actual, reduce(a, dims, keep))


class Exchange(Case):
    def test_writes_to_pytorchs_memory_are_seen_on_both_sides(self):
        for legacy in (False, True):
            theirs = torch.zeros(2, 3)
            ours = from_dlpack(theirs.t()[1:], legacy)
            ours.apply("write", other=from_dlpack(torch.tensor([1.0, 2.0])))
            self.assertEqual(theirs.tolist(), [[0, 1, 1], [0, 2, 2]])
            theirs[0, 2] = 7
            self.assert_same(ours.apply("int64"), torch.tensor([[1, 2], [7, 2]]))

    def test_pytorch_writes_to_our_memory_and_keeps_it_alive(self):
        for consume in (torch.from_dlpack, lambda ours: torch.from_dlpack(ours.__dlpack__())):
            ours = from_dlpack(torch.arange(4)).apply("float32")
            theirs = consume(ours[(slice(1, None, 2),)]).mul_(10)
            self.assert_same(ours.apply("int64"), torch.tensor([0, 10, 2, 30]))
            del ours
            self.assertEqual(theirs.tolist(), [10, 30])

    def test_the_producers_memory_is_released_with_our_last_view(self):
        array = np.arange(4)
        alive = weakref.ref(array)
        view = from_dlpack(torch.from_numpy(array))[(slice(2),)]
        del array
        gc.collect()
        self.assertIsNotNone(alive())
        del view
        gc.collect()
        self.assertIsNone(alive())

    def test_the_read_only_flag_crosses_both_ways(self):
        array = np.arange(3)
        self.assertTrue(np.from_dlpack(from_dlpack(array)).flags.writeable)
        self.assertFalse(np.from_dlpack(from_dlpack(array).apply("read_only")).flags.writeable)
        array.flags.writeable = False
        self.assertRaisesRegex(TdictError, "read-only", from_dlpack(array).apply, "write")


if __name__ == "__main__":
    unittest.main()
