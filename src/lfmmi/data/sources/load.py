"""From the `data` options to a `Corpus`."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lfmmi.data.corpus import Corpus, Problems, Split, log_skips
from lfmmi.data.sources.lhotse.cutsets import fixed_seed
from lfmmi.data.sources.mixture import load_mixture
from lfmmi.data.sources.request import Request, set_key
from lfmmi.data.sources.unlabeled import with_unlabeled
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.registry import Registry
from lfmmi.support.settings import check_flag, check_number
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import split_words

logger = logging.getLogger(__name__)

# Each is `load(options, request)`. A registered kind is a function of its settings instead.
_BUILT_IN = {
    "auto": "lfmmi.data.sources.auto:load_auto",
    "digits": "lfmmi.data.sources.corpora.digits:load_digits",
    "an4": "lfmmi.data.sources.corpora.an4:load_an4",
    "librispeech": "lfmmi.data.sources.corpora.librispeech:load_librispeech",
    "folder": "lfmmi.data.sources.folder:load_folder",
    "kaldi": "lfmmi.data.sources.kaldi.load:load_kaldi",
    "lhotse": "lfmmi.data.sources.lhotse.manifests:load_lhotse",
    "text": "lfmmi.data.sources.text:load_text",
}
CORPORA: Registry[Callable[..., Any]] = Registry(
    "data.kind", "lfmmi.data.register_corpus", _BUILT_IN
)
_SOURCES: dict[str, Literal["auto", "audio", "features"]] = {"auto": "auto", "stored": "features"}
_MIN_SPEAKERS = 20


def register_corpus(kind: str, prepare: Callable[..., Mapping[str, Any]]) -> None:
    """Add a `data.kind`.

    `prepare` is called with the other `data` settings as keywords, on every rank and at every
    start. It returns a mapping with any of "train", "val" and "test": each a `CutSet`, a path that
    `data=auto` takes, or a list of these, and "test" may be a mapping of names to sets. It may add
    options of `data=kaldi`, such as "allow_pipes".
    """
    CORPORA.register(kind, prepare)


def load_corpus(
    options: Mapping[str, Any],
    *,
    cache_dir: StrPath,
    splits: Iterable[str] = ("train", "val", "test"),
    feature_kind: str = "auto",
    problems: Problems | None = None,
) -> Corpus:
    """Read the `splits` of the corpus that `options["kind"]` names.

    Every kind also takes `val_fraction`, the share of training data to hold out when there is no
    validation set (0 for none), `normalize_text`, `weights`, one for each entry of `train`, and
    `unlabeled`, which is read along with `train`.
    """
    options, wanted = dict(options), tuple(splits)
    kind = options.pop("kind", None)
    fraction = options.pop("val_fraction", 0.05)
    normalize = options.pop("normalize_text", False)
    weights = options.pop("weights", None)
    unlabeled = options.pop("unlabeled", None)
    load = CORPORA[kind]
    check_number("data.val_fraction", fraction, 0, 0.5)
    check_flag("data.normalize_text", normalize)

    if kind not in _BUILT_IN:
        load, options = CORPORA["auto"], _registered_sets(kind, options)
    wants_train_or_val = "train" in wanted or "val" in wanted
    holds_out = fraction > 0 and options.get("val") is None and wants_train_or_val
    request = Request(
        cache_dir=Path(cache_dir),
        splits=tuple({*wanted, "train"}) if holds_out else wanted,
        problems=problems or Problems(),
        source=_SOURCES.get(feature_kind, "audio"),
    )
    if weights is not None and "train" in request.splits:
        corpus = load_mixture(load, options, weights, request)
    else:
        corpus = load(options, request)
    if "train" in wanted and corpus.train is None and not request.problems.errors:
        raise InputError("There is no training data. Set data.train.")
    if unlabeled is not None and "train" in wanted:
        corpus = with_unlabeled(corpus, unlabeled, kind, options, request)

    splits_read = corpus.splits()
    for name, split in splits_read.items():
        log_skips(name, split.skipped)
        if not len(split):
            why = f"; {len(split.skipped)} were skipped" if split.skipped else ""
            request.problems.error(
                f"The {name} data has no utterances{why}. Check {set_key(name)}."
            )
        if not split.transcribed and name not in ("train", "val"):
            logger.warning("%s has no transcripts, so it is decoded but has no WER.", name)
        if normalize:
            splits_read[name] = split.map_texts(normalize_text, now=True)
        else:
            splits_read[name] = split.map_texts(_without_sentence_marks)
    train, val = splits_read.pop("train", None), splits_read.pop("val", None)
    if holds_out and train is not None and val is None:
        train, val = hold_out(train, fraction)
    if train is not None and train.weights is not None:
        train = train.take(np.flatnonzero(train.weights))
    return replace(
        corpus,
        train=train if "train" in wanted else None,
        val=val if "val" in wanted else None,
        tests=splits_read if "test" in wanted else {},
    )


def _without_sentence_marks(text: str) -> str:
    return " ".join(split_words(text)) if "<" in text else text


def _registered_sets(kind: str, options: dict[str, Any]) -> dict[str, Any]:
    prepare = CORPORA[kind]
    # `data=auto` gives the three sets as null, which the function need not take.
    unset = [name for name in ("train", "val", "test") if options.get(name) is None]
    settings = {key: value for key, value in options.items() if key not in unset}
    signature = inspect.signature(prepare)
    try:
        signature.bind(**settings)
    except TypeError as error:
        known = ", ".join(f"data.{name}" for name in signature.parameters) or "no settings"
        raise InputError(
            f"data.kind={kind}: {error}. It takes {known}; start from data=auto."
        ) from None
    with fixed_seed(kind):
        sets = prepare(**settings)
    if not isinstance(sets, Mapping):
        raise InputError(
            f"data.kind={kind}: its function returned a {type(sets).__name__}. "
            'Return a mapping, such as {"train": cuts, "test": more_cuts}.'
        )
    return dict(sets)


def hold_out(split: Split, fraction: float) -> tuple[Split, Split | None]:
    """Divide off about `fraction` for validation: whole speakers, if there are 20 or more.

    The choice does not depend on the run's seed, or on the order of the lines. None of the
    split's sets loses most of its utterances, as a set of one speaker otherwise could.
    """
    if len(split) < 2:
        logger.warning("There are too few utterances to hold any out for validation.")
        return split, None
    goal, sets = fraction * len(split), split.sets
    speakers, speaker_of, sizes = np.unique(
        _hashes(split.speakers), return_inverse=True, return_counts=True
    )
    held = np.zeros(len(split), bool)
    if len(speakers) >= _MIN_SPEAKERS:
        # A speaker with far more utterances than the goal would take too much from training.
        is_candidate = sizes <= 2 * goal
        if sets is not None:
            is_candidate[speaker_of[sizes[speaker_of] > np.bincount(sets)[sets] / 2]] = False
        candidates = np.flatnonzero(is_candidate)
        if len(candidates):
            count = np.abs(sizes[candidates].cumsum() - goal).argmin() + 1
            held = np.isin(speaker_of, candidates[:count])
    if sets is not None:
        loses_most = np.bincount(sets, held) > np.bincount(sets) / 2
        held &= ~np.isin(speaker_of, speaker_of[loses_most[sets]])
    if held.sum() < goal / 2:
        held[:] = False
        held[np.argsort(_hashes(split.ids))[: max(1, round(goal))]] = True
    val = split.take(np.flatnonzero(held), name="val")
    return split.take(np.flatnonzero(~held)), replace(val, weights=None)


def _hashes(names: Iterable[str]) -> np.ndarray:
    """A fixed, random-looking number for each name."""
    hashes = bytearray()
    for name, run in groupby(names):
        digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
        hashes += digest * len(list(run))
    return np.frombuffer(hashes, "<u8")
