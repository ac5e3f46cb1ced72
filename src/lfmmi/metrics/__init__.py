"""torchmetrics that sum over the whole corpus and all ranks, and divide only at the end."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfmmi.metrics.error_rate import WordErrorRate
    from lfmmi.metrics.likelihood import LogProb, WordPerplexity

__all__ = ["LogProb", "WordErrorRate", "WordPerplexity"]

_MODULES = {"LogProb": "likelihood", "WordErrorRate": "error_rate", "WordPerplexity": "likelihood"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
