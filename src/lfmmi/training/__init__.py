"""The LightningModule, and the run that `lfmmi train` builds around it."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.training.module import SpeechModule

__all__ = ["SpeechModule"]

__getattr__ = lazy_exports(__name__, {"SpeechModule": "lfmmi.training.module"})
