"""Several splits as one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.columns import Chained, Lazy
from lfmmi.data.corpus import COLUMNS, Problems, Skip, Split
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.text.words import in_case, letter_case

logger = logging.getLogger(__name__)


def join_splits(parts: Sequence[Split], problems: Problems) -> Split:
    """The utterances of each part in turn, uncopied, with the columns that all the parts have."""
    if len(parts) == 1:
        return parts[0]
    skipped = _skipped_by_all(parts)
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return replace(parts[0], skipped=skipped)
    _check_alike(parts)
    if parts[0].name == "train":
        parts = _in_one_case(parts)
    columns: dict[str, Any] = {}
    for name in COLUMNS:
        pieces = [getattr(part, name) for part in parts]
        columns[name] = None if any(piece is None for piece in pieces) else Chained(pieces)
    columns["origins"] = Chained([Lazy(len(part), part.origin) for part in parts])
    columns["directories"] = [directory for part in parts for directory in part.directories]
    columns["num_frames"] = None
    if columns["features"] is not None:
        columns["num_frames"] = np.concatenate([np.asarray(part.num_frames) for part in parts])
    if any(part.weights is not None for part in parts):
        columns["weights"] = np.concatenate(
            [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
        )
    columns["sets"] = _numbered_sets(parts)
    sets = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return with_distinct_ids(replace(parts[0], skipped=skipped, **columns), problems, sets)


def _numbered_sets(parts: Sequence[Split]) -> NDArray[np.int64]:
    """(utterances,) for `Split.sets`. A part that was itself joined keeps its sets apart."""
    numbers: list[NDArray[np.int64]] = []
    for part in parts:
        first = numbers[-1].max() + 1 if numbers else 0
        numbers.append(first + (np.zeros(len(part), np.int64) if part.sets is None else part.sets))
    return np.concatenate(numbers)


def with_distinct_ids(split: Split, problems: Problems, sets: Any = None) -> Split:
    """Number the ids that training sets share by chance, and report every other repeat.

    The ids of other splits stay errors, since results are written under them.

    Args:
        sets: (utterances,) the set that each is from. By default, the file that lists it.
    """
    repeats = Strings(split.ids).repeats()
    if not repeats:
        return split
    # Imported graphs are looked up by id, so there one id cannot mean two utterances.
    if split.name != "train" or split.numerators is not None:
        return split.without_duplicates(problems)

    def set_of(row: int) -> object:
        return split.origin(row).rpartition(":")[0] if sets is None else sets[row]

    ids, taken = list(split.ids), set(split.ids)
    sharers: dict[int, list[int]] = {}
    renamed = []
    for row, first in repeats:
        earlier = sharers.setdefault(first, [first])
        if all(set_of(row) != set_of(other) and _differ(split, row, other) for other in earlier):
            ids[row] = next(key for n in count(2) if (key := f"{ids[first]}-{n}") not in taken)
            taken.add(ids[row])
            renamed.append(row)
        earlier.append(row)
    if renamed:
        logger.info(
            "The training sets share ids, so %d get a number: %s at %s is now %s.",
            len(renamed),
            split.ids[renamed[0]],
            split.origin(renamed[0]),
            ids[renamed[0]],
        )
    return replace(split, ids=Strings(ids)).without_duplicates(problems)


def _differ(split: Split, row: int, other: int) -> bool:
    """Whether two utterances are other speech, and not one that has been listed twice."""
    if split.audio is not None:
        return split.audio[row].fingerprint() != split.audio[other].fingerprint()
    if split.stamps is not None:
        return split.stamps[row] != split.stamps[other]
    return split.origin(row) != split.origin(other)


def _in_one_case(parts: Sequence[Split]) -> Sequence[Split]:
    """Beside a part with small letters, a part in capitals would teach each word a second time."""
    in_capitals = [_is_in_capitals(part) for part in parts]
    others = (part for part, capitals in zip(parts, in_capitals, strict=True) if not capitals)
    if not any(in_capitals) or not any(map(_has_small_letters, others)):
        return parts
    logger.info("The training sets differ in case, so those in capitals are put in lower case.")
    return [
        part.map_texts(_lowered) if capitals else part
        for part, capitals in zip(parts, in_capitals, strict=True)
    ]


def _is_in_capitals(part: Split) -> bool:
    return not _has_small_letters(part) and any(text != text.lower() for text in part.texts)


def _has_small_letters(part: Split) -> bool:
    """Outside tags such as `<unk>`."""
    candidates = (text for text in part.texts if not text.isupper())
    return any(letter_case([word]) == "lower" for text in candidates for word in text.split())


def _lowered(text: str) -> str:
    return " ".join(in_case(word, "lower") for word in text.split())


def _skipped_by_all(parts: Sequence[Split]) -> list[Skip]:
    """Parts may share one file of transcripts, so that each skips the others' utterances."""
    skips = {skip.id: skip for part in parts for skip in part.skipped}
    if skips:
        for part in parts:
            for key in part.ids:
                skips.pop(key, None)
    return list(skips.values())


def _check_alike(parts: Sequence[Split]) -> None:
    def refuse_if_mixed(have: list[bool], what: str) -> None:
        if any(have) and not all(have):
            has, lacks = parts[have.index(True)], parts[have.index(False)]
            raise InputError(
                f"{has.name}: the part with {has.origin(0)} has {what}, and the part with "
                f"{lacks.origin(0)} has not. The parts of one set must be alike."
            )

    refuse_if_mixed([part.transcribed for part in parts], "transcripts")
    if all(part.features is not None for part in parts):
        refuse_if_mixed([bool(part.normalized) for part in parts], "a cmvn.scp")
    else:
        refuse_if_mixed([part.audio is not None for part in parts], "audio")
