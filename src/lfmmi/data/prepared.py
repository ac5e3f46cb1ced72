"""Making a split ready to be batched: its features, its supervision, and what is left out."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfmmi.audio.reading import LONGEST_UTTERANCE, too_long
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.training_set import TrainingSet
from lfmmi.data.corpus import Skip, Split, log_skips
from lfmmi.data.dataset import BatchDataset
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.cached import TOO_SHORT, FeatureSource
from lfmmi.data.inputs.frozen import FrozenSource
from lfmmi.data.inputs.on_the_fly import OnTheFlySource
from lfmmi.data.inputs.transforms import AudioAugmenter
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.supervision import compile_supervision
from lfmmi.errors import InputError

_AUDIO_SETTINGS = "augment.noise, reverb, volume and transforms"


@dataclass(frozen=True)
class PreparedSplit:
    """A split with its caches filled. `rows` are the utterances to use."""

    dataset: BatchDataset
    lengths: Integers
    rows: Integers
    skipped: list[Skip]
    training: TrainingSet | None = None


def prepare_split(
    split: Split,
    inputs: ModelInputs,
    *,
    train: bool,
    cache_dir: Path,
    loader: LoaderConfig,
    augment: AugmentConfig,
    num_classes: int | None,
    seed: int,
) -> PreparedSplit:
    features = inputs.features
    is_text = features.kind == "none"
    if is_text and inputs.supervision == "numerators":
        raise InputError(f"{split.name} is plain text, which trains only model=lm.")
    source = _feature_source(split, train, inputs, loader, augment, cache_dir, seed)
    versions = [] if source is None else [source.at_speed(compact=train)]
    if features.kind == "stored":  # The length of audio is checked as it is read.
        longest = int(versions[0].lengths.argmax())
        if versions[0].lengths[longest] * features.frame_shift > LONGEST_UTTERANCE + 1:
            raise split.utterance_error(longest, too_long(LONGEST_UTTERANCE))
    compiled = compile_supervision(
        split,
        inputs.lang,
        inputs.supervision,
        cache_dir,
        count_tokens=is_text,
        num_classes=num_classes,
        jobs=loader.prepare_jobs,
    )
    dataset = BatchDataset(split, versions, compiled, features, augment, inputs.subsampling, seed)
    # A language model also predicts the end symbol.
    lengths = compiled.lengths + 1 if is_text else versions[0].lengths
    if train:
        needed = np.zeros_like(lengths)
        if inputs.min_frames and not is_text:
            needed = (compiled.lengths - 1) * inputs.subsampling + 1
        training = TrainingSet(dataset, lengths, needed, source, loader)
        dataset, rows, skipped = training.dataset, training.rows, training.skipped
    else:
        training, rows = None, np.flatnonzero(lengths > 0)
        skipped = split.skips(lengths < 1, TOO_SHORT)
    log_skips(split.name, skipped)
    if not len(rows):
        raise InputError(f"{split.name}: every utterance is {TOO_SHORT}. Check the audio.")
    return PreparedSplit(dataset, lengths, rows, [*split.skipped, *skipped], training)


def check_chunks(loader: LoaderConfig, augment: AugmentConfig) -> None:
    """Every chunk would need the features of its whole utterance, to be normalised."""
    if loader.on_the_fly or augment.changes_audio:
        raise InputError(
            "Chunks are cut from cached features, so they cannot go with loader.on_the_fly or "
            f"{_AUDIO_SETTINGS}. Drop chunks.frames, or augment the CutSet beforehand."
        )


def _feature_source(
    split: Split,
    train: bool,
    inputs: ModelInputs,
    loader: LoaderConfig,
    augment: AugmentConfig,
    cache_dir: Path,
    seed: int,
) -> FeatureSource | None:
    features, frozen = inputs.features, inputs.frozen
    jobs, augmented = loader.prepare_jobs, train and augment.changes_audio
    if split.extracted:
        check_chunks(loader, augment)
    if features.kind in ("none", "stored"):
        if augmented:
            raise InputError(
                f"{_AUDIO_SETTINGS} need audio, and this model reads "
                f"{'text' if features.kind == 'none' else 'stored features'}. Unset them, or give "
                "data with audio and features.kind=fbank."
            )
    elif frozen and not (loader.on_the_fly or augmented or split.extracted):
        return FrozenSource(split, features, cache_dir, jobs, frozen)
    elif (
        loader.on_the_fly
        or augment.changes_audio
        # A cache of samples would only be a copy of the audio.
        or (features.kind == "waveform" and not split.extracted)
    ):
        augmenter = AudioAugmenter(augment, seed, cache_dir) if augmented else None
        return OnTheFlySource(split, features, cache_dir, jobs, augmenter)
    return None if features.kind == "none" else FeatureSource(split, features, cache_dir, jobs)
