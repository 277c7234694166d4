"""The replay buffer against real tensordict and TorchRL, and the examples that use it."""

import contextlib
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

    def test_learner_teaches_live_actors_and_goes_on_after_a_kill(self):
        learn = [sys.executable, "-BsPm", "examples.learner", self.temp / "replay"]
        with contextlib.ExitStack() as stack:

            def start(*command):
                process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
                stack.enter_context(process)
                stack.callback(process.kill)
                return process

            def numbers(line):
                return [float(number) for number in re.findall(r"-?\d[\d.]*", line)]

            first = start(*learn)
            self.assertEqual(numbers(first.stdout.readline()), [0, 0])
            actors = start("examples/actors", self.temp / "replay", "900")
            self.assertEqual(numbers(first.stdout.readline())[0], 500)
            first.kill()
            first.wait()

            second = start(*learn, "--updates", "30000")
            updates, rows = numbers(second.stdout.readline())
            self.assertGreaterEqual(updates, 500)
            self.assertGreaterEqual(rows, 2000)
            # Random pushes earn about -0.2, and the best policy about 0.8.
            self.assertTrue(any(numbers(line)[1] > 0.7 for line in second.stdout))
            self.assertIsNone(actors.poll())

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
