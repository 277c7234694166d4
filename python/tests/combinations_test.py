"""Features that are each tested alone elsewhere, used together."""

import contextlib
import copy
import gc
import itertools
import os
import pickle
import shutil
import unittest
from multiprocessing.reduction import ForkingPickler

import numpy as np
import tdict
from numpy.testing import assert_array_equal

from python.tests.support import Case, steps

# Each file's name, and the options of its save.
FORMATS = {
    "directory": {},
    "data.mmap": {},
    "data.tdz": {},
    "deflated.tdz": {"compress": True},
    "data.safetensors": {},
    "data.npz": {},
    "deflated.npz": {"compress": True},
    "data.pt": {},
    "data.zarr": {},
    "data.h5": {},
    "gzip.h5": {"compress": True},
    "zstd.h5": {"compress": "zstd"},
}

ATTRIBUTES = {(): {"hz": 30}, "obs": {"unit": "m"}, ("next", "obs"): {"scale": [0.5, 2.0]}}

# Each gives rows of steps(10), which has episodes at 0, 4 and 7, with these boundaries.
VIEWS = {
    "whole": (lambda data: data, range(10), [0, 4, 7]),
    "slice": (lambda data: data[3:9], range(3, 9), [1, 4]),
    "slice of a slice": (lambda data: data[3:][1:5], range(4, 8), [0, 3]),
    "gather": (lambda data: data[[8, 1]], [8, 1], []),
    "select": (lambda data: data.select("step", "obs", "next"), range(10), [0, 4, 7]),
    "clone": (lambda data: data[3:].clone(), range(3, 10), [1, 4]),
    "consolidate": (lambda data: data[3:].consolidate(), range(3, 10), [1, 4]),
    "share": (lambda data: data[3:].share(), range(3, 10), [1, 4]),
    "flat keys": (lambda data: data.flatten_keys().unflatten_keys(), range(10), [0, 4, 7]),
    "concat": (
        lambda data: tdict.lazy_concat([data[5:], data[:5]]),
        [*range(5, 10), *range(5)],
        [0, 2, 5, 9],
    ),
    "slice of a concat": (
        lambda data: tdict.lazy_concat([data, data])[8:15],
        [8, 9, *range(5)],
        [2, 6],
    ),
}


def through_a_channel(data):
    near, far = tdict.Channel.pair()
    near.send(data)
    return far.receive()


TRANSPORTS = {
    "none": lambda data: data,
    "channel": through_a_channel,
    "multiprocessing": lambda data: pickle.loads(ForkingPickler.dumps(data)),
    "pickle": lambda data: pickle.loads(pickle.dumps(data)),
    "deepcopy": copy.deepcopy,
}


def annotated():
    data = steps(10)
    data.episode_starts = [0, 4, 7]
    for key, attributes in ATTRIBUTES.items():
        data.attrs_of(key).update(attributes)
    return data


def evict(directory):
    """Drops the files' pages from the page cache."""
    for file in (path for path in directory.rglob("*") if path.is_file()):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Stored(Case):
    def saved(self, data, name, prefix=""):
        path = self.temp / (prefix + name)
        tdict.save(data, path, overwrite=True, sync=False, **FORMATS[name])
        return path


