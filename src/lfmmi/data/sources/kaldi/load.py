"""`data=kaldi`."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lfmmi.data.corpus import Corpus, Request, Split, as_path, log_audio_preferred, set_key
from lfmmi.data.sources.kaldi.directory import find_files, read_split
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.recordings import audio_is_at_hand
from lfmmi.data.sources.kaldi.supervision import Experiment, Numerators
from lfmmi.errors import InputError
from lfmmi.support.settings import configured

logger = logging.getLogger(__name__)


def load_kaldi(options: Mapping[str, Any], request: Request) -> Corpus:
    config = configured(KaldiOptions, "data", options)
    report = request.problems.error
    if "train" in request.splits:
        _check_training(config)
    corpus, numerators = Corpus(), None
    try:
        experiment = Experiment(config)
        if experiment.denominator is not None:
            corpus = Corpus(denominator=experiment.denominator, num_classes=experiment.num_classes)
        if config.imports_graphs:
            numerators = Numerators(config, experiment, report)
    except InputError as error:
        report(str(error))
    splits: dict[str, Split] = {}
    places = config.requested(request)
    directories = {name: as_path(path, set_key(name)) for name, path in places.items()}
    source: str = request.source
    if source == "auto":
        source = _shared_source(directories.values(), config)
    for name, directory in directories.items():
        try:
            files = find_files(directory, source)
            if "text" not in files:
                _check_no_text(name, directory, config)
            splits[name] = read_split(name, files, config, numerators, report)
        except InputError as error:
            report(str(error))
    return corpus.with_splits(splits)


def _shared_source(directories: Collection[Path], config: KaldiOptions) -> str:
    """One model reads every set. It takes the audio, unless only stored features will serve."""
    if not all(os.path.lexists(each / "wav.scp") for each in directories):
        return "auto"
    stored = [os.path.lexists(each / "feats.scp") for each in directories]
    # Kaldi's own graphs and alignments go with the frames of its own features.
    if all(stored) and (
        config.imports_graphs
        or not all(audio_is_at_hand(each / "wav.scp", config.allow_pipes) for each in directories)
    ):
        return "auto"
    if any(stored):
        log_audio_preferred()
    return "audio"


def _check_training(config: KaldiOptions) -> None:
    if config.train is None:
        raise InputError("data=kaldi needs data.train=DIR, a Kaldi data directory.")
    if config.imports_graphs and config.denominator is None:
        raise InputError(
            "Kaldi's numerators and alignments train only against their own denominator. "
            "Add data.denominator=den.fst."
        )
    if config.denominator is not None and not config.imports_graphs:
        raise InputError(
            "data.denominator needs numerators that agree with it. Add data.numerators or "
            "data.alignments, or remove it to have all graphs built from the transcripts."
        )


def _check_no_text(name: str, directory: Path, config: KaldiOptions) -> None:
    if name not in ("train", "val"):
        logger.warning("%s has no text file, so it is decoded but has no WER.", directory)
    elif not config.imports_graphs:
        raise InputError(f"{directory}: has no text file. Add one, or give data.numerators.")
