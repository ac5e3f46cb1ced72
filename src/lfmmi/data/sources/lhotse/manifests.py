"""`data=lhotse`: CutSets, Shar folders, or recordings and supervisions.

Each supervision is one utterance, trimmed from its cut. Lhotse reads one entry at a time, which is
then kept as packed JSON until it is loaded: as objects, cuts take 3.3 times the memory.
"""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lfmmi.audio.features import Matrix
from lfmmi.audio.reading import PIPE_REFUSAL
from lfmmi.data.columns import Lazy, Mapped
from lfmmi.data.corpus import Corpus, Problems, Skip, Split
from lfmmi.data.joining import with_distinct_ids
from lfmmi.data.sources.lhotse.columns import Columns, cached_columns
from lfmmi.data.sources.lhotse.cuts import CutPart, load_stored, stored_stamp
from lfmmi.data.sources.lhotse.cutsets import fixed_seed
from lfmmi.data.sources.lhotse.manifest_files import files_read, manifest_entries
from lfmmi.data.sources.lhotse.reader import ManifestReader
from lfmmi.data.sources.request import UNLABELED, Request, SetOptions, log_audio_preferred, set_key
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.support.progress import progress
from lfmmi.support.settings import configured
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LhotseOptions(SetOptions):
    allow_pipes: bool = False


def load_lhotse(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(LhotseOptions, "data", options)
    splits = {
        name: read_manifests(name, value, request, allow_pipes=given.allow_pipes)
        for name, value in given.requested(request).items()
    }
    has_stored = any(split.features is not None for split in splits.values())
    if request.source == "auto" and has_stored and all(map(has_audio, splits.values())):
        splits = without_features(splits)
    return Corpus().with_splits(splits)


def has_audio(split: Split) -> bool:
    """Whether its first utterance can be read. Features are often kept after the audio is gone."""
    if split.audio is None or not len(split):
        return False
    try:
        split.audio[0].load()
    except InputError:
        return False
    return True


def without_features(splits: Mapping[str, Split]) -> dict[str, Split]:
    if any(split.features is not None for split in splits.values()):
        log_audio_preferred()
    return {name: replace(split, features=None, num_frames=None) for name, split in splits.items()}


def read_manifests(name: str, value: Any, request: Request, *, allow_pipes: bool = False) -> Split:
    """One split from a manifest, a folder of them, a `CutSet`, or a list of these."""

    def read() -> Columns:
        refusal = None if allow_pipes else PIPE_REFUSAL
        reader = ManifestReader(request.problems, refusal, with_text=name != UNLABELED)
        entries = manifest_entries(value, set_key(name), request.cache_dir, request.problems)
        with fixed_seed(name), progress(f"Reading {name}", None, "entries") as advance:
            reader.read(entries, advance)
        return reader.columns

    columns = cached_columns(files_read(value), f"{name} {allow_pipes}", request, read)
    return _split(name, columns, request.problems)


def _split(name: str, columns: Columns, problems: Problems) -> Split:
    if columns.renamed:
        logger.warning(
            "%s: %s spaces, which Kaldi's formats cannot. They become underscores.",
            name,
            counted(columns.renamed, "id holds", "ids hold"),
        )
    if columns.no_audio and columns.no_features:
        problems.error(
            f"{columns.no_audio} has no recording, and {columns.no_features} has no features. "
            "Give every cut the one, or every cut the other."
        )
    shared = _settle_repeats(name, columns)
    # Where speech overlaps, one cut holds a supervision whole and its neighbour holds a part.
    # Windows that cut through a supervision each hold a part, and it is skipped only once.
    whole = np.isin([speech for speech, _ in columns.outside], columns.speech)
    outside: dict[int, Skip] = {}
    for (speech, skip), is_used in zip(columns.outside, whole, strict=True):
        if not is_used:
            outside.setdefault(speech, skip)
    only_features = columns.no_audio and not columns.no_features
    split = Split(
        name,
        columns.ids,
        columns.texts,
        columns.speakers,
        audio=None if only_features else Mapped(CutPart, columns.parts),
        origins=columns.origins,
        skipped=[*columns.skipped, *outside.values()],
    )
    if not columns.no_features:
        stored = Lazy(len(split), partial(_stored, split, columns.parts))
        stamps = Mapped(stored_stamp, columns.parts)
        split = replace(
            split, features=stored, num_frames=np.array(columns.num_frames), stamps=stamps
        )
    if shared:
        split = split.take(np.delete(np.arange(len(split)), shared))
    return with_distinct_ids(split, problems)


def _settle_repeats(name: str, columns: Columns) -> list[int]:
    """Give each utterance an id of its own, and return the rows to leave out.

    Overlapping cuts share a supervision, which is used once. Repeating or augmenting cuts
    renames them but not their supervisions, whose copies are named after their cuts too.
    """
    groups = defaultdict(list)
    for row, first in columns.ids.repeats():
        groups[first].append(row)
    if not groups:
        return []
    shared, renamed = set(), {}
    for first, others in groups.items():
        rows = [first, *others]
        # For each supervision, its place in the cut that holds the most of it.
        windows: dict[int, int] = {}
        for row in sorted(rows, key=lambda row: -_duration(columns.parts[row])):
            windows.setdefault(columns.speech[row], columns.windows[row])
        cut_ids: set[str] = set()
        for row in rows:
            if (cut_id := columns.cut_ids[row]) in cut_ids:
                shared.discard(row)  # A true duplicate, which keeps its id, to be reported.
            elif windows[columns.speech[row]] != columns.windows[row]:
                shared.add(row)
            elif any(other not in shared for other in rows if other < row):
                renamed[row] = f"{cut_id}-{columns.ids[row]}"
            cut_ids.add(cut_id)
    if shared:
        logger.info(
            "%s: %s shared by cuts, and used once.",
            name,
            counted(len(shared), "supervision is", "supervisions are"),
        )
    columns.ids = Strings(renamed.get(row, key) for row, key in enumerate(columns.ids))
    return sorted(shared)


def _duration(part: str) -> float:
    _cut, _start, duration, _channels = json.loads(part)
    return duration


def _stored(split: Split, parts: Strings, row: int) -> Matrix:
    try:
        return load_stored(parts[row])
    except InputError as error:
        raise split.utterance_error(row, error) from None
