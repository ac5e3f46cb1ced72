"""From text to tokens and graphs: units, lexicons, topologies and language models."""

from typing import TYPE_CHECKING, Any

from lfmmi.lang.config import LangConfig
from lfmmi.lang.ngram_estimate import estimate_lm

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

__all__ = ["Lang", "LangConfig", "estimate_lm"]


def __getattr__(name: str) -> Any:
    if name != "Lang":
        raise AttributeError(f"module 'lfmmi.lang' has no attribute {name!r}")
    from lfmmi.lang.lang import Lang  # On first use, so that `lfmmi lm` starts without torch.

    return Lang
