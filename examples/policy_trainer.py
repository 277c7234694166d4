"""Trains a linear policy, saves each version for policy_server.cc, and asks that for an action.

tools/bazel run //examples:policy_trainer -- /tmp/policy
"""

import argparse
import time

import tdict
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", help="the path that the server was given")
name = parser.parse_args().name

torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

with tdict.Channel.connect(f"{name}.sock") as server:
    for _ in range(5):
        for obs in torch.randn(10, 64, 2):
            optimizer.zero_grad()
            (model(obs) - obs.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
        # The save is atomic, so the server never sees half of it.
        weights = {**model.state_dict(), "version": str(time.time_ns())}
        tdict.save(weights, f"{name}.safetensors", overwrite=True)

        server.send({"obs": torch.tensor([2.0, 3.0])})
        reply = server.receive()
        assert reply["version"] == weights["version"]
        print(f"the server says that 2 + 3 = {reply['action'][0]:.3f}")
