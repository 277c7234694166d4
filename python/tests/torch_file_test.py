"""The files of torch.save, to and from real PyTorch."""

import argparse
import collections
import os
import shutil
import unittest
import zipfile

import numpy as np
import tdict
import torch

import tensordict
from python.tests.random_dicts import assert_same, convert, random_tree, to_tdict
from python.tests.support import Case, steps

FORMS = [
    {},
    {"pickle_protocol": 4},
    {"pickle_protocol": 5},
    {"_use_new_zipfile_serialization": False},
    {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
]


class MakesADirectory:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class TorchFileTest(Case):
    def setUp(self):
        super().setUp()
        self.path = self.temp / "data.pt"

    def through_torch(self, value, framework="numpy", **form):
        self.path.unlink(missing_ok=True)
        torch.save(value, self.path, **form)
        return tdict.open(self.path, framework=framework)

    def test_random_dicts_of_tensors_or_arrays_come_from_torch_unchanged(self):
        for seed in range(40):
            tree = random_tree(np.random.default_rng(seed), seed % 4)
            form = FORMS[seed % len(FORMS)]
            for make in (torch.from_numpy, np.asfortranarray):
                with self.subTest(seed=seed, make=make):
                    assert_same(self, self.through_torch(convert(tree, make), **form), tree)

    def test_random_dicts_go_to_torch_unchanged(self):
        for seed in range(40):
            tree = random_tree(np.random.default_rng(seed), seed % 4)
            tdict.save(to_tdict(tree, seed % 4), self.path, overwrite=True, sync=False)
            assert_same(self, torch.load(self.path, weights_only=True, mmap=True), tree)
            self.assertEqual(tdict.open(self.path).batch_size, (seed % 4,))

    def test_bare_tensors_of_the_newer_dtypes_go_both_ways(self):
        for dtype in [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]:
            tensor = torch.arange(6.0).to(dtype)
            tdict.save(self.through_torch(tensor, "torch"), self.temp / "ours.pt", overwrite=True)
            found = torch.load(self.temp / "ours.pt", weights_only=True, mmap=True)
            self.assertEqual((found.dtype, found.float().tolist()), (dtype, [0, 1, 2, 3, 4, 5]))

    def test_a_callable_in_the_pickle_is_not_called(self):
        for form in FORMS:
            saved = {"trap": MakesADirectory(self.temp / "made"), "x": torch.ones(2)}
            found = self.through_torch(saved, **form)
            self.assertIn("mkdir", found["trap"].description)
            self.assertEqual(found["x"].tolist(), [1, 1])
            tdict.verify(self.path)
        self.assertFalse((self.temp / "made").exists())
        torch.save(saved, self.temp / "control.pt")
        torch.load(self.temp / "control.pt", weights_only=False)
        self.assertTrue((self.temp / "made").exists())

    def test_a_training_checkpoint_keeps_what_is_data(self):
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(4, 3)).sum().backward()
        optimizer.step()
        tagged = torch.ones(1)
        tagged.note = "mine"
        saved = {
            "state_dict": model.state_dict(keep_vars=True),
            "optimizer_states": [optimizer.state_dict()],
            "hyper_parameters": {"lr": np.float32(0.5), "args": argparse.Namespace(a=1)},
            "milestones": collections.Counter([3, 3]),
            "shape": torch.Size([2, 3]),
            "tagged": tagged,
            torch.float32: tagged,
            "conjugate": torch.tensor([1j]).conj(),
        }
        for form in FORMS:
            found = self.through_torch(saved, "torch", **form)
            self.assertTrue(torch.equal(found["state_dict", "0.weight"], model[0].weight))
            state = found["optimizer_states", "0"]
            self.assertEqual(state["state", "1", "step"].item(), 1)
            self.assertEqual(state["param_groups"][0]["betas"], [0.9, 0.999])
            self.assertEqual(found["hyper_parameters", "lr"], 0.5)
            self.assertEqual(found["hyper_parameters", "args"].description, "argparse.Namespace")
            self.assertEqual((found["milestones"], found["shape"]), ({"3": 2}, [2, 3]))
            self.assertEqual(found["tagged"].item() + found["torch.float32 6"].item(), 2)
            self.assertIn("resolve_conj", found["conjugate"].description)

    def test_tensordicts_keep_their_batch_sizes_names_and_values(self):
        data = steps(4).to_tensordict().refine_names("time")
        data["tag"] = tensordict.NonTensorStack(*"abcd")
        data["task"] = "lift"
        lazy = tensordict.lazy_stack([row.clone() for row in data.unbind(0)])
        for saved in [data, data.consolidate(metadata=True), lazy]:
            found = self.through_torch({"data": saved})["data"]
            self.assert_rows(found, range(4))
            self.assertEqual((found[2]["tag"], found[1]["task"]), ("c", "lift"))
            self.assertEqual(found.names, (None,) if saved is lazy else ("time",))

    def test_a_file_that_was_zipped_again_reads_and_one_without_checksums_is_unchecked(self):
        torch.save({"x": torch.arange(99)}, self.path)
        zipfile.ZipFile(self.path).extractall(self.temp / "unpacked")
        again = shutil.make_archive(self.temp / "again", "zip", self.temp / "unpacked")
        self.assertEqual(tdict.open(again)["x"].tolist(), list(range(99)))
        torch.serialization.set_crc32_options(False)
        self.addCleanup(torch.serialization.set_crc32_options, True)
        torch.save({"x": torch.arange(99)}, self.path)
        self.assertEqual(tdict.verify(self.path).differing, [])

    def test_torchscript_is_refused_by_name(self):
        torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(self.path)
        self.assertRaisesRegex(Exception, "TorchScript", tdict.open, self.path)


if __name__ == "__main__":
    unittest.main()
