"""Turns covariates into inputs of the head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oncofed.data.columns.covariates import Covariate

MEAN, DEVIATION = "covariates.mean", "covariates.deviation"  # as they are stored


class Covariates(nn.Module):
    """Encodes a number standardised, a category as one-hot, and a blank as zeros and a flag."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, columns: Sequence[Covariate]) -> None:
        super().__init__()
        self.columns, self.width = tuple(columns), sum(column.width for column in columns)
        if columns:  # a model without any stores nothing for them
            self.register_buffer("mean", torch.zeros(len(columns)))
            self.register_buffer("deviation", torch.ones(len(columns)))

    def forward(self, values: Tensor) -> Tensor:
        """Encodes (examples, columns), with NaN for a blank, as (examples, width)."""
        parts = [values[:, :0]]
        for place, column in enumerate(self.columns):
            value = values[:, place : place + 1]
            if column.categories:
                parts.append((value == torch.arange(len(column.categories)).to(value)).float())
            else:
                standardised = (value - self.mean[place]) / self.deviation[place]
                parts.append(torch.where(value.isnan(), 0, standardised))
            parts.append(value.isnan().float())
        return torch.cat(parts, dim=1)
