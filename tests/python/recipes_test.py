"""The Python of the manual, and the examples of docs/recipes.md that have no test elsewhere."""

import contextlib
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import tdict


def example(name, *arguments):
    command = [sys.executable, "-BsP", f"examples/{name}.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


class RecipesTest(unittest.TestCase):
    def setUp(self):
        # The path of a socket must be short.
        self.temp = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/tmp")))

    def test_the_python_of_each_page_runs(self):
        for page in ["README.md", "docs/python.md"]:
            blocks = re.findall(r"^```python\n(.*?)^```", Path(page).read_text(), re.M | re.S)
            self.assertTrue(blocks)
            with self.subTest(page), contextlib.chdir(tempfile.mkdtemp(dir=self.temp)):
                exec(compile("\n".join(blocks), page, "exec"), {})

    def test_a_policy_learns_from_the_made_up_demonstrations(self):
        example("make_demos", self.temp / "demos.hdf5")
        losses = re.findall(r"loss (\S+)", example("action_chunks", self.temp / "demos.hdf5"))
        self.assertLess(float(losses[-1]), float(losses[0]) / 10)

    def test_the_server_follows_the_trainer_and_outlasts_a_bad_file_and_a_bad_request(self):
        name = self.temp / "policy"
        command = ["examples/policy_server", name]
        server = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.addCleanup(server.kill)
        self.assertIn("listening", server.stderr.readline())
        answers = [float(line.split()[-1]) for line in example("policy_trainer", name).splitlines()]
        self.assertEqual(len(set(answers)), 5)
        self.assertAlmostEqual(answers[-1], 5, delta=0.1)

        (self.temp / "junk").write_bytes(b"not weights")
        (self.temp / "junk").replace(f"{name}.safetensors")
        with tdict.Channel.connect(f"{name}.sock") as client:
            client.send({"obs": np.ones(7, np.float32)})
            self.assertRaises(ConnectionError, client.receive)
        with tdict.Channel.connect(f"{name}.sock") as client:
            client.send({"obs": np.array([2, 3], np.float32)})
            self.assertAlmostEqual(client.receive()["action"][0], answers[-1], places=2)

    def test_only_the_consolidated_file_reaches_tensordict_still_jagged(self):
        found = dict(line.split(maxsplit=1) for line in example("choose_format").splitlines())
        self.assertEqual(
            found,
            {
                "data": "tdict: torch.jagged, tensordict: torch.strided",
                "data.mmap": "tdict: torch.jagged, tensordict: torch.jagged",
                "data.tdz": "tdict: torch.jagged, tensordict: torch.strided",
                "data.h5": "tdict: torch.jagged",
            }
            | {f"data.{name}": "refused" for name in ["safetensors", "npz", "pt", "zarr"]},
        )


if __name__ == "__main__":
    unittest.main()
