"""`data.weights`: training sets that are read one by one, and seen more or less often."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lfmmi.data.corpus import Corpus
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.request import Request
from lfmmi.errors import InputError
from lfmmi.support.settings import check_number
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

Loader = Callable[[dict[str, Any], Request], Corpus]

MAX_WEIGHT = 1000


def load_mixture(load: Loader, options: dict[str, Any], weights: Any, request: Request) -> Corpus:
    """Read the corpus, with each entry of `options["train"]` as a set with its own weight."""
    places = _checked_places(options, weights)
    errors = request.problems.errors
    earlier_errors = len(errors)
    corpora = _read_sets(load, options, places, request)
    has_features = {
        split.features is not None for corpus in corpora for split in corpus.splits().values()
    }
    if request.source == "auto" and len(has_features) > 1:
        # One model reads every set, so one set without audio makes it a model of stored features.
        del errors[earlier_errors:]
        corpora = _read_sets(load, options, places, replace(request, source="features"))

    parts = []
    for number, (corpus, weight) in enumerate(zip(corpora, weights, strict=True), 1):
        if (part := corpus.train) is None:  # Its error was collected.
            continue
        if not len(part):
            request.problems.error(f"Set {number} of data.train has no utterances. Remove it.")
        logger.info(
            "Training set %d has %s, of weight %g.", number, counted(len(part), "utterance"), weight
        )
        parts.append(replace(part, weights=np.full(len(part), float(weight))))
    train = join_splits(parts, request.problems) if parts else None
    return replace(corpora[0], train=train)


def _checked_places(options: Mapping[str, Any], weights: Any) -> Sequence[Any]:
    places = options.get("train")
    if not isinstance(places, list | tuple):
        places = [places]
    if not isinstance(weights, list | tuple) or len(weights) != len(places):
        raise InputError(
            f"data.weights is {weights!r}. Give a list with one number for each entry of "
            f"data.train, which has {len(places)}."
        )
    for weight in weights:
        check_number("A weight in data.weights", weight, 0, MAX_WEIGHT)
    if not any(weights):
        raise InputError("data.weights leaves nothing to train on. Make one of them more than 0.")
    return places


def _read_sets(
    load: Loader, options: dict[str, Any], places: Sequence[Any], request: Request
) -> list[Corpus]:
    """A corpus for each training set. The first also holds the validation and test sets."""
    first, *others = places
    only_train = replace(request, splits=("train",))
    return [
        load(options | {"train": first}, request),
        *(load(options | {"train": place}, only_train) for place in others),
    ]
