"""Making a split ready to be batched: its features, its supervision, and what is left out."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lfmmi.data.augment import AugmentConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.training_set import TrainingSet
from lfmmi.data.corpus import Skip, Split, log_skips
from lfmmi.data.dataset import BatchDataset
from lfmmi.data.features import FeatureConfig
from lfmmi.data.inputs.cached import TOO_SHORT, FeatureSource
from lfmmi.data.loader_config import LoaderConfig
from lfmmi.data.supervision import compile_supervision
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang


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
    train: bool,
    lang: Lang | None,
    *,
    cache_dir: Path,
    features: FeatureConfig,
    loader: LoaderConfig,
    augment: AugmentConfig,
    supervision: str,
    subsampling: int,
    min_frames: bool,
    num_classes: int | None,
    seed: int,
) -> PreparedSplit:
    text, jobs = features.kind == "none", loader.prepare_jobs
    if text and supervision == "numerators":
        raise InputError(f"{split.name} is plain text, which trains only model=lm.")
    source = None if text else FeatureSource(split, features, cache_dir, jobs)
    versions = [] if source is None else [source.at_speed(compact=train)]
    compiled = compile_supervision(
        split, lang, supervision, cache_dir, count_tokens=text, num_classes=num_classes, jobs=jobs
    )
    dataset = BatchDataset(split, versions, compiled, features, augment, subsampling, seed)
    # A language model also predicts the end symbol.
    lengths = compiled.lengths + 1 if text else versions[0].lengths
    if train:
        frames = compiled.lengths * (min_frames and not text)
        needed = (frames - 1) * subsampling + 1
        training = TrainingSet(dataset, lengths, needed, source, loader)
        dataset, rows, skipped = training.dataset, training.rows, training.skipped
    else:
        training, rows = None, np.flatnonzero(lengths > 0)
        skipped = split.skips(lengths < 1, TOO_SHORT)
    log_skips(split.name, skipped)
    if not len(rows):
        raise InputError(f"{split.name}: every utterance is {TOO_SHORT}. Check the audio.")
    return PreparedSplit(dataset, lengths, rows, [*split.skipped, *skipped], training)
