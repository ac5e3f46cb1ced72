"""The feature settings that depend on the corpus."""

import logging
from contextlib import suppress
from dataclasses import replace
from statistics import median_high

from lfmmi.audio.features import DEFAULT_DIMS, MAX_DEFAULT_RATE, FeatureConfig, default_normalize
from lfmmi.audio.reading import load_utterance
from lfmmi.data.corpus import Split
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

_PROBES = 9


def resolve_features(config: FeatureConfig, split: Split) -> FeatureConfig:
    """Fill in the settings that were left open, from a few of the split's utterances."""
    if config.kind == "none" or (config.kind == "auto" and split.is_text):
        return replace(config, kind="none", dims=0, normalize="none")
    kind, dims, rate = config.kind, config.dims, config.sample_rate
    if kind == "auto":
        kind = "fbank" if split.features is None else "stored"
        if kind == "stored" and split.audio is not None:
            logger.info(
                "Using the corpus's stored features, so the model will not take audio: no "
                "`lfmmi transcribe` or `lfmmi align`. features.kind=fbank uses the audio."
            )
    if kind == "stored":
        dims = dims or _stored_dims(split)
    else:
        dims = dims or DEFAULT_DIMS
        rate = rate or _corpus_rate(split)
    normalize = config.normalize
    if normalize == "auto":
        by_corpus = kind == "stored" and split.normalized
        normalize = f"corpus_{split.normalized}" if by_corpus else default_normalize(kind)
    return replace(config, kind=kind, dims=dims, sample_rate=rate, normalize=normalize)


def _probes(split: Split) -> range:
    """A few utterances spread over the split, so that one stray file decides nothing."""
    return range(0, len(split), len(split) // _PROBES + 1)


def _stored_dims(split: Split) -> int:
    if split.features is None:
        raise InputError(f"{split.name} has no stored features. Use features.kind=fbank.")
    widths = []
    failure = InputError(f"{split.name}: the stored features are empty. Make them again.")
    for row in _probes(split):
        try:
            if (matrix := split.features[row]).size:
                widths.append(int(matrix.shape[1]))
        except InputError as error:
            failure = error
    if not widths:
        raise failure
    return median_high(widths)


def _corpus_rate(split: Split) -> int:
    if split.audio is None:
        raise InputError(f"{split.name} has no audio. Use features.kind=auto.")
    rates = []
    for row in _probes(split):
        with suppress(InputError):  # It is reported when its features are made.
            rates.append(load_utterance(split.audio[row])[1])
    return min(median_high(rates or [MAX_DEFAULT_RATE]), MAX_DEFAULT_RATE)