class AnnotationsTest(Stored):
    def assert_annotated(self, found, rows, starts):
        self.assert_rows(found, list(rows))
        self.assertEqual((found.episode_starts, found["next"].episode_starts), (starts, starts))
        self.assertEqual({key: dict(found.attrs_of(key)) for key in ATTRIBUTES}, ATTRIBUTES)

    def test_every_view_of_every_format_has_them_after_every_transport(self):
        for name in FORMATS:
            data = tdict.open(self.saved(annotated(), name))
            for view, transport in itertools.product(VIEWS, TRANSPORTS):
                with self.subTest(name, view=view, transport=transport):
                    make, rows, starts = VIEWS[view]
                    self.assert_annotated(TRANSPORTS[transport](make(data)), rows, starts)

    def test_a_view_of_any_format_is_saved_with_them_in_any_other(self):
        for source, target in itertools.product(FORMATS, repeat=2):
            data = tdict.open(self.saved(annotated(), source))
            for view in ["slice", "slice of a concat"]:
                with self.subTest(source=source, target=target, view=view):
                    make, rows, starts = VIEWS[view]
                    path = self.saved(make(data), target, "to_")
                    self.assert_annotated(tdict.open(path), rows, starts)
                    self.assertTrue(tdict.verify(path))

    def test_a_child_that_is_opened_alone_has_its_own(self):
        for name in FORMATS:
            with self.subTest(name):
                child = tdict.open(self.saved(annotated(), name), subtree="next")
                self.assertEqual(child.episode_starts, [0, 4, 7])
                self.assertEqual(dict(child.attrs_of("obs")), ATTRIBUTES["next", "obs"])

    def test_a_change_is_not_lost_on_the_way_to_a_worker(self):
        paths = [self.saved(annotated(), name) for name in ["directory", "data.zarr"]]
        tdict.save({"a": steps(4), "b": steps(6)}, self.temp / "episodes.h5")

        def summary(data):
            leaves = {key: leaf.tolist() for key, leaf in data.items(nested=True, leaves_only=True)}
            return leaves, data.episode_starts, dict(data.attrs), data.names

        def episodes():
            return tdict.open_episodes(self.temp / "episodes.h5", "*")

        accepted = 0
        for make, change in itertools.product(
            [
                lambda: tdict.open(paths[0]),
                lambda: tdict.open(paths),
                lambda: tdict.lazy_concat([steps(4), steps(6)]),
                lambda: tdict.lazy_concat([episodes()["steps"]]),
                lambda: episodes()["steps"],
                lambda: copy.copy(episodes()["steps"]),
            ],
            [
                lambda data: setattr(data, "episode_starts", [0, 2]),
                lambda data: setattr(data, "names", ["time"]),
                lambda data: data.attrs.update(note="new"),
                lambda data: data.rename("step", "t"),
                lambda data: data.__delitem__("obs"),
                lambda data: data.__setitem__("obs", -data["obs"]),
                lambda data: data["next"].update({"obs": -data["obs"]}),
                lambda data: tdict.Dict({"held": data})["held"].rename("step", "t"),
                lambda data: setattr(tdict.Dict({"held": data})["held"], "episode_starts", [1]),
                lambda data: tdict.lazy_stack([data]).__delitem__("obs"),
            ],
        ):
            data = make()
            child = data["next"]
            # A dict that refuses a change cannot lose it.
            with contextlib.suppress(ValueError):
                change(data)
                accepted += 1
            self.assertEqual(summary(TRANSPORTS["multiprocessing"](data)), summary(data))
            self.assertEqual(summary(TRANSPORTS["multiprocessing"](child))[:3], summary(child)[:3])
        self.assertGreater(accepted, 25)


class WindowsTest(Stored):
    def test_windows_over_cold_compressed_files_of_every_format_stay_in_their_episodes(self):
        rows, starts, paths = 700, [], []
        whole = steps(rows * len(FORMATS))
        for number, name in enumerate(FORMATS):
            part = whole[number * rows : (number + 1) * rows].copy()
            part.episode_starts = [0, 1, 300 + number]
            starts += [number * rows + start for start in part.episode_starts]
            paths.append(self.saved(part, name))
        self.addCleanup(tdict.set_chunk_cache_bytes, tdict.chunk_cache_bytes())
        for shuffle, cache in itertools.product([True, "blocks"], [0, 1 << 20]):
            with self.subTest(shuffle=shuffle, cache=cache):
                tdict.set_chunk_cache_bytes(cache)
                evict(self.temp)
                self.assert_epoch(tdict.open(paths), shuffle, np.array([*starts, len(whole)]))

    def assert_epoch(self, data, shuffle, bounds):
        windows = {"step": (2, 0), "next": (1, 3)}
        options = {"shuffle": shuffle, "block_rows": 64, "threads": 2, "position_key": "at"}
        seen = []
        for batch in tdict.Loader(data, 500, windows=windows, **options):
            at = batch["at"][:, None]
            episode = np.searchsorted(bounds, at, side="right")
            for key, (before, after) in windows.items():
                wanted = at + np.arange(-before, after + 1)
                held = wanted.clip(bounds[episode - 1], bounds[episode] - 1)
                found = batch[key] if key == "step" else (batch["next", "obs"][..., 0] - 100) / 3
                assert_array_equal(found, held)
                assert_array_equal(batch["mask", key], held == wanted)
            assert_array_equal(batch["obs"][:, :1], 3 * at)
            seen += batch["at"].tolist()
        self.assertEqual(sorted(seen), list(range(len(data))))


