"""Fits a model of the pendulum to the replay buffer that the actors are filling.

With that model it trains a policy that brakes the pendulum, and publishes its weights to them.

tools/bazel run //examples:learner -- /tmp/replay
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import tdict
import torch


def count_torn(rows: tdict.Dict) -> int:
    keys = ["obs", "action", ("next", "obs"), ("next", "reward")]
    words = torch.cat([rows[key] for key in keys], dim=1).view(torch.int32).numpy()
    check = np.bitwise_xor.reduce(words, axis=1) ^ rows["policy_version"].numpy()
    return int((check != rows["check"].numpy()).sum())


def open_when_filled(path: Path) -> tdict.ReplayBuffer:
    for _ in range(600):
        if path.exists():
            buffer = tdict.ReplayBuffer.open(path, framework="torch")
            if len(buffer) >= 1000:
                return buffer
        time.sleep(0.1)
    raise SystemExit(f"no actors are filling {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    path = os.environ.get("BUILD_WORKING_DIRECTORY", ".") / arguments.directory
    buffer = open_when_filled(path)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    gains = torch.zeros(3, requires_grad=True)
    policy_optimizer = torch.optim.Adam([gains], lr=0.01)
    weights = tdict.Publisher({"gains": gains.detach()}, f"{path}.weights")
    first_id, sampled, torn = buffer.next_id, 0, 0
    losses: list[float] = []
    while len(losses) < arguments.steps:
        rows = buffer.sample(256)
        sampled += len(rows)
        torn += count_torn(rows)
        change = model(torch.cat([rows["obs"], rows["action"]], dim=1))
        loss = torch.nn.functional.mse_loss(rows["obs"] + change, rows["next", "obs"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

        action = torch.tanh(rows["obs"] @ gains)[:, None]
        next_obs = rows["obs"] + model(torch.cat([rows["obs"], action], dim=1))
        policy_optimizer.zero_grad()
        next_obs[:, 2].square().mean().backward()
        policy_optimizer.step()
        version = weights.publish({"gains": gains.detach()})
    weights.close()

    print(f"sampled {sampled} rows while {buffer.next_id - first_id} were appended; {torn} torn")
    print(f"the loss went from {losses[0]:.5f} to {losses[-1]:.5f}")
    newest = int(buffer.sample(1000)["policy_version"].max())
    print(f"the actors have used version {newest} of {version} of the weights")
    raise SystemExit(torn > 0)


if __name__ == "__main__":
    main()
