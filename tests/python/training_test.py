"""The replay buffer against real tensordict and TorchRL, and the examples that use it."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import h5py
import torch
from torchrl.data import LazyMemmapStorage, ReplayBuffer

from tensordict import TensorDict


def run(*words):
    return subprocess.run(
        [str(word) for word in words], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def steps(*batch_size):
    obs = torch.randn(*batch_size, 3)
    return TensorDict({"obs": obs, "next": {"done": obs[..., :1] > 0}}, batch_size)


class TrainingTest(unittest.TestCase):
    def setUp(self):
        self.temp = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_same(self, found, expected):
        self.assertEqual(found.batch_size, expected.batch_size)
        self.assertTrue((found == expected).all())

    def test_python_learns_from_live_actors_which_pick_up_its_weights(self):
        with subprocess.Popen(["examples/actors", self.temp / "replay", "300"]) as actors:
            try:
                output = run(sys.executable, "-BsPm", "examples.learner", self.temp / "replay")
            finally:
                actors.kill()
        sampled, appended, torn, first, last, used, published = map(
            float, re.findall(r"\d[\d.]*", output)
        )
        self.assertGreater(sampled, 100_000)
        self.assertGreater(appended, 10_000, "the buffer must go round while it is sampled")
        self.assertEqual(torn, 0)
        self.assertLess(last, first / 20)
        self.assertGreater(used, published / 2)

    def test_recorder_leaves_every_tick_in_hdf5(self):
        self.assertIn("missed 0", run("examples/recorder", self.temp / "log.h5", 350))
        with h5py.File(self.temp / "log.h5") as log:
            self.assertEqual(log["tick"][:].tolist(), list(range(350)))
            self.assertAlmostEqual(log["joints"][-1, 1], 1 - 0.99**350, places=4)

    def test_checkpoint_of_torchrl_opens_with_its_filled_rows(self):
        for name, rows, ndim in [
            ("flat", steps(7), 1),
            ("wide", steps(7, 4), 1),
            ("envs", steps(4, 15), 2),
        ]:
            with self.subTest(name):
                buffer = ReplayBuffer(
                    storage=LazyMemmapStorage(100 if ndim == 2 else 20, ndim=ndim)
                )
                buffer.extend(rows)
                buffer.dumps(self.temp / name)
                run("tools/tdict", "convert", self.temp / name, self.temp / f"{name}_rows")
                # With two dimensions, TorchRL stores time first.
                expected = rows.transpose(0, 1) if ndim == 2 else rows
                self.assert_same(TensorDict.load_memmap(self.temp / f"{name}_rows"), expected)

    def test_torchrl_loads_our_checkpoint(self):
        rows = steps(7)
        theirs = LazyMemmapStorage(10)
        ReplayBuffer(storage=theirs).extend(rows)
        theirs.dumps(self.temp / "theirs")
        run("tests/python/torchrl_peer", self.temp / "theirs", 30, self.temp / "ours")

        storage = LazyMemmapStorage(30)
        storage.loads(self.temp / "ours")
        self.assertEqual(len(storage), 7)
        self.assert_same(storage[:], rows)
        self.assertEqual(len(ReplayBuffer(storage=storage).sample(5)), 5)


if __name__ == "__main__":
    unittest.main()
