"""torchmetrics that sum over the whole corpus and all ranks, and divide only at the end."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.metrics.error_rate import WordErrorRate
    from lfmmi.metrics.likelihood import LogProb, WordPerplexity

__all__ = ["LogProb", "WordErrorRate", "WordPerplexity"]

__getattr__ = lazy_exports(
    __name__,
    {
        "LogProb": "lfmmi.metrics.likelihood",
        "WordErrorRate": "lfmmi.metrics.error_rate",
        "WordPerplexity": "lfmmi.metrics.likelihood",
    },
)
