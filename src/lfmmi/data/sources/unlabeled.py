"""`data.unlabeled`: any set that `data=auto` takes, read without its transcripts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lfmmi.data.corpus import NO_TRANSCRIPT, Corpus, Split, log_skips
from lfmmi.data.sources.auto import load_auto
from lfmmi.data.sources.corpora.librispeech import part_folders
from lfmmi.data.sources.request import UNLABELED, Request
from lfmmi.errors import InputError


def with_unlabeled(
    corpus: Corpus, places: Any, kind: str, options: Mapping[str, Any], request: Request
) -> Corpus:
    """The corpus with the audio at `places` as its `unlabeled`."""
    train = corpus.train
    if train is None:  # Its error has been reported.
        return corpus
    if train.is_text or corpus.denominator is not None:
        raise InputError(
            "data.unlabeled is for a model of speech that builds its own graphs. Plain text and "
            "Kaldi's imported graphs cannot go with it. Drop it."
        )
    if kind == "librispeech":
        places = part_folders(options, places if isinstance(places, list | tuple) else [places])
    settings = {key: options[key] for key in ("allow_pipes", "cmvn") if key in options}
    # One model reads both sets.
    stored = train.features is not None and request.source != "audio"
    request = replace(request, splits=("test",), source="features" if stored else "audio")
    unlabeled = load_auto({**settings, "test": {UNLABELED: places}}, request).tests.get(UNLABELED)
    if unlabeled is None:
        return corpus
    log_skips(UNLABELED, unlabeled.skipped)
    if not len(unlabeled):
        request.problems.error("data.unlabeled has no recordings. Check its path.")
    unlabeled = replace(unlabeled, transcribed=False, skipped=())
    return replace(corpus, train=_without_skips_in(unlabeled, train), unlabeled=unlabeled)


def _without_skips_in(unlabeled: Split, train: Split) -> Split:
    """A partly transcribed set may be given as both. What it lacks text for is then not lost."""
    ids = set(unlabeled.ids) if train.skipped else set()
    skipped = [skip for skip in train.skipped if skip.reason != NO_TRANSCRIPT or skip.id not in ids]
    return replace(train, skipped=skipped)
