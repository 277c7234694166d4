"""Demonstration files as other tools write them, checked with h5py and NumPy."""

import json
import os
import pickle
import subprocess
import threading
import unittest
from multiprocessing.reduction import ForkingPickler

import h5py
import numpy as np
import safetensors.numpy
import tdict
from numpy.testing import assert_allclose, assert_array_equal

from python.tests.support import Case, steps

RANDOM = np.random.default_rng(0)
LENGTHS = [5, 7, 4, 6, 8, 5, 9, 4, 6, 7, 5, 8]
STARTS = np.cumsum([0, *LENGTHS[:-1]]).tolist()


def command(*words, status=0):
    done = subprocess.run(
        ["python/tdict/command", *map(str, words)], capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done


def jpeg():
    body = RANDOM.integers(0, 3, RANDOM.integers(5, 40), dtype=np.uint8).tobytes()
    return b"\xff\xd8\xff" + body + b"\xff\xd9"


def write_robomimic(path, lengths=LENGTHS, **options):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = '{"env_name": "Lift"}'
        file["mask/train"] = np.array([b"demo_10", b"demo_2"])
        for i, rows in enumerate(lengths):
            demo = file.create_group(f"data/demo_{i}")
            demo.attrs.update(num_samples=rows, model_file=f"<mujoco n='{i}'/>" * 5000)
            state = RANDOM.normal(size=(rows, 3))
            demo.create_dataset("dones", data=np.arange(rows) == rows - 1, **options)
            demo.create_dataset("actions", data=state[:1, :2].repeat(rows, 0), **options)
            demo.create_dataset("obs/state", data=state[:1] + state / 50, **options)
            demo["initial_state/pose"] = state[:1]


class EpisodesTest(Case):
    def converted(self, source, pattern, *options):
        """Yields the result as HDF5 and as a directory, read by h5py and by NumPy alone."""
        for name in ("out.h5", "out"):
            command("convert", source, self.temp / name, "--episodes", pattern, *options)
        with h5py.File(self.temp / "out.h5") as file:
            yield H5Reader(file)
        yield DirectoryReader(self.temp / "out")

    def test_robomimic_and_isaac_lab_files_convert(self):
        write_robomimic(self.temp / "in.hdf5")
        with h5py.File(self.temp / "in.hdf5") as file:
            demos = [file[f"data/demo_{i}"] for i in range(12)]
            for out in self.converted(self.temp / "in.hdf5", "data/*"):
                for key in ("dones", "actions", "obs/state"):
                    expected = np.concatenate([demo[key] for demo in demos])
                    assert_array_equal(out.array(f"steps/{key}"), expected, strict=True)
                poses = np.stack([demo["initial_state/pose"] for demo in demos])
                assert_array_equal(out.array("episodes/data/initial_state/pose"), poses)
                assert_array_equal(out.array("episodes/attributes/num_samples"), LENGTHS)
                models = [demo.attrs["model_file"] for demo in demos]
                self.assertEqual(out.strings("episodes/attributes/model_file"), models)
                self.assertEqual(out.strings("other/mask/train"), ["demo_10", "demo_2"])
                self.assertEqual(out.starts(), STARTS)
                self.assertEqual(out.attributes("steps"), {"env_args": '{"env_name": "Lift"}'})

    def test_a_mask_selects_demos_and_a_file_without_any_is_explained(self):
        write_robomimic(self.temp / "in.hdf5")
        for out in self.converted(self.temp / "in.hdf5", "data/*", "--only", "mask/train"):
            self.assertEqual(out.strings("episodes/name"), ["demo_2", "demo_10"])
        write_robomimic(self.temp / "empty.hdf5", [])
        words = "convert", self.temp / "empty.hdf5", self.temp / "no", "--episodes", "data/*"
        self.assertIn('"data" is empty', command(*words, status=1).stderr)

    def test_minari_and_maniskill_files_convert(self):
        frames = [[jpeg() for _ in range(rows + 1)] for rows in LENGTHS]
        with h5py.File(self.temp / "in.hdf5", "w") as file:
            for i, rows in enumerate(LENGTHS):
                episode = file.create_group(f"episode_{i}")
                episode.create_group("infos")
                episode["actions"] = np.arange(rows)
                episode.create_dataset("obs/t", data=np.arange(rows + 1), compression="gzip")
                episode["obs/mission"] = [f"go {t}" for t in range(rows + 1)]
                images = episode.create_dataset("obs/image", rows + 1, h5py.vlen_dtype(np.uint8))
                for t, frame in enumerate(frames[i]):
                    images[t] = np.frombuffer(frame, np.uint8)
        times = np.concatenate([np.arange(rows) for rows in LENGTHS])
        for out in self.converted(self.temp / "in.hdf5", "episode_*"):
            assert_array_equal(out.array("steps/obs/t"), times)
            assert_array_equal(out.array("steps/next/obs/t"), times + 1)
            self.assertEqual(out.strings("steps/next/obs/mission"), [f"go {t + 1}" for t in times])
            self.assertEqual(out.frames("steps/obs/image"), [x for e in frames for x in e[:-1]])
            self.assertEqual(out.frames("steps/next/obs/image"), [x for e in frames for x in e[1:]])
            self.assertEqual(out.starts(), STARTS)

    def test_aloha_and_robotwin_folders_convert(self):
        frames = [[jpeg() for _ in range(6)] for _ in range(11)]
        (folder := self.temp / "in").mkdir()
        (folder / "._episode_0.hdf5").write_bytes(b"litter")
        for i, own in enumerate(frames):
            with h5py.File(folder / f"episode_{i}.hdf5", "w") as file:
                file.attrs["sim"] = i % 2 == 0
                file["action"] = np.full((6, 14), i, np.float32)
                file["compress_len"] = [[len(frame) for frame in own]] * 2
                file["rgb"] = np.array(own)
                file["images/top"] = np.array(own).view(np.uint8).reshape(6, -1)
        for out in self.converted(folder, "*.hdf5"):
            assert_array_equal(out.array("steps/action")[:, 0], np.arange(11).repeat(6))
            for key in ("steps/rgb", "steps/images/top"):
                self.assertEqual(out.frames(key), [frame for own in frames for frame in own])
            self.assertEqual(out.array("episodes/data/compress_len").shape, (11, 2, 6))
            assert_array_equal(out.array("episodes/attributes/sim"), np.arange(11) % 2 == 0)
        joined = command("convert", *sorted(folder.glob("e*")), self.temp / "all", "--key=action")
        self.assertIn("episode_10.hdf5 before", joined.stderr)
        self.assertIn('attribute "sim"', joined.stderr)
        self.assertEqual(tdict.open(self.temp / "all").episode_starts, list(range(0, 66, 6)))

    def test_attributes_keep_their_hdf5_types_and_references_are_reported(self):
        values = {
            "small": np.int8(3),
            "big_endian": np.arange(4, dtype=">f4").reshape(2, 2),
            "fixed": np.bytes_(b"abc"),
            "strings": np.array(["a", "bc"], h5py.string_dtype()),
            "record": np.array((1, 2.5), [("a", "u2"), ("b", "f8")]),
            "empty": h5py.Empty("i2"),
            "raw": np.void(b"\0\1\2"),
            "model": "x" * 1_000_000,
        }
        with h5py.File(self.temp / "in.h5", "w") as file:
            file.create_dataset("x", data=[1, 2]).attrs.update(values)
            file.attrs["link"] = file["x"].ref
        self.assertIn('"link"', command("convert", self.temp / "in.h5", self.temp / "b.h5").stderr)
        with h5py.File(self.temp / "in.h5") as old, h5py.File(self.temp / "b.h5") as new:
            for name in values:
                types = [file["x"].attrs.get_id(name).get_type() for file in (old, new)]
                self.assertEqual(*types, name)
                self.assertEqual(repr(new["x"].attrs[name]), repr(old["x"].attrs[name]))

    def test_a_large_array_fits_among_the_attributes_of_an_old_file(self):
        with h5py.File(self.temp / "old.h5", "w", libver="earliest") as file:
            file["x"] = np.arange(20_000)
        with tdict.open(self.temp / "old.h5", "r+") as data:
            data.attrs_of("x")["table"] = np.arange(20_000)
            data.episode_starts = range(20_000)
        with tdict.open(self.temp / "old.h5") as data:
            self.assertEqual(data.attrs_of("x"), {"table": list(range(20_000))})
            self.assertEqual(data.episode_starts, list(range(20_000)))

    def test_safetensors_metadata_are_attributes_both_ways(self):
        path = self.temp / "a.safetensors"
        safetensors.numpy.save_file({"w": np.ones(2)}, path, {"step": "7"})
        data = tdict.open(path)
        self.assertEqual(data.attrs, {"step": "7"})
        data.attrs["by"] = b"me"
        tdict.save(data, self.temp / "b.safetensors")
        with safetensors.safe_open(self.temp / "b.safetensors", "np") as file:
            self.assertEqual([file.metadata()[name] for name in ("step", "by")], ["7", "me"])
        self.assertEqual(command("diff", path, self.temp / "b.safetensors").stdout, "")
        differences = command("diff", "--attrs", path, self.temp / "b.safetensors", status=1)
        self.assertIn('attribute "by" only in', differences.stdout)

    def test_inspect_folds_episodes_and_shows_attributes_and_compression(self):
        write_robomimic(path := self.temp / "in.hdf5", compression="gzip")
        tree = command("inspect", "--attrs", path).stdout
        self.assertRegex(tree, r"demo_0 to demo_11 \(12 alike\)")
        self.assertRegex(tree, r"actions +float64\[\*, 2\] .* gzip, .* stored")
        self.assertRegex(tree, r"@env_args .*Lift")
        self.assertLess(tree.count("\n"), 20)
        self.assertEqual(command("inspect", "--all", path).stdout.count("actions"), 12)
        demo = json.loads(command("inspect", "--json", "--attrs", path, "data/demo_1").stdout)
        self.assertEqual(demo["root"]["attributes"]["num_samples"], 7)
        with h5py.File(path) as file:
            stored = file["data/demo_1/actions"].id.get_storage_size()
        self.assertEqual(demo["root"]["entries"]["actions"]["stored_bytes"], stored)

    def test_statistics_are_those_of_numpy(self):
        write_robomimic(self.temp / "in.hdf5")
        data = tdict.open_episodes(self.temp / "in.hdf5", "data/*")
        tdict.save(data, self.temp / "out")
        state = data["steps", "obs", "state"]
        words = "show", "--stats", "--json", self.temp / "out", "steps/obs/state"
        (whole,) = json.loads(command(*words).stdout)["leaves"]
        (each,) = json.loads(command(*words, "--per-element").stdout)["leaves"]
        for name in ("mean", "std", "min", "max"):
            reduce = getattr(np, name)
            assert_allclose(data["steps"].stats()[name, "obs", "state"], reduce(state, axis=0))
            assert_allclose(each[name], reduce(state, axis=0))
            assert_allclose(whole[name], reduce(state))

    def test_workers_reopen_the_episodes_and_do_not_get_a_copy(self):
        write_robomimic(self.temp / "in.hdf5", [5000, 5000])
        keys = (key for key in ["actions", "obs"])
        data = tdict.open_episodes(self.temp / "in.hdf5", "data/*", keys=keys)["steps"]
        for part in [data, data["obs"], data.select("actions"), tdict.lazy_concat([data])]:
            message = ForkingPickler.dumps(part)
            self.assertLess(len(message), 2000)
            received = pickle.loads(message)
            self.assertEqual((received.keys(), received.episode_starts), (part.keys(), [0, 5000]))

    def test_a_worker_refuses_files_that_have_changed_since_they_were_opened(self):
        paths = [self.temp / f"[{number}].h5" for number in range(3)]
        for path in paths[:2]:
            tdict.save({"episode": steps(4)}, path)
        messages = {
            "0": ForkingPickler.dumps(tdict.open_episodes(paths[0], "*")),
            "1": ForkingPickler.dumps(tdict.open(paths[1:2], subtree="episode")),
        }
        for path in paths[:2]:
            tdict.save({"episode": steps(8)[4:]}, path, overwrite=True)
        messages["2"] = ForkingPickler.dumps(tdict.open_episodes(self.temp, "*.h5")["steps"])
        tdict.save({"episode": steps(4)}, paths[2])
        for name, message in messages.items():
            with self.assertRaisesRegex(pickle.UnpicklingError, rf"\[{name}\].h5' has changed"):
                pickle.loads(message)

    def test_a_worker_minds_a_directorys_metadata_and_no_unrelated_folder(self):
        tdict.save(steps(4), self.temp / "episode")
        (self.temp / "logs").mkdir()
        message = ForkingPickler.dumps(tdict.open_episodes(self.temp, "*")["steps"])
        (self.temp / "logs/new").touch()
        self.assert_rows(pickle.loads(message), range(4))
        os.utime(self.temp / "episode/meta.json", (1, 1))
        self.assertRaisesRegex(pickle.UnpicklingError, "has changed", pickle.loads, message)

    def test_what_is_saved_or_pickled_of_the_episodes_is_not_locked(self):
        write_robomimic(self.temp / "in.hdf5", [3, 4])
        data = tdict.open_episodes(self.temp / "in.hdf5", "data/*")["steps"]
        tdict.save({"held": data[1:]}, self.temp / "saved.mmap")
        for own in [tdict.open(self.temp / "saved.mmap")["held"], pickle.loads(pickle.dumps(data))]:
            del own["obs", "state"]
            self.assertNotIn(("obs", "state"), own)

    def test_a_worker_sees_the_rows_that_were_written_to_a_list_of_paths(self):
        tdict.save(steps(4), self.temp / "data.mmap")
        data = tdict.open([self.temp / "data.mmap"], "r+")
        data[0] = data[3]
        self.assert_rows(pickle.loads(ForkingPickler.dumps(data)), [3, 1, 2, 3])

    def test_the_episodes_refuse_changes_and_their_copies_take_them(self):
        write_robomimic(self.temp / "in.hdf5", [3, 4])
        data = tdict.open_episodes(self.temp / "in.hdf5", "data/*")["steps"]
        self.assertRaisesRegex(ValueError, r"copy\(\)", data.__delitem__, "actions")
        for own in [data.clone(), data[[5, 1]], next(iter(tdict.Loader(data, 2)))]:
            own["obs", "extra"] = np.arange(len(own))
            own.episode_starts = [0, 1]
            self.assertEqual(own["obs", "extra"][1], 1)
        data.copy().episode_starts = [0, 1]
        self.assertEqual((("obs", "extra") in data, data.episode_starts), (False, [0, 3]))

    def test_each_key_has_its_window_and_weights_choose_the_episodes(self):
        data = steps()
        data.episode_starts = [0, 4]
        loader = tdict.Loader(
            data, 6, shuffle=False, windows={"step": (0, 1)}, episode_weights=[0, 1]
        )
        (batch,) = loader
        assert_array_equal(batch["step"], [[4, 5]] * 3 + [[5, 5]] * 3)
        assert_array_equal(batch["mask", "step"], [[True, True]] * 3 + [[True, False]] * 3)
        self.assertEqual(batch["obs"].shape, (6, 3))

    def test_transforms_run_on_threads_and_a_checkpoint_skips_nothing(self):
        together = threading.Barrier(2, timeout=30)

        def transform(batch):
            if batch["step"][0] < 2:
                together.wait()
            return int(batch["step"][0])

        def make():
            return tdict.Loader(steps(), shuffle=False, transform=transform, threads=2)

        loader, resumed = make(), make()
        loop = iter(loader)
        self.assertEqual([next(loop), next(loop)], [0, 1])
        resumed.load_state_dict(loader.state_dict())
        self.assertEqual(list(loop), [2, 3, 4, 5])
        self.assertEqual(list(resumed), [2, 3, 4, 5])
        self.assertEqual(list(loader), [0, 1, 2, 3, 4, 5])
        self.assertEqual(loader.state_dict()["epoch"], 2)


class H5Reader:
    def __init__(self, file):
        self.file = file

    def array(self, key):
        return self.file[key][()]

    def strings(self, key):
        return list(self.file[key].asstr())

    def frames(self, key):
        ends = self.array(f"{key}/shapes").cumsum()[:-1]
        return [part.tobytes() for part in np.split(self.array(f"{key}/values"), ends)]

    def starts(self):
        return self.file["steps"].attrs["tdict.episode_starts"].tolist()

    def attributes(self, key):
        return {k: v for k, v in self.file[key].attrs.items() if not k.startswith("tdict.")}


class DirectoryReader:
    def __init__(self, root):
        self.root = root

    def meta(self, key):
        return json.loads((self.root / key / "meta.json").read_text())

    def array(self, key):
        parent, name = key.rsplit("/", 1)
        entry = self.meta(parent)[name]
        dtype = entry["dtype"].removeprefix("torch.")
        return np.fromfile(self.root / f"{key}.memmap", dtype).reshape(entry["shape"])

    def strings(self, key):
        return self.meta(key)["data"]

    def frames(self, key):
        ends = np.fromfile(self.root / f"{key}.shape.memmap", np.int64).cumsum()[:-1]
        values = np.fromfile(self.root / f"{key}.memmap", np.uint8)
        return [part.tobytes() for part in np.split(values, ends)]

    def starts(self):
        return self.meta("steps")["__tdict__"]["episode_starts"]

    def attributes(self, key):
        return {each["name"]: each["value"] for each in self.meta(key)["__tdict__"]["attributes"]}


if __name__ == "__main__":
    unittest.main()
