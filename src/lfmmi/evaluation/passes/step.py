"""The one step of validation and testing: score a batch, and decode it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lfmmi.batch import Batch, naming_on_failure
from lfmmi.formats.results import Transcription
from lfmmi.losses.objective import Objective
from lfmmi.models.base import Model, Outputs
from lfmmi.recognizer.searches import Search
from lfmmi.text.words import recase_reference


@dataclass
class ScoredBatch:
    outputs: Outputs
    objectives: dict[str, Objective]
    total: Objective  # With the log-probabilities of the output that is decoded.
    log_posterior: Tensor | None  # (batch,); None if the model has no perplexity.
    transcriptions: list[Transcription] | None  # None if it was not decoded.
    references: Sequence[str]  # The transcripts, in the case that the model writes.


def score_batch(model: Model, batch: Batch, search: Search | None) -> ScoredBatch:
    """In float32 whatever the training precision, so that a checkpoint has one set of metrics."""
    with naming_on_failure(batch), torch.autocast(batch.features.device.type, enabled=False):
        outputs = model.infer(batch)
        objectives = model.objectives(outputs, batch)
        whole = batch.frame_weights is None  # A chunk has no transcript of its own.
        posterior = None
        if whole and model.why_no_perplexity() is None:
            posterior = model.log_posterior(outputs, batch, next(iter(objectives.values())))
        decoded = None if search is None or search.method == "none" else search(outputs)
    references = batch.texts
    if search is not None and decoded is not None:
        pairs = zip(references, decoded, strict=True)
        references = [recase_reference(text, found.text, search.case) for text, found in pairs]
    return ScoredBatch(outputs, objectives, model.total(objectives), posterior, decoded, references)
