"""Several splits as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lfmmi.data.columns import Chained, Lazy
from lfmmi.data.corpus import COLUMNS, Problems, Skip, Split
from lfmmi.errors import InputError


def join_splits(parts: Sequence[Split], problems: Problems) -> Split:
    """The utterances of each part in turn, uncopied, with the columns that all the parts have."""
    if len(parts) == 1:
        return parts[0]
    skipped = _skipped_by_all(parts)
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return replace(parts[0], skipped=skipped)
    _check_alike(parts)
    columns: dict[str, Any] = {}
    for name in COLUMNS:
        pieces = [getattr(part, name) for part in parts]
        columns[name] = None if any(piece is None for piece in pieces) else Chained(pieces)
    columns["origins"] = Chained([Lazy(len(part), part.origin) for part in parts])
    columns["directories"] = [directory for part in parts for directory in part.directories]
    columns["num_frames"] = None
    if columns["features"] is not None:
        columns["num_frames"] = np.concatenate([np.asarray(part.num_frames) for part in parts])
    return replace(parts[0], skipped=skipped, **columns).without_duplicates(problems)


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
