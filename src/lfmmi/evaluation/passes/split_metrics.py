"""The metrics that a Trainer's validation and test loops log."""

import math

from torch import nn

from lfmmi.batch import Batch
from lfmmi.evaluation.passes.step import ScoredBatch
from lfmmi.metrics import LogProb, WordErrorRate, WordPerplexity
from lfmmi.metrics.diagnostics import ChainDiagnostics
from lfmmi.models.base import Model
from lfmmi.support.distributed import gathered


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
            self.diagnostics.update_outputs(scored.objectives)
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
