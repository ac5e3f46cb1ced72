"""What one pass of the network says about a batch."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.losses.objective import Objective
from lfmmi.models.base import Model, Outputs

logger = logging.getLogger(__name__)


class Scored(NamedTuple):
    outputs: Outputs
    objectives: dict[str, Objective]
    first: Objective  # That of the output that is decoded.
    log_posterior: Tensor | None  # (batch,); None if the model has no perplexity.


def score_batch(model: Model, batch: Batch) -> Scored:
    outputs = model.infer(batch)
    objectives = model.objectives(outputs, batch)
    first = next(iter(objectives.values()))
    whole = batch.frame_weights is None  # A chunk has no transcript of its own.
    defined = whole and model.why_no_perplexity() is None
    posterior = model.log_posterior(outputs, batch, first) if defined else None
    return Scored(outputs, objectives, first, posterior)


@contextmanager
def evaluating(batch: Batch) -> Iterator[None]:
    """Float32 whatever the training precision, so that a checkpoint has one set of figures."""
    with naming_on_failure(batch), torch.autocast(batch.features.device.type, enabled=False):
        yield


@contextmanager
def naming_on_failure(batch: Batch) -> Iterator[None]:
    try:
        yield
    except Exception:
        shape = " x ".join(map(str, batch.features.shape))
        logger.error("This batch failed (%s): %s", shape, " ".join(batch.ids))
        raise
