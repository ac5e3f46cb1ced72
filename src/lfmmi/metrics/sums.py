"""What the metrics share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torchmetrics import Metric


class SummedMetric(Metric):
    """A metric whose states are sums, so that no metric depends on batches or ranks."""

    is_differentiable = False
    full_state_update = False

    def add_sum(self, name: str, dtype: torch.dtype, shape: tuple[int, ...] = ()) -> None:
        self.add_state(name, torch.zeros(shape, dtype=dtype), dist_reduce_fx="sum")

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> Module:
        # Casting a whole model to half precision must move the sums and not round them.
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), exclude_state)

    @property
    def update_called(self) -> bool:
        # A rank that saw nothing still has its zeros to add; torchmetrics would warn about it.
        return True


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide in float64, giving NaN where there is nothing to divide by."""
    return torch.where(denominator > 0, numerator.double() / denominator, torch.nan)
