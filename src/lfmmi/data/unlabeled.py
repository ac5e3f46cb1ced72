"""A training set of transcribed utterances, and of audio that the model has labelled."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from lfmmi.data.batching.limits import Integers
from lfmmi.data.columns import Chained, Mapped
from lfmmi.data.corpus import Corpus, Problems, Split
from lfmmi.data.fingerprint import content_digests
from lfmmi.data.joining import join_splits
from lfmmi.data.overlaps import overlaps
from lfmmi.data.pieces import cut_at_pauses
from lfmmi.errors import InputError
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

# It begins their ids in training, since the two sets may name their utterances alike.
ID_PREFIX = "model-labelled/"


def unlabeled_pieces(corpus: Corpus, cache_dir: Path, *, stored: bool, jobs: int | None) -> Split:
    """The utterances to label: the unlabeled audio that no other set has, cut at its pauses.

    Args:
        stored: whether the model reads stored features, which cannot be cut.
    """
    unlabeled = corpus.unlabeled
    assert unlabeled is not None
    others = corpus.splits().values()
    # Their content finds copies of whole utterances, and their files and times find parts.
    known = {
        digest for split in others for digest in content_digests(split, cache_dir, stored, jobs)
    }
    digests = content_digests(unlabeled, cache_dir, stored, jobs)
    is_known = np.array([digest in known for digest in digests])
    pieces, left_out = unlabeled.take(np.flatnonzero(~is_known)), int(is_known.sum())
    if len(pieces) and not stored:
        pieces = cut_at_pauses(pieces, cache_dir, jobs)
        if not len(pieces):
            raise InputError("data.unlabeled holds nothing but silence or steady noise. Check it.")
        is_known = overlaps(pieces.audio or (), chain(*(split.audio or () for split in others)))
        pieces, left_out = pieces.take(np.flatnonzero(~is_known)), left_out + int(is_known.sum())
    if not len(pieces):
        raise InputError(
            "All of data.unlabeled is also in the training, validation or test data. Give other "
            "recordings."
        )
    if left_out:
        logger.info(
            "Leaving out %s that the other sets have.", counted(left_out, "unlabeled utterance")
        )
    return pieces


def with_labels(train: Split, pieces: Split, labels: Sequence[str] | None) -> Split:
    """`train`, and then all of the pieces. Training leaves out those whose label is empty.

    They keep their rows all the same, so that new labels leave the cached features valid.
    """
    blank = [""] * len(pieces)
    added = replace(
        pieces, ids=Mapped(ID_PREFIX.__add__, pieces.ids), texts=blank, transcribed=True
    )
    return replace(
        join_splits([train, added], Problems()),
        texts=Chained([train.texts, labels or blank]),
        model_labelled=[False] * len(train) + [True] * len(pieces),
    )


def with_transcribed_share(
    split: Split, rows: Integers, lengths: Integers, least_share: float
) -> Split:
    """Repeat the transcribed utterances, if they would have less than that share of an epoch.

    Args:
        rows: the utterances that are trained on.
        lengths: (utterances,) frames.
    """
    is_transcribed = ~np.array(split.model_labelled)
    weights = np.ones(len(split)) if split.weights is None else split.weights
    frames = (weights * lengths)[rows]
    transcribed, labelled = frames[is_transcribed[rows]].sum(), frames[~is_transcribed[rows]].sum()
    repeats = least_share / (1 - least_share) * labelled / transcribed
    if repeats <= 1:
        return split
    return replace(split, weights=np.where(is_transcribed, weights * repeats, weights))
