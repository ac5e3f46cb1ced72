"""torchmetrics that sum over the whole corpus and all ranks, and divide only at the end."""

from lfmmi.metrics.error_rate import WordErrorRate
from lfmmi.metrics.likelihood import LogProb, WordPerplexity

__all__ = ["LogProb", "WordErrorRate", "WordPerplexity"]
