"""Corpora, features and batches. Importing this package loads neither Lhotse nor Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfmmi.data.batching.sampler import LengthSampler
    from lfmmi.data.datamodule import SpeechDataModule
    from lfmmi.data.features import register_features
    from lfmmi.data.sources.kaldi.dataset import ScpDataset
    from lfmmi.data.sources.load import register_corpus

__all__ = [
    "LengthSampler",
    "ScpDataset",
    "SpeechDataModule",
    "register_corpus",
    "register_features",
]

_MODULES = {
    "LengthSampler": "batching.sampler",
    "ScpDataset": "sources.kaldi.dataset",
    "SpeechDataModule": "datamodule",
    "register_corpus": "sources.load",
    "register_features": "features",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
