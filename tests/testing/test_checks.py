import random

import pytest
import torch

from oncofed.algorithms.registry import SHIPPED
from oncofed.methods import Method, Server, Tensors
from oncofed.testing import check_method


class Reshaping(Method):
    def step(self, server, total):
        return Server((server.weights + total.mean_delta).map(torch.Tensor.float))


class InPlace(Method):
    def step(self, server, total):
        for name, weight in server.weights.items():
            weight += total.mean_delta[name]
        return server


class Unseeded(Method):
    def step(self, server, total):
        return Server(server.weights + random.random() * total.mean_delta)


class Favouring(Method):
    needs_single_updates = True

    def step(self, server, total):
        first = total.singles[0]
        return Server(server.weights + first.upload.part("delta") / first.images)


class Unweighted(Method):
    def step(self, server, total):
        return Server(server.weights + 0.03 * total.sums.part("delta"))


class Forgetful(Method):
    def upload(self, work, memory, next_memory):
        return Tensors.join(delta=work.delta)


class Bare(Method):
    def step(self, server, total):
        return server.weights + total.mean_delta


class Stateful(Method):
    def step(self, server, total):
        self.last = total


class Shrinking(Method):
    def step(self, server, total):
        return Server(0.9 * server.weights + total.mean_delta)


class Changeable(Method):
    def upload(self, work, memory, next_memory):
        return Tensors.join(delta=work.images * work.delta, **{f"of_{work.images}": 1})


class Noisy(Method):
    def start(self, weights):
        return Server(weights, weights.map(torch.randn_like))

    def upload(self, work, memory, next_memory):
        return Tensors.join(delta=work.images * work.delta + 1e-4 * float(torch.randn(())))

    def step(self, server, total):
        noise = server.memory.map(lambda scale: 1e-4 * scale * torch.randn_like(scale))
        return Server(server.weights + total.mean_delta + noise, server.memory)


@pytest.mark.parametrize("method", [*SHIPPED, Noisy])
def test_every_shipped_method_passes_the_checks_that_a_users_does(method):
    assert check_method(method) is None


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (Reshaping, "names, shapes or types"),
        (InPlace, "in place"),
        (Unseeded, "stopped and resumed"),
        (Favouring, "another order"),
        (Unweighted, "misses the optimum"),
        (Forgetful, "misses the optimum"),
        (Bare, "return Server"),
        (Stateful, "(?s:.*)nothing is stored in `self`"),
        (Shrinking, "misses the optimum"),
        (Changeable, "differ from round to round"),
    ],
)
def test_each_check_catches_its_fault(method, fault):
    with pytest.raises(AssertionError, match=f"{method.__name__} .*{fault}"):
        check_method(method)