class LifetimesTest(Stored):
    def test_an_array_outlives_its_dict_and_its_file(self):
        for name, framework in itertools.product(FORMATS, ["numpy", "torch"]):
            with self.subTest(name, framework=framework):
                path = self.saved(annotated(), name)
                with tdict.open(path, framework=framework) as data:
                    kept = data[2:]["step"], data[[4, 1]], next(iter(tdict.Loader(data, 10)))
                del data
                gc.collect()
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                self.assertEqual(kept[0].tolist(), list(range(2, 10)))
                self.assert_rows(kept[1], [4, 1])
                self.assert_rows(kept[2], kept[2]["step"])

    def test_attributes_an_iterator_and_a_loop_outlive_their_dict(self):
        for name in FORMATS:
            with self.subTest(name):
                data = tdict.open(self.saved(annotated(), name))
                attributes, rows = data.attrs_of("obs"), iter(data)
                batches = iter(tdict.Loader(data, 4, shuffle=False, transform=tdict.Dict.to_dict))
                del data
                gc.collect()
                self.assertEqual(dict(attributes), {"unit": "m"})
                self.assertEqual([row["step"] for row in rows], list(range(10)))
                self.assertEqual([batch["step"][0] for batch in batches], [0, 4, 8])

    def test_a_loop_over_a_closed_hdf5_file_raises(self):
        data = tdict.open(self.saved(steps(100), "zstd.h5"))
        batches = iter(tdict.Loader(data, 1))
        next(batches)
        data.close()
        self.assertRaisesRegex(ValueError, "closed", list, batches)

    def test_what_came_from_a_buffer_outlives_it(self):
        buffer = tdict.ReplayBuffer(8, steps()[0], path=self.temp / "buffer", prioritized=True)
        buffer.real_time_writer().append(steps(), tdict.Trajectory())
        sample, cursor = buffer.sample(4, id_key="id"), buffer.cursor()
        del buffer
        gc.collect()
        shutil.rmtree(self.temp / "buffer")
        self.assert_rows(sample, sample["id"])
        self.assert_rows(cursor.read(), range(6))

    def test_a_message_outlives_both_ends_and_can_be_saved_and_appended(self):
        near, far = tdict.Channel.pair()
        with tdict.Publisher(steps()) as publisher:
            publisher.invite(near)
            with tdict.Subscriber(far, "latest") as subscriber:
                with publisher.borrow() as slot:
                    slot[:] = steps()
                message = subscriber.receive()
        del publisher, subscriber, near, far
        gc.collect()
        self.assert_rows(slot, range(6))
        self.assert_rows(tdict.open(self.saved(message, "data.zarr")), range(6))
        buffer = tdict.ReplayBuffer(6, message[0])
        self.assert_rows(buffer[buffer.append(message)], range(6))

    def test_a_publisher_that_was_displaced_leaves_its_successors_path_alone(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.temp)  # The path of a socket must be short.
        first = tdict.Publisher({"x": 0}, "socket")
        os.unlink("socket")
        with tdict.Publisher({"x": 0}, "socket") as second:
            first.close()
            second.publish({"x": 2})
            self.assertEqual(tdict.Subscriber("socket", "latest").receive(10)["x"], 2)


if __name__ == "__main__":
    unittest.main()
