"""FedAvg: the sites' updates, averaged by their numbers of images.

McMahan et al., 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data",
https://arxiv.org/abs/1602.05629
"""

from oncofed.algorithms.contract import Method


class FedAvg(Method):
    """Every step is `Method`'s own."""

    title = "FedAvg"
