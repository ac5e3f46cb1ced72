"""Corpora, features and batches. Importing this package loads neither Lhotse nor Lightning."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.audio.features import register_features
    from lfmmi.data.batching.sampler import LengthSampler
    from lfmmi.data.datamodule import SpeechDataModule
    from lfmmi.data.sources.kaldi.dataset import ScpDataset
    from lfmmi.data.sources.load import register_corpus

__all__ = [
    "LengthSampler",
    "ScpDataset",
    "SpeechDataModule",
    "register_corpus",
    "register_features",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "LengthSampler": "lfmmi.data.batching.sampler",
        "ScpDataset": "lfmmi.data.sources.kaldi.dataset",
        "SpeechDataModule": "lfmmi.data.datamodule",
        "register_corpus": "lfmmi.data.sources.load",
        "register_features": "lfmmi.audio.features",
    },
)
