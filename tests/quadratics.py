"""Problems of one weight, x, whose limits under each method are known in closed form."""

from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.testing.quadratics import Bowl, Quadratics


def problem(name, scale=1):
    curvatures, steps = {
        "A": ((1, 4), (20, 20)),
        "B": ((1, 1), (2, 20)),
        "one step": ((1, 4), (1, 1)),
    }[name]
    return [
        Bowl(3, scale * curvatures[0], 0, steps[0]),
        Bowl(1, scale * curvatures[1], 1, steps[1]),
    ]


class Federation(Quadratics):
    def __init__(self, folder, bowls, **settings):
        super().__init__(folder, bowls, {"x": ()}, **{"mu": 1, "alpha": 1} | settings)

    def path(self, rounds):
        """x after each round."""
        return [weights.number("x") for weights in self.run(rounds)]

    def memories(self):
        last = self.state.last
        return [site.state(last.weights, last.accepted).memory.number("x") for site in self.sites]

    def tamper(self, change):
        self.aggregator.transport = Scripted(self.aggregator.transport, change)


class Scripted:
    """A transport whose sites' replies to `Train` are changed on the way."""

    def __init__(self, inner, change):
        self.inner, self.change, self.members = inner, change, inner.members

    def ask(self, query, sites):
        for site, reply in self.inner.ask(query, sites):
            changed = self.change(site, query, reply) if isinstance(query, queries.Train) else reply
            yield site, Tensors(changed)
