"""From the `data` options to a `Corpus`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import blake2b
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lfmmi.data.corpus import Corpus, Problems, Request, Split, log_skips, set_key
from lfmmi.data.normalize import normalize_text
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.files.text import StrPath
from lfmmi.settings import check_choice, check_flag, check_number

logger = logging.getLogger(__name__)

# The module of each kind's `load_<kind>(options, request)`.
_KINDS = {
    "digits": "lfmmi.data.sources.corpora.digits",
    "an4": "lfmmi.data.sources.corpora.an4",
    "librispeech": "lfmmi.data.sources.corpora.librispeech",
    "kaldi": "lfmmi.data.sources.kaldi.load",
    "lhotse": "lfmmi.data.sources.lhotse.manifests",
    "text": "lfmmi.data.sources.text",
}
_SOURCES: dict[str, Literal["auto", "audio", "features"]] = {"auto": "auto", "stored": "features"}
_MIN_SPEAKERS = 20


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
    validation set (0 for none), and `normalize_text`.
    """
    options, wanted = dict(options), tuple(splits)
    kind = options.pop("kind", None)
    fraction = options.pop("val_fraction", 0.05)
    normalize = options.pop("normalize_text", False)
    check_choice("data.kind", kind, _KINDS)
    check_number("data.val_fraction", fraction, 0, 0.5)
    check_flag("data.normalize_text", normalize)

    hold = bool(fraction) and options.get("val") is None and not {"train", "val"}.isdisjoint(wanted)
    to_read = tuple({*wanted, "train"}) if hold else wanted
    request = Request(
        Path(cache_dir), to_read, problems or Problems(), _SOURCES.get(feature_kind, "audio")
    )
    corpus = getattr(import_module(_KINDS[kind]), f"load_{kind}")(options, request)
    if "train" in wanted and corpus.train is None and not request.problems.errors:
        raise InputError("There is no training data. Set data.train.")

    splits_read = corpus.splits()
    for name, split in splits_read.items():
        log_skips(name, split.skipped)
        if not len(split):
            why = f"; {len(split.skipped)} were skipped" if split.skipped else ""
            request.problems.error(
                f"The {name} data has no utterances{why}. Check {set_key(name)}."
            )
        if normalize:
            splits_read[name] = replace(split, texts=Strings(map(normalize_text, split.texts)))
    train, val = splits_read.pop("train", None), splits_read.pop("val", None)
    if hold and train is not None and val is None:
        train, val = hold_out(train, fraction)
    return replace(
        corpus,
        train=train if "train" in wanted else None,
        val=val if "val" in wanted else None,
        tests=splits_read if "test" in wanted else {},
    )


def hold_out(split: Split, fraction: float) -> tuple[Split, Split | None]:
    """Divide off about `fraction` for validation: whole speakers, if there are 20 or more.

    The choice does not depend on the run's seed, or on the order of the lines.
    """
    if len(split) < 2:
        logger.warning("There are too few utterances to hold any out for validation.")
        return split, None
    goal = fraction * len(split)
    speakers, speaker_of, sizes = np.unique(
        _lots(split.speakers), return_inverse=True, return_counts=True
    )
    held = np.zeros(len(split), bool)
    if len(speakers) >= _MIN_SPEAKERS:
        # A speaker who alone is far more than the goal would take too much from training.
        candidates = np.flatnonzero(sizes <= 2 * goal)
        if len(candidates):
            count = np.abs(sizes[candidates].cumsum() - goal).argmin() + 1
            held = np.isin(speaker_of, candidates[:count])
    if held.sum() < goal / 2:
        held[:] = False
        held[np.argsort(_lots(split.ids))[: max(1, round(goal))]] = True
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held), name="val")


def _lots(names: Iterable[str]) -> np.ndarray:
    """A fixed, random-looking number for each name."""
    lots = bytearray()
    for name, run in groupby(names):
        lot = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
        lots += lot * len(list(run))
    return np.frombuffer(lots, "<u8")
