"""The figures of one data set at a validation."""

import math

from torch import nn

from lfmmi.batch import Batch
from lfmmi.metrics import LogProb, WordErrorRate, WordPerplexity
from lfmmi.metrics.diagnostics import ChainDiagnostics
from lfmmi.models.base import Model
from lfmmi.training.scoring import Scored


class Validation(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.log_prob = LogProb()
        self.word_ppl = WordPerplexity()
        self.token_ppl = WordPerplexity()
        self.wer = WordErrorRate()
        self.diagnostics = ChainDiagnostics(model.output_names)

    def update(self, batch: Batch, scored: Scored, hypotheses: list[str] | None) -> None:
        first = scored.first
        self.log_prob.update(first.log_prob, first.num_frames, first.valid)
        if scored.log_posterior is not None:
            words = [len(text.split()) for text in batch.texts]
            self.word_ppl.update(scored.log_posterior, words, first.valid)
            if batch.target_lengths is not None:
                self.token_ppl.update(scored.log_posterior, batch.target_lengths, first.valid)
        if hypotheses is not None:
            self.wer.update(hypotheses, batch.texts)
        if batch.numerators is not None:
            for name, objective in scored.objectives.items():
                if name in self.diagnostics.outputs:
                    self.diagnostics.update(objective, name)

    def finish(self) -> tuple[dict[str, float], list[str]]:
        """Return the defined figures over all ranks, and Kaldi's lines, and start afresh."""
        metrics = [self.log_prob, self.word_ppl, self.token_ppl, self.wer]
        names = ["log_prob", "word_ppl", "token_ppl", "wer"]
        figures = {
            name: float(metric.compute()) for name, metric in zip(names, metrics, strict=True)
        }
        for output, values in self.diagnostics.compute().items():
            figures |= {f"{output}/{name}": value for name, value in values.items()}
        lines = self.diagnostics.lines()
        for metric in (*metrics, self.diagnostics):
            metric.reset()
        return {name: value for name, value in figures.items() if not math.isnan(value)}, lines
