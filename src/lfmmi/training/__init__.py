"""The LightningModule, and the run that `lfmmi train` builds around it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfmmi.training.module import SpeechModule

__all__ = ["SpeechModule"]


def __getattr__(name: str) -> Any:
    # On first use, since it imports the rest of this package.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.module"), name)
