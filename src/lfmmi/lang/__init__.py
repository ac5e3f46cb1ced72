"""From text to tokens and graphs: units, lexicons, topologies and language models."""

from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.ngram_estimate import estimate_lm

__all__ = ["Lang", "LangConfig", "estimate_lm"]
