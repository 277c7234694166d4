"""The Python package, as a user of version 0.2.0 wrote for it.

This file is frozen: if it stops passing, mend the package.
"""

import contextlib
import os
import pickle
import tempfile
import unittest
from pathlib import Path

import numpy as np
import tdict
import tdict.torchrl
import torch
import torchrl.data

FIXTURES = Path("tests/fixtures").absolute()


def steps(framework="numpy"):
    entries = {"t": np.arange(4), "next": {"done": np.array([False, True, False, True])}}
    return tdict.Dict(entries, batch_size=4, framework=framework)


class PackageTest(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def assert_t(self, data, expected):
        self.assertEqual(data["t"].tolist(), expected)

    def test_entries(self):
        data = steps()
        self.assertEqual((len(data), data.batch_size, data.framework), (4, (4,), "numpy"))
        data["task"] = "push"
        data.update({"extra": tdict.NonTensor([1]), "rows": tdict.Nested([np.ones(2)] * 4)})
        data.rename("extra", "other")
        self.assertEqual((data.get("other"), data.get("extra", 5)), ([1], 5))
        self.assertIsInstance(data["rows"], tdict.Nested)
        del data["other"]
        keys = data.exclude("rows").keys(nested=True, leaves_only=True)
        self.assertEqual(keys, ["t", ("next", "done"), "task"])
        self.assertEqual([key for key, _ in data.select("t").items()], ["t"])
        self.assertIn(("next", "done"), data.flatten_keys("/").unflatten_keys(separator="/"))
        data.names = ["time"]
        self.assertEqual(data.names, ("time",))

    def test_rows(self):
        data = steps()
        data[0] = {"t": 9}
        self.assert_t(data[:3][[2, 0]], [2, 9])
        self.assert_t(data[data["next", "done"]], [1, 3])
        self.assert_t(data.reshape(2, 2).permute(1, 0).transpose(0, 1), [[9, 1], [2, 3]])
        self.assert_t(data[1].unsqueeze(0).expand(2).squeeze(), [1, 1])
        self.assert_t(tdict.lazy_stack([data[1], data[3]], dim=0), [1, 3])
        self.assert_t(tdict.lazy_concat([data[3:], data[:1]]), [3, 9])
        for copy in [data.copy(), data.clone(), data.consolidate(), data.share()]:
            self.assert_t(pickle.loads(pickle.dumps(copy)), [9, 1, 2, 3])
        self.assertEqual((data.is_shared, data.share().is_shared), (False, True))
        self.assertEqual(data.stats()["max", "t"], 9)
        self.assertIsInstance(steps("torch").to_dict()["t"], torch.Tensor)
        self.assert_t(tdict.Dict(data.to_tensordict()), [9, 1, 2, 3])
        self.assertRaises(ValueError, data.to, device="cpu")

    def test_files(self):
        data = steps()
        data.attrs["hz"], data.attrs_of("t")["unit"], data.episode_starts = 30, "s", [0, 2]
        formats = ["memmap", "consolidated", "tdz", "hdf5", "safetensors", "npz", "torch", "zarr"]
        for name in formats:
            tdict.save(data, name, format=name, overwrite=True, sync=False, checksums=True)
            self.assertEqual(tdict.verify(name), tdict.Verification(differing=[], unchecked=[]))
            self.assertEqual(tdict.open(name, subtree="next").episode_starts, [0, 2])
        self.assertEqual(len(tdict.open(formats, framework="torch")), 32)
        with tdict.open("memmap", mode="r+") as opened:
            opened["t"][0] = 9
            opened.flush()
        tdict.seal("memmap")
        self.assert_t(tdict.open("memmap", "c"), [9, 1, 2, 3])

        tdict.set_chunk_cache_bytes(tdict.chunk_cache_bytes())
        with tdict.create_h5("log.h5", overwrite=True, compress="zstd") as log:
            log.append(data)
        self.assertEqual(dict(tdict.open("log.h5").attrs), {"hz": 30})
        tdict.save({"data": {"a": steps(), "b": steps()[:2]}}, "demos.h5", compress=True)
        demos = tdict.open_episodes(
            "demos.h5", "data/*", only=(), keys=["t"], exclude=[], steps="t", framework="numpy"
        )
        self.assert_t(demos["steps"], [0, 1, 2, 3, 0, 1])
        torch.save({"object": range(3), "t": torch.ones(1)}, "theirs.pt")
        self.assertIsInstance(tdict.open("theirs.pt")["object"], tdict.Opaque)

    def test_what_it_stored(self):
        for path in (FIXTURES / "annotated").iterdir():
            if path.suffix != ".wire":
                data = tdict.open(path)
                self.assertEqual(data["next", "y"].tolist(), list(range(6)))
                self.assertEqual((data.episode_starts, data.attrs["flag"]), ([0, 2, 5], True))
        self.assert_t(tdict.ReplayBuffer.open(FIXTURES / "v2/prioritized")[[2, 5]], [2, 5])

    def test_errors(self):
        tdict.save(steps(), "data")
        for error, call in [
            (KeyError, lambda: steps()["absent"]),
            (IndexError, lambda: steps()[9]),
            (ValueError, lambda: tdict.open("data").__setitem__(0, {"t": 1})),
            (FileNotFoundError, lambda: tdict.open("absent")),
            (FileExistsError, lambda: tdict.save(steps(), "data")),
        ]:
            self.assertRaises(error, call)

    def test_loader(self):
        data = steps()
        data.episode_starts = tdict.episode_starts(data, ("next", "done"), marks="flags")
        (batch,) = tdict.Loader(data, 4, shuffle=False, window=(1, 0))
        self.assert_t(batch, [[0, 0], [0, 1], [2, 2], [2, 3]])
        loader = tdict.Loader(
            data,
            batch_size=2,
            shuffle="blocks",
            seed=1,
            drop_last=True,
            rank=0,
            world_size=1,
            windows={"t": (0, 1)},
            episode_weights=[0, 1],
            mask_key="real",
            position_key="at",
            transform=tdict.Dict.to_dict,
            prefetch=1,
            threads=2,
            block_rows=2,
            mixed_blocks=2,
            device=None,
        )
        loader.set_epoch(3)
        loader.load_state_dict(loader.state_dict())
        self.assertEqual(len(loader), 2)
        found = {(b["at"][i], *b["t"][i], *b["real"]["t"][i]) for b in loader for i in (0, 1)}
        self.assertEqual(found, {(2, 2, 3, True, True), (3, 3, 3, True, False)})

    def test_replay_buffer(self):
        options = {"example": steps()[0], "when_full": "refuse", "prioritized": True}
        live = tdict.ReplayBuffer(4, **options, path="live", open_if_exists=True, overwrite=False)
        ids = live.real_time_writer().append(steps(), trajectory=tdict.Trajectory(), priority=0)
        self.assertRaises(BufferError, live.append, steps()[0])
        live.update_priorities(ids[1:2], priorities=2)
        live.flush()
        live.snapshot("saved", overwrite=True)

        copy = tdict.ReplayBuffer(capacity=4, **options, restore_from="saved", framework="torch")
        self.assertEqual((len(copy), copy.capacity, copy.next_id), (4, 4, 4))
        self.assertTrue(tdict.ReplayBuffer.attach(copy.handle(), mode="r").is_prioritized)
        keys = {"id_key": "id", "mask_key": "real", "weight_key": "w"}
        sample = copy.sample(1, windows={"t": (1, 1)}, done_key=("next", "done"), beta=1, **keys)
        self.assert_t(sample, [[0, 1, 1]])
        self.assertEqual((sample["id"], sample["w"], sample["real", "t"].sum()), (1, 1, 2))
        self.assert_t(copy.sample(1, length=4, seed=0), [[0, 1, 2, 3]])

        cursor = tdict.ReplayBuffer.open("live", mode="r").cursor(start=1)
        self.assertIsInstance(cursor, tdict.ReplayCursor)
        cursor.wait(timeout=60)
        self.assert_t(cursor.read(max_rows=2, id_key="id"), [1, 2])
        self.assertEqual((cursor.next_id, cursor.missed), (3, 0))

    def test_torchrl(self):
        theirs = torchrl.data.ReplayBuffer(storage=tdict.torchrl.Storage(4), batch_size=2)
        theirs.extend(steps()[1:2].to_tensordict())
        self.assert_t(theirs.sample(), [1, 1])
        buffer = tdict.ReplayBuffer(4, steps()[0], prioritized=True)
        ours = tdict.torchrl.ReplayBuffer(
            buffer, batch_size=1, windows={"t": (1, 0)}, alpha=1, beta=1, eps=0, priority_key="p"
        )
        ours.extend(steps()[1:2].to_tensordict())
        self.assert_t(ours.sample(), [[1, 1]])

    def test_channels_and_streams(self):
        options = {"framework": "numpy", "allow_other_users": False, "sole_receiver": True}
        with tdict.Listener("channel", **options) as listener:
            near, far = tdict.Channel.connect("channel", **options), listener.accept(timeout=60)
            os.fstat(listener.fileno())
        near.send(steps().share(), timeout=60)
        self.assert_t(far.receive(timeout=60), [0, 1, 2, 3])
        self.assertRaises(TimeoutError, far.receive, 0)
        near.close()
        self.assertRaises(ConnectionError, far.receive)

        near, far = tdict.Channel.pair(framework="numpy")
        with tdict.Publisher(example={"t": 0}, path="stream", slots=4, poll_for=0) as publisher:
            publisher.invite(near, timeout=60)
            every = tdict.Subscriber(far, example={"t": 0}, poll_for=0, timeout=60)
            publisher.await_subscribers(count=1, timeout=60)
            self.assertEqual(publisher.publish({"t": 5}, timeout=60), 1)
            with publisher.borrow(timeout=60) as slot:
                slot["t"][...] = 6
            with tdict.Subscriber(source="stream", delivery="latest") as latest:
                self.assert_t(latest.receive(timeout=60), 6)
                self.assertEqual(latest.version, 2)
            self.assert_t(every.receive(), 5)
            self.assertEqual(every.missed, 0)
            self.assertNotEqual(every.fileno(), far.fileno())


if __name__ == "__main__":
    unittest.main()
