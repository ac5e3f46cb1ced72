"""Passes of a model over a set of batches, as Kaldi makes them to combine models."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.models.base import Model
from lfmmi.support.torch_compat import AnyBatchNorm


class TotalObjective(NamedTuple):
    """What `total_objective` returns.

    Attributes:
        value: the summed log-probability and l2 term of every named output.
        weight: the number of frames that were summed over.
        gradient: the gradient of `value`, by parameter name, if it was asked for.
    """

    value: float
    weight: float
    gradient: dict[str, Tensor] | None


def total_objective(
    model: Model, batches: Iterable[Batch], *, gradient: bool = False
) -> TotalObjective:
    """Sum the objective over `batches`, in evaluation mode.

    The cross-entropy branch, the out-of-range penalty and frame weights take no part, so the
    gradient is the derivative of the value. The parameters' own `.grad` is left alone.
    """
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    sums = {name: torch.zeros_like(p) for name, p in parameters.items()} if gradient else None
    value = weight = 0.0
    with evaluating(model), torch.set_grad_enabled(gradient):
        for batch in _real_batches(model, batches):
            if batch.frame_weights is not None:
                batch.frame_weights = torch.ones_like(batch.frame_weights)
            total = torch.zeros((), dtype=torch.float64, device=batch.features.device)
            for objective in model.objectives(model.infer(batch), batch).values():
                total = total + objective.log_prob[objective.valid].double().sum()
                total = total + objective.terms.get("l2", 0.0)
                weight += float(objective.num_frames[objective.valid].sum())
            value += total.item()
            if sums is not None:
                parts = torch.autograd.grad(total, [*parameters.values()], materialize_grads=True)
                for summed, part in zip(sums.values(), parts, strict=True):
                    summed += part
    return TotalObjective(value, weight, sums)


@torch.no_grad()
def recompute_batch_statistics(model: Model, batches: Iterable[Batch]) -> None:
    """Replace every batch norm's statistics by their mean over the frames of `batches`."""
    norms = {norm: norm.momentum for norm in model.modules() if isinstance(norm, AnyBatchNorm)}
    if not norms:
        return
    seen = 0
    # Dropout stays off: the statistics are for a network that runs without it.
    with evaluating(model):
        for batch in _real_batches(model, batches):
            frames = int(batch.lengths.sum())
            seen += frames
            for norm in norms:
                # The first batch has momentum 1, which discards the old statistics.
                norm.train().momentum = frames / max(seen, 1)
            model.infer(batch)
    for norm, momentum in norms.items():
        norm.momentum = momentum


def _real_batches(model: Model, batches: Iterable[Batch]) -> Iterator[Batch]:
    device = next(model.parameters()).device
    return (batch.to(device) for batch in batches if not batch.filler)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(training)
