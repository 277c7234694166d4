"""Leaves as torch tensors and TensorDicts, and the ways in which torch could break them."""

import unittest

import numpy as np
import tdict
import torch
from tdict import _core, _torch

from python.tests.support import Case, steps
from tensordict import LazyStackedTensorDict, NonTensorStack, TensorDict, tensorclass


def mapping_of(tensor):
    """The name of what the tensor's memory is mapped from."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            begin, end = (int(number, 16) for number in line.split()[0].split("-"))
            if begin <= tensor.data_ptr() < end:
                return line.split(maxsplit=5)[-1]
    return ""


class TorchTest(Case):
    def test_every_dtype_goes_in_and_comes_back(self):
        for name in [
            "bool",
            "uint8",
            "uint16",
            "int8",
            "int64",
            "float16",
            "bfloat16",
            "float32",
            "complex64",
            "float8_e5m2",
        ]:
            given = torch.tensor([[0, 1], [1, 1]]).to(getattr(torch, name)).T
            found = tdict.Dict({"x": given}, framework="torch")["x"]
            self.assertEqual((found.dtype, found.tolist()), (given.dtype, given.tolist()))

    def test_writes_through_torch_reach_a_writable_dict(self):
        data = steps(framework="torch")
        view = data[1:]
        data["step"] += 10
        data.to_tensordict()["step"][1] = 0
        self.assertEqual(view["step"].tolist(), [0, 12, 13, 14, 15])
        self.assert_rows(steps()[torch.tensor([3, 1])], [3, 1])

    def test_a_write_to_a_read_only_leaf_reaches_nothing_and_needs_no_copy(self):
        for name in ["data", "data.mmap", "data.h5"]:
            tdict.save(steps(1000), self.temp / name)
            data = tdict.open(self.temp / name, framework="torch")
            for leaf in [data["obs"], data[:1]["obs"], data.to_tensordict()["obs"]]:
                leaf.zero_()
            self.assert_rows(data, range(1000))
            self.assertEqual(name in mapping_of(data["obs"]), name != "data.h5")

    def test_a_leaf_does_not_come_from_a_newer_file_at_its_path(self):
        path = self.temp / "data.mmap"
        tdict.save(steps(1000), path)
        data = tdict.open(path, framework="torch")
        tdict.save(steps(1000)[::-1], path, overwrite=True)
        self.assert_rows(data, range(1000))

    def test_a_reversed_view_goes_to_torch(self):
        self.assert_rows(steps()[::-1].to_tensordict(), range(5, -1, -1))

    def test_the_conj_and_neg_bits_are_resolved(self):
        z = torch.tensor([1 + 2j])
        row = {"conj": z.conj(), "neg": z.conj().imag}
        self.assertTrue(row["conj"].is_conj() and row["neg"].is_neg())
        self.assertEqual(
            {k: v.item() for k, v in tdict.Dict(row).items()}, {"conj": 1 - 2j, "neg": -2}
        )
        for key, expected in [("conj", 1 - 2j), ("neg", -2)]:
            buffer = tdict.ReplayBuffer(1, {key: row[key]})
            self.assertEqual(buffer[buffer.append({key: row[key]})][key].item(), expected)

    def test_a_kept_tensor_survives_resizing_and_sharing(self):
        for move in [lambda t: t.resize_(1 << 24).zero_(), lambda t: t.share_memory_().zero_()]:
            given = torch.ones(1 << 20)
            data = tdict.Dict({"x": given})
            move(given)
            self.assertEqual(data["x"].sum(), 1 << 20)

    def test_a_shared_leaf_is_still_shared_after_a_trip_through_torch_or_numpy(self):
        shared = steps().share()
        for back in [
            tdict.Dict(shared.to_tensordict()[2:]),
            tdict.Dict({"step": shared["step"][2:]}),
        ]:
            self.assertTrue(back.is_shared)
            back["step"][0] += 1
        self.assertEqual(shared["step"][2], 4)

    def test_parameters_go_in_and_sparse_tensors_are_refused(self):
        layer = torch.nn.Linear(2, 1)
        tdict.save(
            {**dict(layer.named_parameters()), "out": layer(torch.ones(2))}, self.temp / "a.mmap"
        )
        self.assertEqual(tdict.open(self.temp / "a.mmap")["weight"].tolist(), layer.weight.tolist())
        for given in [torch.eye(2).to_sparse(), torch.empty(2, device="meta")]:
            self.assertRaisesRegex(TypeError, "sparse", tdict.Dict, {"x": given})

    def test_jagged_leaves_with_equal_offsets_can_be_added(self):
        rows = [torch.ones(2, 3), torch.ones(1, 3)]
        given = torch.nested.nested_tensor(rows, layout=torch.jagged)
        data = tdict.Dict({"a": given, "b": tdict.Nested(rows)}, 2, framework="torch")
        self.assertEqual([row.sum() for row in (data["a"] + data["b"]).unbind()], [12, 6])

    def test_a_tensordict_comes_back_whole(self):
        given = TensorDict(
            {"x": torch.arange(2), "task": "reach", "tag": NonTensorStack("a", "b")},
            [2],
            names=["time"],
        )
        given["agents"] = TensorDict({"id": torch.ones(2, 3)}, [2, 3])
        given["mixed"] = LazyStackedTensorDict(
            TensorDict({"a": torch.ones(1)}), TensorDict({"b": torch.ones(2)})
        )
        tdict.save(given, self.temp / "a.mmap")
        found = tdict.open(self.temp / "a.mmap").to_tensordict()
        self.assertIs(type(found), TensorDict)
        self.assertEqual((found.names, found["agents"].batch_size), (["time"], torch.Size([2, 3])))
        self.assertEqual((found[1]["x"], found[1]["task"], found[1]["tag"]), (1, "reach", "b"))
        self.assertEqual(found["mixed"][1]["b"].tolist(), [1, 1])

    def test_each_library_opens_what_the_other_saved(self):
        tdict.save(steps(), self.temp / "ours")
        theirs = TensorDict.load_memmap(self.temp / "ours")
        self.assert_rows(theirs, range(6))
        self.assert_rows(tdict.Dict(theirs), range(6))
        steps().to_tensordict().memmap(self.temp / "theirs")
        self.assert_rows(tdict.open(self.temp / "theirs"), range(6))

    def test_a_tensorclass_goes_in_as_its_fields(self):
        @tensorclass
        class Step:
            x: torch.Tensor

        self.assertEqual(tdict.Dict(Step(torch.arange(2), batch_size=[2]))[1]["x"], 1)

    def test_a_torch_without_the_exchange_api_works_by_capsules(self):
        _torch.module()
        self.addCleanup(_torch.module.cache_clear)
        self.addCleanup(_torch.module.__wrapped__)
        _core.use_torch(torch.Tensor, None, torch.from_dlpack)
        shared = steps().share()
        back = tdict.Dict(shared.to_tensordict())
        self.assertTrue(np.shares_memory(back["obs"], shared["obs"]))
        self.assert_rows(back, range(6))


if __name__ == "__main__":
    unittest.main()
