"""tdict.torchrl against TorchRL's own classes."""

import unittest
from unittest import mock

import tdict
import tdict.torchrl
import torch
from torchrl import collectors, data, envs, modules, objectives

from python.tests.support import Case, steps
from tensordict import TensorDict


def transitions(count):
    after = {
        "observation": torch.randn(count, 3),
        "reward": torch.randn(count, 1),
        "done": torch.rand(count, 1) < 0.2,
    }
    action = torch.nn.functional.one_hot(torch.randint(2, (count,)), 2)
    return TensorDict(
        {"observation": torch.randn(count, 3), "action": action, "next": after}, count
    )


def make_env():
    return envs.PendulumEnv()


class StorageTest(Case):
    def samples(self, rows, sampler=data.RandomSampler, **options):
        """One from TorchRL's storage, and one from ours, with the same seed."""
        for storage in [data.LazyTensorStorage, tdict.torchrl.Storage]:
            buffer = data.TensorDictReplayBuffer(storage=storage(100, **options), sampler=sampler())
            buffer.extend(rows.clone())
            torch.manual_seed(0)
            yield buffer.sample(32)

    def test_a_stock_loss_has_the_same_value_from_our_storage(self):
        loss = objectives.DQNLoss(
            modules.QValueActor(torch.nn.Linear(3, 2), action_space="one_hot"),
            action_space="one_hot",
            delay_value=False,
        )
        samples = self.samples(transitions(60))
        theirs = next(samples)
        with mock.patch.object(data.LazyTensorStorage, "get", side_effect=AssertionError):
            ours = next(samples)
        self.assertEqual((ours.device, ours["next"].device), (theirs.device, theirs["next"].device))
        self.assertEqual(loss(ours)["loss"], loss(theirs)["loss"])
        self.assertGreater(loss(ours)["loss"], 0)

    def test_other_samplers_and_layouts_give_what_torchrl_gives(self):
        rows = transitions(60)
        for given, options in [
            (rows, {"sampler": data.SamplerWithoutReplacement}),
            (rows, {"sampler": lambda: data.SliceSampler(slice_len=2, end_key=("next", "done"))}),
            (rows.reshape(4, 15), {"ndim": 2}),
            (rows.reshape(15, 4), {}),
        ]:
            theirs, ours = self.samples(given, **options)
            self.assertEqual(ours.batch_size, theirs.batch_size)
            self.assertTrue((ours == theirs).all())

    def test_it_follows_memory_that_torch_moves_and_hides_unwritten_rows(self):
        storage = tdict.torchrl.Storage(100)
        storage.set(range(6), steps().to_tensordict())
        storage.get(torch.tensor([0]))
        storage._storage.share_memory_()
        storage._storage[0] = steps()[4].to_tensordict()
        self.assert_rows(storage.get(torch.tensor([0, -1])), [4, 5])
        self.assertRaises(IndexError, storage.get, torch.tensor([6]))


class ReplayBufferTest(Case):
    def test_torchrl_samples_only_written_rows_and_indexes_by_slot(self):
        ours = tdict.ReplayBuffer(8, steps()[0])
        buffer = tdict.torchrl.ReplayBuffer(ours, batch_size=64)
        self.assertEqual(buffer.extend(steps(3).to_tensordict()).tolist(), [0, 1, 2])
        self.assertEqual(set(buffer.sample()["step"].tolist()), {0, 1, 2})
        ours.append(steps(9)[3:])
        self.assertEqual(buffer.add(steps(10)[9].to_tensordict()), 1)
        self.assertEqual((len(buffer), buffer.write_count), (8, 10))
        self.assert_rows(buffer[:], [8, 9, 2, 3, 4, 5, 6, 7])
        sample = buffer.sample()
        self.assert_rows(buffer[sample["index"]], sample["step"])
        buffer.extend(sample[:2])
        buffer.append_transform(envs.RenameTransform(["step"], ["time"]))
        self.assertIn("time", buffer.sample())

    def test_collector_processes_append_to_it(self):
        example = next(
            iter(collectors.Collector(make_env, None, frames_per_batch=1, total_frames=1))
        )[0]
        ours = tdict.ReplayBuffer(100, example)
        buffer = tdict.torchrl.ReplayBuffer(ours)
        collector = collectors.MultiSyncCollector(
            [make_env], None, frames_per_batch=10, total_frames=20, replay_buffer=buffer
        )
        try:
            list(collector)
        finally:
            collector.shutdown()
        self.assertEqual(len(ours), 20)
        self.assertTrue(torch.equal(buffer[:]["th"][1:10], buffer[:]["next", "th"][:9]))

    def test_a_collectors_trajectories_give_windows(self):
        rows = steps(8).to_tensordict()
        rows["collector", "traj_ids"] = torch.tensor([5, 5, 6, 7, 5, 5, 7, 7])
        rows["next", "done"] = torch.tensor([0, 0, 1, 0, 0, 1, 0, 0]).bool()
        ours = tdict.ReplayBuffer(8, rows[0])
        buffer = tdict.torchrl.ReplayBuffer(ours, windows={"step": (0, 1)})
        buffer.extend(rows[:4].reshape(2, 2))
        buffer.extend(rows[4:].reshape(2, 2))
        self.assertEqual(
            set(map(tuple, buffer.sample(200)["step"].tolist())),
            {(0, 1), (1, 4), (4, 5), (5, 5), (2, 2), (3, 6), (6, 7)},
        )

    def test_priorities_follow_torchrls_calls_and_are_dumped(self):
        rows = steps(4).to_tensordict()
        ours = tdict.ReplayBuffer(2, rows[0], prioritized=True)
        buffer = tdict.torchrl.ReplayBuffer(ours, alpha=0.5, beta=1, eps=0)

        def weights(source=ours):
            sample = source.sample(200)
            return dict(zip(sample["step"], sample["priority_weight"], strict=True))

        buffer.extend(rows[:2].set("td_error", torch.tensor([1.0, 4.0])))
        self.assertEqual(weights(), {0: 1, 1: 0.5})
        sample = buffer.sample(50)
        self.assertEqual(set(sample["priority_weight"].tolist()), {1, 0.5})
        buffer.add(rows[2].set("td_error", torch.tensor(16.0)))
        buffer.update_tensordict_priority(sample.set("td_error", torch.ones(50, 1)))
        self.assertEqual(weights(), {1: 1, 2: 0.25})
        buffer.update_priority(1, 64)
        buffer.dumps(self.temp / "saved")
        self.assertEqual(weights(tdict.ReplayBuffer.open(self.temp / "saved")), {1: 0.5, 2: 1})


if __name__ == "__main__":
    unittest.main()
