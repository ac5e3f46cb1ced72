"""`data=kaldi`."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.kaldi.directory import find_files, read_split
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.recordings import audio_is_available
from lfmmi.data.sources.kaldi.supervision import Experiment, Numerators
from lfmmi.data.sources.request import UNLABELED, Request, log_audio_preferred
from lfmmi.errors import InputError
from lfmmi.support.settings import configured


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
    sets = config.requested_paths(request)
    source: str = request.source
    if source == "auto":
        source = _shared_source([path for paths in sets.values() for path in paths], config)
    for name, directories in sets.items():
        parts = []
        for directory in directories:
            try:
                files = find_files(directory, source)
                if name == UNLABELED:
                    files.pop("text", None)
                needs_text = name in ("train", "val") and not config.imports_graphs
                if needs_text and "text" not in files:
                    raise InputError(
                        f"{directory}: has no text file. Add one, or give data.numerators."
                    )
                parts.append(read_split(name, files, config, numerators, report))
            except InputError as error:
                report(str(error))
        if parts:
            splits[name] = join_splits(parts, request.problems)
    return corpus.with_splits(splits)


def _shared_source(directories: Collection[Path], config: KaldiOptions) -> str:
    """One model reads every set. It takes the audio, unless only stored features will serve."""
    wav_scps = [directory / "wav.scp" for directory in directories]
    if not all(map(os.path.lexists, wav_scps)):
        return "auto"
    has_features = [os.path.lexists(directory / "feats.scp") for directory in directories]
    if all(has_features):
        # Kaldi's own graphs and alignments go with the frames of its own features.
        if config.imports_graphs:
            return "auto"
        if not all(audio_is_available(path, config.allow_pipes) for path in wav_scps):
            return "auto"
    if any(has_features):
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
