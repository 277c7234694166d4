"""Dicts and batches on a GPU.

Without one, the extension uses the stand-in for the driver, and the three calls of torch that need
a GPU are replaced. from_dlpack() then reads the device on the consumer's stream, as a kernel would.
"""

import ctypes
import itertools
import pickle
import subprocess
import sys
import types
import unittest
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from unittest import mock

import numpy as np
import tdict
import torch

from python.tests.support import Case, arrays, steps


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", c_uint8 * 4),
        ("shape", ctypes.POINTER(c_int64)),
    )


class StandIn:
    def __init__(self):
        self.driver = ctypes.CDLL("testing/cuda/libcuda.so.1")
        self.context, self.current, self.side = c_void_p(), c_void_p(), c_void_p()
        self.driver.cuInit(0)
        self.driver.cuDevicePrimaryCtxRetain(byref(self.context), 0)
        self.driver.cuCtxPushCurrent_v2(self.context)
        for stream in (self.current, self.side):
            self.driver.cuStreamCreate(byref(stream), 1)
        for name, stream in [("current_stream", self.current), ("Stream", self.side)]:
            found = types.SimpleNamespace(cuda_stream=stream.value)
            mock.patch.object(torch.cuda, name, return_value=found).start()
        # The extension keeps the real function for its tensors on the CPU.
        steps(framework="torch")["obs"]
        mock.patch.object(torch, "from_dlpack", self.read).start()

    def read(self, capsule):
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = c_void_p, [ctypes.py_object, ctypes.c_char_p]
        tensor = DLTensor.from_address(pointer(capsule, b"dltensor"))
        assert tuple(tensor.device) == (2, 0), "it must be on the first CUDA device"
        kind = {0: "i", 2: "f", 6: "b"}[tensor.dtype[0]]
        array = np.empty(tensor.shape[: tensor.ndim], f"{kind}{tensor.dtype[1] // 8}")
        host, size, event = c_void_p(array.ctypes.data), c_size_t(array.nbytes), c_void_p()
        self.driver.cuMemHostRegister_v2(host, size, 0)
        self.driver.cuMemcpyDtoHAsync_v2(host, c_void_p(tensor.data), size, self.current)
        self.driver.cuEventCreate(byref(event), 0)
        self.driver.cuEventRecord(event, self.current)
        self.driver.cuEventSynchronize(event)
        self.driver.cuEventDestroy_v2(event)
        self.driver.cuMemHostUnregister(host)
        return torch.from_numpy(array)


def setUpModule():
    if not torch.cuda.is_available():
        StandIn()


class CudaTest(Case):
    def test_a_file_goes_to_the_device_with_its_values_and_nested_leaves(self):
        parts = [torch.arange(size * 2.0).view(size, 2) for size in (2, 0, 1)]
        data = steps(3)
        data["task"] = "lift"
        data["jagged"] = torch.nested.nested_tensor(parts, layout=torch.jagged)
        data["strided"] = torch.nested.nested_tensor(parts)
        tdict.save(data, self.temp / "data.h5")
        with tdict.open(self.temp / "data.h5") as saved:
            found = saved.to("cuda")
        self.assertEqual(found["next"]["obs"].tolist(), arrays(3)["next"]["obs"].tolist())
        self.assertEqual(found["task"], "lift")
        for components in (found["jagged"].unbind(), found["strided"]):
            self.assertEqual([each.tolist() for each in components], [p.tolist() for p in parts])

    def test_a_loader_gives_its_batches_on_the_device_and_resumes(self):
        options = {"batch_size": 4, "seed": 1, "windows": {"step": (1, 0)}}
        expected = [batch["step"].tolist() for batch in tdict.Loader(steps(30), **options)]
        loader = tdict.Loader(steps(30), **options, device="cuda:0")
        found = list(itertools.islice(loader, 3))
        resumed = tdict.Loader(steps(30), **options, device=0)
        resumed.load_state_dict(pickle.loads(pickle.dumps(loader)).state_dict())
        self.assertEqual([batch["step"].tolist() for batch in [*found, *resumed]], expected)
        self.assertEqual(found[0]["mask"]["step"].dtype, torch.bool)

    def test_a_transform_runs_on_the_host_first(self):
        loader = tdict.Loader(
            steps(), 3, shuffle=False, device="cuda", transform=lambda rows: {"x": rows["step"] * 2}
        )
        self.assertEqual([batch["x"].tolist() for batch in loader], [[0, 2, 4], [6, 8, 10]])

    def test_a_device_that_cannot_be_used_says_why(self):
        self.assertRaisesRegex(ValueError, "'cpu'", steps().to, "cpu")
        self.assertRaisesRegex(RuntimeError, "no device 99", steps().to, "cuda:99")
        program = "import tdict; tdict.Dict().to('cuda:99')"
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
        self.assertIn(b"RuntimeError: CUDA is unavailable", result.stderr)


if __name__ == "__main__":
    unittest.main()
