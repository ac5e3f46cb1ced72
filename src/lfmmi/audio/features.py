"""From samples to features, the same way in training and in use."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.audio import waveform
from lfmmi.audio.reading import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples, resample
from lfmmi.errors import InputError
from lfmmi.support.registry import Registry
from lfmmi.support.settings import check_choice, check_integer, check_number

logger = logging.getLogger(__name__)

Matrix = NDArray[np.float32]
# (samples,) on the scale of 16-bit integers, as in Kaldi, to (frames, dims).
Transform = Callable[[Tensor], Tensor]

WINDOW_SECONDS = 0.025
DEFAULT_DIMS = 40
MAX_DEFAULT_RATE = 16_000
_NOT_COMPUTED = ("auto", "stored", "none")
_WAVEFORM = {
    "dims": waveform.DIMS,
    "sample_rate": waveform.SAMPLE_RATE,
    "frame_shift": waveform.FRAME_SHIFT,
    "normalize": "none",
    "dither": 0.0,
}


@dataclass(frozen=True)
class FeatureConfig:
    """How features are made. `resolve_features` fills in what depends on the corpus.

    Attributes:
        kind: "fbank", "mfcc", a registered kind, "stored" (the corpus's own matrices), or "auto":
            stored if the corpus was loaded with them, else fbank. Plain text resolves to "none".
            "waveform" is the samples, laid out as `lfmmi.audio.waveform` says, and has no settings.
        sample_rate: other audio is resampled. By default the corpus's, up to 16 kHz.
        normalize: "mean" or "mean_variance" of each utterance, or "none". "auto" is "mean", unless
            the corpus normalises, as with `cmvn.scp`: then "corpus_mean" or "corpus_mean_variance".
        dither: noise in 16-bit steps, the same for every call, so digital silence has a level.
        options: further arguments of the kind. For fbank and mfcc, those of Lhotse's layers.
    """

    kind: str = "auto"
    dims: int | None = None
    sample_rate: int | None = None
    frame_shift: float = 0.01
    normalize: str = "auto"
    dither: float = 1.0
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in _NOT_COMPUTED:
            FEATURES[self.kind]  # Refuses an unknown kind.
        check_choice(
            "features.normalize",
            self.normalize,
            ("auto", "mean", "mean_variance", "none", "corpus_mean", "corpus_mean_variance"),
        )
        if self.dims is not None:
            check_integer("features.dims", self.dims, 0 if self.kind == "none" else 1, 100_000)
        if self.sample_rate is not None:
            check_integer(
                "features.sample_rate", self.sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE
            )
        check_number("features.frame_shift", self.frame_shift, 0.001, 1)
        check_number("features.dither", self.dither, 0, 32768)
        if not isinstance(self.options, dict):
            raise InputError(f"features.options is {self.options!r}. Give a mapping.")
        if self.kind == "waveform":
            for key, value in _WAVEFORM.items():
                if getattr(self, key) not in (value, getattr(FeatureConfig(), key)):
                    raise InputError(f"features.kind=waveform takes no features.{key}. Unset it.")
                object.__setattr__(self, key, value)


class Extractor:
    """Resampling, features and normalisation, for one utterance at a time."""

    def __init__(self, config: FeatureConfig) -> None:
        if config.kind in ("stored", "none"):
            what = "stored features" if config.kind == "stored" else "text"
            raise InputError(
                f"The model takes {what}, so it cannot be given audio. "
                "Give it data of that sort, or train one with features.kind=fbank."
            )
        self.sample_rate = config.sample_rate or MAX_DEFAULT_RATE
        self.dims = config.dims or DEFAULT_DIMS
        self.config = replace(
            config,
            kind="fbank" if config.kind == "auto" else config.kind,
            normalize="mean" if config.normalize == "auto" else config.normalize,
            dims=self.dims,
            sample_rate=self.sample_rate,
        )
        self.min_samples = max(WINDOW_SECONDS, config.frame_shift) * self.sample_rate
        self._transform = FEATURES[self.config.kind](self.config)

    def __call__(self, samples: Samples | Tensor, sample_rate: int) -> Tensor:
        """(samples,) in [-1, 1] to (frames, dims). Audio shorter than a window has no frames."""
        check_integer("The sample rate", sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)
        wave = torch.as_tensor(samples).detach().cpu()
        if wave.dim() != 1 or not wave.is_floating_point():
            raise InputError(
                f"Audio must be one channel of floats in [-1, 1], not {wave.dtype} of shape "
                f"{tuple(wave.shape)}."
            )
        scaled = resample(wave.float().numpy(), sample_rate, self.sample_rate) * np.float32(32768)
        if len(scaled) < self.min_samples:
            return torch.zeros(0, self.dims)
        if self.config.dither:
            noise = np.random.default_rng(0).standard_normal(len(scaled), np.float32)
            scaled += np.float32(self.config.dither) * noise
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            features = self._transform(torch.from_numpy(scaled)).float().numpy()
        if features.shape[1:] != (self.dims,):
            raise InputError(
                f"features.kind={self.config.kind} made a matrix of shape {features.shape}, "
                f"but features.dims is {self.dims}."
            )
        return torch.from_numpy(normalize(features, self.config.normalize))


def register_features(kind: str, build: Callable[[FeatureConfig], Transform]) -> None:
    """Add a kind. `build(config)` returns a function from (samples,) to (frames, dims).

    The samples are at `config.sample_rate`, on the scale of 16-bit integers.
    """
    if kind in _NOT_COMPUTED:
        raise InputError(f"There is already a features.kind {kind!r}. Choose another name.")
    FEATURES.register(kind, build)


def normalize(features: Matrix, how: str) -> Matrix:
    """Normalise one utterance's (frames, dims) matrix."""
    if how not in ("mean", "mean_variance") or not len(features):
        return features
    with np.errstate(invalid="ignore", over="ignore"):
        centred = features - features.mean(0, dtype=np.float64).astype(np.float32)
        if how == "mean_variance":
            centred /= np.maximum(centred.std(0), 1e-3)
    return centred


def _kaldi_transform(config: FeatureConfig, *, cepstra: bool) -> Transform:
    from lhotse.features.kaldi.layers import Wav2LogFilterBank, Wav2MFCC

    arguments = {
        "sampling_rate": config.sample_rate,
        "frame_shift": config.frame_shift,
        "frame_length": WINDOW_SECONDS,
        "num_filters": config.dims,
        **({"num_ceps": config.dims} if cepstra else {}),
    }
    if taken := sorted(config.options.keys() & {"sampling_rate", "frame_shift", "dither"}):
        raise InputError(f"features.options.{taken[0]}: set it directly under `features`.")
    try:
        with warnings.catch_warnings():
            # Lhotse's own frame counts would be off, but ours come from the matrices.
            warnings.filterwarnings("ignore", ".*snip_edges")
            warnings.filterwarnings("ignore", "__array_wrap__", DeprecationWarning)
            layer = (Wav2MFCC if cepstra else Wav2LogFilterBank)(**arguments | config.options)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"Lhotse refuses these feature settings: {error}") from None
    return partial(_apply, layer)


def _apply(layer: torch.nn.Module, samples: Tensor) -> Tensor:
    return layer(samples[None])[0]


def _fbank(config: FeatureConfig) -> Transform:
    return _kaldi_transform(config, cepstra=False)


def _mfcc(config: FeatureConfig) -> Transform:
    return _kaldi_transform(config, cepstra=True)


def _waveform(config: FeatureConfig) -> Transform:
    return _framed


def _framed(samples: Tensor) -> Tensor:
    return waveform.to_frames(samples / 32768)


FEATURES: Registry[Callable[[FeatureConfig], Transform]] = Registry(
    "features.kind",
    "lfmmi.data.register_features",
    {"fbank": _fbank, "mfcc": _mfcc},
    replaceable={"waveform": _waveform},
)
