"""Teaches the actors to swing a pendulum up, by Q-learning with priorities and n-step returns.

It samples the replay buffer that they are filling, and publishes its weights to them. If it is
killed, it goes on from its last checkpoint.

tools/bazel run //examples:learner -- /tmp/replay
"""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import tdict
import torch
from torch import nn

from tensordict import TensorDict

# The row of pendulum.h.
ROW = {"obs": np.zeros(3, "f4"), "action": 0, "reward": np.float32(0), "done": False, "updates": 0}
STEPS = 4
DISCOUNTS = 0.97 ** torch.arange(STEPS + 1)


def errors_of(rows: tdict.Dict, model: nn.Module, target: nn.Module) -> torch.Tensor:
    """How far the value of each drawn step is from its n-step return."""
    obs = rows["obs"]
    # Near the end of an episode there are fewer steps, and the last observation is repeated.
    is_real = rows["mask", "obs"][:, 1:]
    with torch.no_grad():
        later = target(obs[:, -1]).gather(1, model(obs[:, -1]).argmax(1, keepdim=True))[:, 0]
    returns = (rows["reward"] * is_real) @ DISCOUNTS[:-1] + DISCOUNTS[is_real.sum(1)] * later
    values = model(obs[:, 0]).gather(1, rows["action"][:, None])[:, 0]
    # The last step of an episode has no next observation to learn from.
    return (values - returns) * is_real[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--updates", type=int, default=8000)
    arguments = parser.parse_args()
    path = os.environ.get("BUILD_WORKING_DIRECTORY", ".") / arguments.directory
    buffer = tdict.ReplayBuffer(
        100_000, ROW, path=path, prioritized=True, open_if_exists=True, framework="torch"
    )

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(
        nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    updates = torch.tensor(0)
    # It shares its memory with the model and with `updates`.
    state = TensorDict.from_module(model).data.clone(recurse=False).set("updates", updates)
    checkpoint = Path(f"{path}.safetensors")
    if checkpoint.exists():
        state.update_(tdict.open(checkpoint).to_tensordict())
    print(f"starting at update {updates}, with {len(buffer)} steps", flush=True)

    buffer.cursor(2000).wait()
    target = copy.deepcopy(model)
    with tdict.Publisher(state, f"{path}.weights") as weights:
        while updates < arguments.updates:
            rows = buffer.sample(
                128,
                windows={"obs": (0, STEPS), "reward": (0, STEPS - 1)},
                done_key="done",
                beta=0.5,
                id_key="id",
            )
            errors = errors_of(rows, model, target)
            optimizer.zero_grad()
            (rows["priority_weight"] * errors.square()).mean().backward()
            optimizer.step()
            buffer.update_priorities(rows["id"], (errors.abs() + 0.01) ** 0.6)
            updates += 1
            if updates % 50 == 0:
                target.load_state_dict(model.state_dict())
                weights.publish(state)
            if updates % 500 == 0:
                tdict.save(state, checkpoint, overwrite=True)
                reward = buffer.cursor(buffer.next_id - 2000).read()["reward"].mean()
                print(f"update {updates}: the actors' mean reward is {reward:.2f}", flush=True)


if __name__ == "__main__":
    main()
