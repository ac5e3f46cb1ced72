"""What the metrics share."""

import torch
from torch import Tensor
from torchmetrics import Metric

from lfmmi.support.torch_compat import KeepsDtypes


class SummedMetric(KeepsDtypes, Metric):
    """A metric whose states are sums, so that no metric depends on batches or ranks."""

    is_differentiable = False
    full_state_update = False

    def add_sum(self, name: str, dtype: torch.dtype, shape: tuple[int, ...] = ()) -> None:
        self.add_state(name, torch.zeros(shape, dtype=dtype), dist_reduce_fx="sum")

    @property
    def update_called(self) -> bool:
        # A rank that saw nothing still has its zeros to add; torchmetrics would warn about it.
        return True


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide in float64, giving NaN where there is nothing to divide by."""
    return torch.where(denominator > 0, numerator.double() / denominator, torch.nan)
