"""Trains a small policy that predicts chunks of actions, from a robomimic-style file.

tools/bazel run //examples:action_chunks -- /tmp/demos.hdf5
"""

import argparse

import tdict
import torch

CHUNK = 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="the HDF5 file of demonstrations")
path = parser.parse_args().file

demos = tdict.open_episodes(path, "data/*", keys=["obs", "actions"], framework="torch")
steps = demos["steps"]
stats = steps["obs"].stats()
keys = [key for key, mean in stats["mean"].items() if mean.ndim == 1]  # No images.
mean, std = (torch.cat([stats[name][key] for key in keys]).float() for name in ("mean", "std"))

windows: dict[str | tuple[str, ...], tuple[int, int]] = {"obs": (1, 0), "actions": (0, CHUNK - 1)}
loader = tdict.Loader(steps.select("actions", *[("obs", key) for key in keys]), 64, windows=windows)
outputs = CHUNK * steps[0]["actions"].numel()
policy = torch.nn.Sequential(
    torch.nn.Linear(2 * len(mean), 256), torch.nn.ReLU(), torch.nn.Linear(256, outputs)
)
optimizer = torch.optim.Adam(policy.parameters())

for epoch in range(10):
    total = 0.0
    for batch in loader:
        obs = torch.cat([batch["obs", key].float() for key in keys], dim=-1)
        chunk = policy(((obs - mean) / std.clamp(min=1e-6)).flatten(1)).view_as(batch["actions"])
        # The mask leaves out the steps that lie past the end of an episode.
        loss = (chunk - batch["actions"])[batch["mask", "actions"]].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.5f}")
