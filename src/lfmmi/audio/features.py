"""From samples to features, the same way in training and in use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lfmmi.audio import waveform
from lfmmi.audio.filterbank import WINDOW_SECONDS, Filterbank, FilterbankOptions, MfccOptions
from lfmmi.audio.resampling import resample, resampled_lengths
from lfmmi.audio.running_mean import RunningMean
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples
from lfmmi.errors import InputError
from lfmmi.support.arrays import as_array
from lfmmi.support.registry import Registry
from lfmmi.support.settings import check_choice, check_integer, check_number, suggestion

if TYPE_CHECKING:
    from torch import Tensor

Matrix = NDArray[np.float32]
# (samples,) on the scale of 16-bit integers, as in Kaldi, to (frames, dims).
Transform = Callable[[Samples], Matrix]
TensorTransform = Callable[["Tensor"], "Tensor"]

# Part of the key of cached features. Raise it whenever their values change, however little.
FEATURES_VERSION = 2
DEFAULT_DIMS = 40
MAX_DEFAULT_RATE = 16_000
_INT16_SCALE = 32768
_SAFE_PEAK = 1e5  # The default filterbanks of quieter audio are far from overflowing.
_KEPT_DITHER_SAMPLES = 1 << 19
_NOT_COMPUTED = ("auto", "stored", "none")
_NORMALIZATIONS = (
    "auto",
    "running_mean",
    "mean",
    "mean_variance",
    "none",
    "corpus_mean",
    "corpus_mean_variance",
)
_WAVEFORM = {
    "dims": waveform.DIMS,
    "sample_rate": waveform.SAMPLE_RATE,
    "frame_shift": waveform.FRAME_SHIFT,
    "normalize": "none",
    "dither": 0.0,
}


@dataclass(frozen=True)
class FeatureConfig:
    """The `features.*` settings. `resolve_features` fills in what depends on the corpus.

    Attributes:
        kind: `fbank` (log mel filterbank energies), `mfcc`, `stored` (the corpus's own matrices),
            `waveform` (samples, for pretrained encoders, with no other setting), or a kind from
            `register_features`. `auto` is `fbank`, or `stored` if there is no audio or with Kaldi's
            own graphs.
        dims: How many values each frame has. `null` is 40, or the width of stored features.
        sample_rate: The rate, in Hz, that all audio is resampled to. `null` is the corpus's own, up
            to 16000.
        frame_shift: The seconds from one frame to the next. Set it for stored features too, since
            word times depend on it.
        normalize: `running_mean` subtracts the mean of the audio so far, so it can stream; it is
            only for `fbank`. `mean` and `mean_variance` use the whole utterance, and `none` does
            nothing. `auto` is `running_mean` for `fbank`, and otherwise `mean` or the corpus's
            `cmvn.scp`.
        dither: The level of faint noise added to the audio, in steps of a 16-bit sample, so that
            digital silence has a finite log energy. It is the same in every call.
        options: Further arguments of the kind. Those of `fbank` and `mfcc` have Lhotse's names and
            defaults. `{snip_edges:true,high_freq:0}` with `dither=0` gives Kaldi's filterbanks.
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
        check_choice("features.normalize", self.normalize, _NORMALIZATIONS)
        if self.normalize == "running_mean" and self.kind not in ("auto", "fbank"):
            raise InputError(
                "features.normalize=running_mean is for log filterbanks, not for "
                f"features.kind={self.kind}. Set features.kind=fbank or features.normalize=auto."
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
            if self.normalize == "mean":  # A recipe's. Pretrained encoders normalise their input.
                object.__setattr__(self, "normalize", "none")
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
        kind = "fbank" if config.kind == "auto" else config.kind
        self.config = replace(
            config,
            kind=kind,
            normalize=default_normalize(kind) if config.normalize == "auto" else config.normalize,
            dims=self.dims,
            sample_rate=self.sample_rate,
        )
        self.min_samples = max(WINDOW_SECONDS, config.frame_shift) * self.sample_rate
        self._transform: Transform = FEATURES[self.config.kind](self.config)
        self.filterbank = self._transform if isinstance(self._transform, Filterbank) else None
        if self.config.kind not in _BUILT_IN:
            self._transform = partial(_on_tensors, self._transform)

    @property
    def can_stream(self) -> bool:
        """Whether a frame is known to depend on no later audio than its own."""
        return self.filterbank is not None and self.config.normalize in ("running_mean", "none")

    def __reduce__(self) -> tuple[Any, ...]:
        # A registered transform may be a lambda, so a spawned worker builds its own.
        return _unpickled, (FEATURES[self.config.kind].__module__, asdict(self.config))

    def __call__(self, samples: ArrayLike, sample_rate: int) -> Matrix:
        """(samples,) in [-1, 1] to (frames, dims). Audio shorter than a window has no frames."""
        check_integer("The sample rate", sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)
        wave = as_array(samples)
        if wave.ndim != 1 or wave.dtype.kind != "f":
            raise InputError(
                f"Audio must be one channel of floats in [-1, 1], not {wave.dtype} of shape "
                f"{wave.shape}."
            )
        wave = resample(wave.astype(np.float32, copy=False), sample_rate, self.sample_rate)
        if len(wave) < self.min_samples:
            return np.zeros((0, self.dims), np.float32)
        scaled = self.scaled(wave, _dither(len(wave)))
        with np.errstate(invalid="ignore", over="ignore"):  # Callers check for NaN and infinity.
            features = self._transform(scaled)
        if features.shape[1:] != (self.dims,):
            raise InputError(
                f"features.kind={self.config.kind} made a matrix of shape {features.shape}, "
                f"but features.dims is {self.dims}."
            )
        return normalize(features, self.config.normalize)

    def inspect(self, samples: Samples, sample_rate: int) -> tuple[int, bool]:
        """The number of frames that (samples,) give, and whether their features are all finite."""
        peak = max(samples.max(initial=0), -samples.min(initial=0))
        if self.filterbank is None or self.config.options or not peak < _SAFE_PEAK:
            features = self(samples, sample_rate)
            return len(features), bool(np.isfinite(features).all())
        lengths = np.array([len(samples)])
        length = resampled_lengths(lengths, np.array([sample_rate]), self.sample_rate).item()
        return 0 if length < self.min_samples else self.filterbank.framing.count(length), True

    def scaled(self, wave: Samples, noise: Samples) -> Samples:
        """(samples,) in [-1, 1] on the scale of 16-bit integers, dithered with Gaussian `noise`."""
        scaled = wave * np.float32(_INT16_SCALE)
        scaled += np.float32(self.config.dither) * noise
        return scaled


def _unpickled(module: str, settings: dict[str, Any]) -> Extractor:
    import_module(module)  # Which registers the kind, if it is a user's.
    return Extractor(FeatureConfig(**settings))


def register_features(kind: str, build: Callable[[FeatureConfig], TensorTransform]) -> None:
    """Make `features.kind=<kind>` compute features with a function of your own.

    `build(config)` returns the function, which maps a tensor (samples,) to a tensor (frames,
    config.dims). The samples are at `config.sample_rate`, on the scale of 16-bit integers.
    """
    if kind in _NOT_COMPUTED:
        raise InputError(f"There is already a features.kind {kind!r}. Choose another name.")
    FEATURES.register(kind, build)


def default_normalize(kind: str) -> str:
    """What `features.normalize=auto` means for a kind, if the corpus does not normalise."""
    return "running_mean" if kind == "fbank" else "mean"


def normalize(features: Matrix, how: str) -> Matrix:
    """Normalise one utterance's (frames, dims) matrix."""
    if how == "running_mean":
        with np.errstate(invalid="ignore", over="ignore"):
            return RunningMean(features.shape[1])(features)
    if how not in ("mean", "mean_variance") or not len(features):
        return features
    with np.errstate(invalid="ignore", over="ignore"):
        centred = features - features.mean(0, dtype=np.float64).astype(np.float32)
        if how == "mean_variance":
            centred /= np.maximum(centred.std(0), 1e-3)
    return centred


def dither_generator() -> np.random.Generator:
    """Every utterance and every stream draws the same noise."""
    return np.random.default_rng(0)


def _dither(samples: int) -> Samples:
    """(samples,) Gaussian noise: always the start of one fixed sequence."""
    if samples <= _KEPT_DITHER_SAMPLES:
        return _kept_dither()[:samples]
    return dither_generator().standard_normal(samples, np.float32)


@cache
def _kept_dither() -> Samples:
    """Drawing the noise anew would take about as long as the filterbank itself."""
    return dither_generator().standard_normal(_KEPT_DITHER_SAMPLES, np.float32)


def _on_tensors(transform: TensorTransform, samples: Samples) -> Matrix:
    import torch

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return transform(torch.from_numpy(samples)).float().numpy()


def _filterbank(
    config: FeatureConfig, kind: type[FilterbankOptions], **defaults: Any
) -> Filterbank:
    assert config.sample_rate is not None
    names = [option.name for option in fields(kind)]
    for key in config.options:
        if key in ("sampling_rate", "frame_shift", "dither"):
            raise InputError(f"features.options.{key}: set it directly under `features`.")
        if key not in names:
            advice = suggestion(key, names, "features.options.")
            raise InputError(f"There is no setting features.options.{key}. {advice}")
    return Filterbank(config.sample_rate, config.frame_shift, kind(**defaults | config.options))


def _fbank(config: FeatureConfig) -> Transform:
    return _filterbank(config, FilterbankOptions, num_filters=config.dims)


def _mfcc(config: FeatureConfig) -> Transform:
    return _filterbank(config, MfccOptions, num_filters=config.dims, num_ceps=config.dims)


def _waveform(config: FeatureConfig) -> Transform:
    return _waveform_frames


def _waveform_frames(samples: Samples) -> Matrix:
    return waveform.to_frames(samples / np.float32(_INT16_SCALE))


_BUILT_IN = {"fbank": _fbank, "mfcc": _mfcc, "waveform": _waveform}
# The kinds that users register work on tensors, and the built-in ones on arrays.
FEATURES: Registry[Callable[[FeatureConfig], Any]] = Registry(
    "features.kind", "lfmmi.data.register_features", _BUILT_IN
)
