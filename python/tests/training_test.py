"""The loader and the replay buffer."""

import json
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import unittest

import numpy as np
import tdict
import torch

from python.tests.support import Case, arrays, steps

RANK = """
import json, sys, torch.distributed, tdict
torch.distributed.init_process_group("gloo")
loader = tdict.Loader(tdict.open(sys.argv[1]), 8, seed=3)
rows = [row for batch in loader for row in batch["step"].tolist()]
with open(f"{sys.argv[1]}.{torch.distributed.get_rank()}", "w") as file:
    json.dump(rows, file)
torch.distributed.destroy_process_group()
"""


def epoch(loader):
    return [row for batch in loader for row in batch["step"].tolist()]


class LoaderTest(Case):
    def test_each_loop_is_a_new_order_of_all_the_rows(self):
        loader = tdict.Loader(arrays(50), 8, seed=7, position_key="position")
        batches = list(loader)
        for batch in batches:
            self.assert_rows(batch, batch["position"])
        first, second = epoch(batches), epoch(loader)
        self.assertEqual(
            (len(loader), sorted(first), sorted(second)), (7, list(range(50)), list(range(50)))
        )
        self.assertNotEqual(first, second)
        loader.set_epoch(0)
        self.assertEqual(epoch(loader), first)
        self.assertEqual(
            epoch(tdict.Loader(steps(5), 2, shuffle=False, drop_last=True)), [0, 1, 2, 3]
        )

    def test_a_state_resumes_an_epoch_and_a_new_loop_does_not(self):
        whole = tdict.Loader(steps(50), 8)
        first, second = epoch(whole), epoch(whole)
        loader, restored = tdict.Loader(steps(50), 8), tdict.Loader(steps(50), 8)
        next(iter(loader))
        restored.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        restored.set_epoch(0)
        self.assertEqual(epoch(restored), first[8:])
        self.assertEqual(epoch(pickle.loads(pickle.dumps(loader))), first[8:])
        self.assertEqual(epoch(loader), second)
        with self.assertRaisesRegex(ValueError, "seed=0"):
            tdict.Loader(steps(50), 8, seed=1).load_state_dict(loader.state_dict())

    def test_windows_stay_within_episodes(self):
        marked = steps(3)
        marked.episode_starts = tdict.episode_starts({"done": [False, True, False]}, "done")
        self.assertRaisesRegex(TypeError, "`windows`", tdict.Loader, marked, window={"t": (0, 1)})
        self.assertRaisesRegex(TypeError, "maps keys", tdict.Loader, marked, windows=(0, 1))
        for data in [marked, tdict.lazy_concat([steps(2), steps(3)[2:]])]:
            (batch,) = tdict.Loader(data, 3, shuffle=False, window=(0, 1))
            self.assert_rows(batch, [[0, 1], [1, 1], [2, 2]])
            self.assertEqual(batch["mask"].tolist(), [[True, True], [True, False], [True, False]])

    def test_zeros_and_ones_are_neither_flags_nor_ids_until_it_is_said(self):
        data = {"x": [0, 0, 1, 0], "id": [4, 4, 2, 2]}
        self.assertRaisesRegex(ValueError, "marks", tdict.episode_starts, data, "x")
        self.assertEqual(tdict.episode_starts(data, "x", "flags"), [0, 3])
        self.assertEqual(tdict.episode_starts(data, "x", "ids"), [0, 2, 3])
        self.assertEqual(tdict.episode_starts(data, "id"), [0, 2])

    def test_a_forked_child_goes_on_from_the_same_batch(self):
        loop = iter(tdict.Loader(steps(50), 8, shuffle=False))
        next(loop)
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(epoch(loop)[0]))
        child.start()
        child.join()
        self.assertEqual((child.exitcode, epoch(loop)[0]), (8, 8))

    def test_two_ranks_under_torchrun_share_an_epoch(self):
        tdict.save(steps(101), self.temp / "data")
        (self.temp / "rank.py").write_text(RANK)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = [
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
            "--local-addr=127.0.0.1",
        ]
        torchrun = [sys.executable, "-BsPm", "torch.distributed.run", *options]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run(
            [*torchrun, self.temp / "rank.py", self.temp / "data"], env=environment, check=True
        )
        shares = [json.loads((self.temp / f"data.{rank}").read_text()) for rank in (0, 1)]
        self.assertEqual(sorted(map(len, shares)), [50, 51])
        self.assertEqual(sorted(shares[0] + shares[1]), list(range(101)))


