"""The one step of validation and testing: score a batch, decode it, and add it to the metrics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lfmmi.batch import Batch, naming_on_failure
from lfmmi.formats.results import Transcription
from lfmmi.losses.objective import Objective
from lfmmi.metrics import LogProb, WordErrorRate, WordPerplexity
from lfmmi.metrics.diagnostics import ChainDiagnostics
from lfmmi.models.base import Model, Outputs
from lfmmi.recognizer.searches import Search
from lfmmi.support.distributed import gathered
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


class SplitMetrics(nn.Module):
    """The metrics of one data set, over all ranks."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.log_prob = LogProb()
        self.word_ppl = WordPerplexity()
        self.token_ppl = WordPerplexity()
        self.wer = WordErrorRate()
        self.diagnostics = ChainDiagnostics(model.output_names)
        self._terms: dict[str, LogProb] = {}  # The model's further terms, likewise per frame.

    def update(self, batch: Batch, scored: ScoredBatch) -> None:
        total = scored.total
        self.log_prob.update(total.log_prob, total.num_frames, total.valid)
        if scored.log_posterior is not None:
            words = [len(text.split()) for text in batch.texts]
            self.word_ppl.update(scored.log_posterior, words, total.valid)
            if batch.target_lengths is not None:
                self.token_ppl.update(scored.log_posterior, batch.target_lengths, total.valid)
        if scored.transcriptions is not None:
            self.wer.update([found.text for found in scored.transcriptions], scored.references)
        if batch.numerators is not None:
            for name in scored.objectives.keys() & self.diagnostics.outputs:
                self.diagnostics.update(scored.objectives[name], name)
        frames = (total.num_frames * total.valid).sum()
        for name, term in total.terms.items():
            self._term(name).update(term.reshape(1), frames.reshape(1))

    def compute(self) -> dict[str, float]:
        """The metrics that are defined. Every rank must call it."""
        metrics = {
            name: getattr(self, name) for name in ("log_prob", "word_ppl", "token_ppl", "wer")
        }
        values = {name: float(metric.compute()) for name, metric in metrics.items()}
        for output, sums in self.diagnostics.compute().items():
            values |= {f"{output}/{name}": value for name, value in sums.items()}
        # A rank that had no utterances has seen no terms.
        for name in sorted(set(gathered(self._terms))):
            values.setdefault(name, float(self._term(name).compute()))
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def _term(self, name: str) -> LogProb:
        if name not in self._terms:
            self._terms[name] = LogProb().to(self.log_prob.device)
        return self._terms[name]
