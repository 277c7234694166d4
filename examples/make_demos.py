"""Writes a small file of made-up demonstrations in robomimic's layout, to try the recipes on.

tools/bazel run //examples:make_demos -- /tmp/demos.hdf5
"""

import argparse

import numpy as np
import tdict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="the HDF5 file to create")
path = parser.parse_args().file

random = np.random.default_rng(0)
demos = {}
for number in range(50):
    # A hand moves a tenth of the remaining way to its goal in each step.
    start, goal = random.normal(size=(2, 1, 3)).astype(np.float32)
    steps = np.arange(random.integers(30, 60), dtype=np.float32)[:, None]
    hand = goal + (start - goal) * 0.9**steps
    obs = {"hand": hand, "goal": np.broadcast_to(goal, hand.shape)}
    demos[f"demo_{number}"] = {"obs": obs, "actions": 0.1 * (goal - hand)}
tdict.save({"data": demos}, path)
