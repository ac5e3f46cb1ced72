"""From text to tokens and graphs: units, lexicons, topologies and language models."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.lang.config import LangConfig
    from lfmmi.lang.lang import Lang
    from lfmmi.lm.estimate import estimate_lm

__all__ = ["Lang", "LangConfig", "estimate_lm"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Lang": "lfmmi.lang.lang",
        "LangConfig": "lfmmi.lang.config",
        "estimate_lm": "lfmmi.lm.estimate",
    },
)
