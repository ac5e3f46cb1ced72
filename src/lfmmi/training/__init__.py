"""The LightningModule, for `lfmmi train` or a Trainer of your own."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.training.module import SpeechModule

__all__ = ["SpeechModule"]

__getattr__ = lazy_exports(__name__, {"SpeechModule": "lfmmi.training.module"})