class ReplayBufferTest(Case):
    def test_rows_of_every_kind_get_ids_and_are_read_by_them(self):
        data = steps(9)
        buffer = tdict.ReplayBuffer(8, data[0])
        strided = data[3].to_dict() | {"obs": np.float32([9, 0, 10, 0, 11])[::2]}
        numbers = {"step": 4, "obs": [12, 13, 14], "next": {"obs": [112, 113, 114]}}
        rows = [data[0], data[1].to_dict(), data[2].to_tensordict(), strided, numbers]
        self.assertEqual([buffer.append(row) for row in rows], [0, 1, 2, 3, 4])
        self.assert_rows(buffer[range(5)], range(5))
        self.assertEqual(buffer.append(data[5:7].to_dict()).tolist(), [5, 6])
        self.assertEqual(buffer.append(tdict.lazy_stack([data[7], data[8]])).tolist(), [7, 8])
        self.assert_rows(buffer[[[8, 1]]], [[8, 1]])
        for absent in [0, 9, -1]:
            self.assertRaisesRegex(KeyError, f"id {absent}", buffer.__getitem__, absent)

    def test_a_row_that_differs_is_refused_by_key(self):
        row = steps()[0].to_dict()
        buffer = tdict.ReplayBuffer(1, row, when_full="refuse")
        for key, value in [
            ("obs", np.zeros(3)),
            ("obs", np.zeros(4, np.float32)),
            ("extra", 1),
            ("step", 0.5),
        ]:
            self.assertRaisesRegex(ValueError, key, buffer.append, row | {key: value})
        self.assertRaisesRegex(ValueError, "no row", buffer.sample, 1)
        self.assertEqual(buffer.append(row), 0)
        self.assertRaises(BufferError, buffer.append, row)

    def test_samples_and_windows_hold_only_rows_that_were_appended(self):
        writer = tdict.ReplayBuffer(100, steps()[0], path=self.temp / "buffer")
        reader = tdict.ReplayBuffer.open(self.temp / "buffer")
        trajectory = tdict.Trajectory()
        writer.append(steps()[:2], trajectory)
        writer.append(steps()[2])
        writer.append(steps()[3].to_dict(), trajectory)
        sample = reader.sample(200, seed=1, id_key="id")
        self.assert_rows(sample, sample["id"])
        self.assertEqual(set(sample["id"]), {0, 1, 2, 3})
        self.assert_rows(reader.sample(200, seed=1), sample["id"])
        self.assert_rows(reader.sample(2, length=3), [[0, 1, 3]] * 2)
        self.assertRaisesRegex(ValueError, "read-only", reader.append, steps()[0])

    def test_one_step_of_many_environments_gives_padded_windows(self):
        buffer = tdict.ReplayBuffer(10, {"t": 0, "done": False}).real_time_writer()
        episodes = [tdict.Trajectory(), tdict.Trajectory()]
        for t, done in enumerate([[False, False], [True, False], [False, False]]):
            buffer.append({"t": np.array([t, 10 + t]), "done": np.array(done)}, episodes)
        sample = buffer.sample(200, windows={"t": (1, 1)}, done_key="done")
        self.assertEqual(
            {(*t, *real) for t, real in zip(sample["t"], sample["mask", "t"], strict=True)},
            {(0, 0, 1, 0, 1, 1), (0, 1, 1, 1, 1, 0), (10, 10, 11, 0, 1, 1), (10, 11, 12, 1, 1, 1)},
        )
        self.assertRaisesRegex(ValueError, "done_key", buffer.sample, 1, windows={"t": (0, 1)})
        self.assertRaisesRegex(ValueError, "twice", buffer.append, buffer[[0, 1]], episodes[:1] * 2)

    def test_priorities_survive_a_snapshot_and_a_restart(self):
        options = {"capacity": 4, "example": steps()[0], "prioritized": True}
        live = {"path": self.temp / "live", "open_if_exists": True}
        buffer = tdict.ReplayBuffer(**options, **live)
        buffer.append(steps()[:2], priority=[4, 3])
        buffer.append(steps()[2])
        buffer.append(steps()[3:5], priority=0)
        buffer.update_priorities([0, 1], torch.tensor([[9.0], [1.0]], requires_grad=True))
        self.assertRaisesRegex(ValueError, "nan", buffer.update_priorities, 1, float("nan"))
        self.assertRaises(TypeError, buffer.update_priorities, [1.5], 1)
        buffer.snapshot(self.temp / "saved")
        restored = tdict.ReplayBuffer(**options, restore_from=self.temp / "saved")
        for each in [restored, tdict.ReplayBuffer(**options, **live)]:
            sample = each.sample(200, beta=0.5, id_key="id")
            self.assert_rows(sample, sample["id"])
            weights = dict(zip(sample["id"], sample["priority_weight"], strict=True))
            self.assertEqual(weights, {1: 1, 2: 0.5})
        with self.assertRaisesRegex(ValueError, "obs"):
            tdict.ReplayBuffer(4, {"step": 0}, prioritized=True, **live)

    def test_a_cursor_gets_each_row_once_and_counts_what_it_missed(self):
        buffer = tdict.ReplayBuffer(4, steps()[0])
        cursor = buffer.cursor()
        self.assertRaises(TimeoutError, cursor.wait, 0.01)
        buffer.append(steps())
        cursor.wait()
        self.assert_rows(cursor.read(3), [2, 3, 4])
        self.assert_rows(cursor.read(), [5])
        self.assertEqual((cursor.missed, len(cursor.read())), (2, 0))


if __name__ == "__main__":
    unittest.main()
