"""`data=lhotse`: CutSets, Shar folders, or recordings and supervisions.

Each supervision is one utterance, trimmed from its cut. Lhotse reads one entry at a time, which is
then kept as packed JSON until it is loaded: as objects, cuts take 3.3 times the memory.
"""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.audio.features import Matrix
from lfmmi.audio.ffmpeg import MAX_OVERSHOOT_SECONDS
from lfmmi.audio.reading import PIPE_REFUSAL
from lfmmi.data.columns import Lazy, Mapped
from lfmmi.data.corpus import (
    NO_TRANSCRIPT,
    Corpus,
    Problems,
    Request,
    SetOptions,
    Skip,
    Split,
    duplicate_id,
    log_audio_preferred,
    set_key,
    without_spaces,
)
from lfmmi.data.sources.lhotse.columns import Columns, cached_columns
from lfmmi.data.sources.lhotse.cuts import Channels, CutPart, describe, load_stored, stored_stamp
from lfmmi.data.sources.lhotse.cutsets import fixed_seed
from lfmmi.data.sources.lhotse.entries import (
    MAX_UTTERANCE_SECONDS,
    Entry,
    audible_tracks,
    checked,
    nested,
    seconds,
    to_cut,
    vet,
    whole_cut,
)
from lfmmi.data.sources.lhotse.manifest_files import files_read, manifest_entries
from lfmmi.data.sources.nemo import AUDIO_KEYS
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.support.progress import Advance, progress
from lfmmi.support.settings import configured

logger = logging.getLogger(__name__)

_OUTSIDE = "a transcript that reaches beyond its cut"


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
        reader = _Reader(request.problems, None if allow_pipes else PIPE_REFUSAL)
        entries = manifest_entries(value, set_key(name), request.cache_dir, request.problems)
        with fixed_seed(name), progress(f"Reading {name}", None, "entries") as advance:
            reader.read(entries, advance)
        return reader.columns

    columns = cached_columns(files_read(value), f"{name} {allow_pipes}", request, read)
    return _split(name, columns, request.problems)


class _Reader:
    def __init__(self, problems: Problems, pipe_refusal: str | None) -> None:
        self._problems, self._pipe_refusal = problems, pipe_refusal
        self.columns = Columns()

    def read(self, entries: Iterable[tuple[Path, str, Any]], advance: Advance) -> None:
        columns = self.columns
        # As JSON, since dictionaries take ten times the memory.
        recordings: dict[str, tuple[str, str]] = {}
        supervisions, places = Strings(), Strings()
        for path, where, entry in entries:
            with checked(where, self._problems):
                entry.pop("custom", None)
                if "supervisions" not in entry and any(key in entry for key in AUDIO_KEYS):
                    raise InputError(
                        "this entry is NeMo's. Use data=auto, with one entry on each line."
                    )
                if "recording_id" in entry and "storage_type" not in entry:
                    entry.pop("alignment", None)
                    supervisions.append(json.dumps(entry))
                    places.append(where)
                    continue
                advance(1)
                vet(entry, path, self._pipe_refusal, columns.resolve)
                if "sources" not in entry:
                    self._add_cut(entry, where)
                elif (key := _name(entry["id"])) in recordings:
                    raise InputError(
                        f"duplicate id {key}, first at {recordings[key][0]}. "
                        "Remove or rename one of them."
                    )
                else:
                    recordings[key] = where, json.dumps(entry)
        unused = set(recordings)
        for where, text in zip(places, supervisions, strict=True):
            advance(1)
            with checked(where, self._problems):
                said = json.loads(text)
                if (key := _name(said["recording_id"])) in recordings:
                    unused.discard(key)
                    recording = json.loads(recordings[key][1])
                    cut = whole_cut(recording, said["id"], said.get("channel", 0))
                    self._add_cut(cut | {"supervisions": [said]}, where, offset=0)
                else:
                    key = _kaldi_key(_name(said["id"]))
                    columns.skipped.append(
                        _without_speech(
                            key, "no recording", where, said.get("text"), said.get("speaker")
                        )
                    )
        columns.skipped += [Skip(key, NO_TRANSCRIPT, recordings[key][0]) for key in sorted(unused)]

    def _add_cut(self, entry: Entry, where: str, offset: float = 0.0) -> None:
        columns = self.columns
        _update_old_types(entry)
        cut = to_cut(entry)
        # Without its supervisions, so that a new transcript leaves the cached features valid.
        for inner in nested(entry):
            if "supervisions" in inner:
                inner["supervisions"] = []
        # Not Lhotse's `duration` and `supervisions`, whose rounding could move a frame's edge, and
        # with it the batches of a run that is resumed.
        tracks = list(audible_tracks(cut, offset))
        length = max(begin + seconds(track.duration) for track, begin in tracks)
        spoken = [(said, begin) for track, begin in tracks for said in track.supervisions]
        if "tracks" not in entry:
            length = cut.duration
        elif length > MAX_UTTERANCE_SECONDS:
            raise ValueError(f"a mix of {length:.0f} s, over the limit of {MAX_UTTERANCE_SECONDS}")
        shifts = [track.frame_shift for track, _ in tracks]
        shift = shifts[0] if all(shifts) else None
        if shift is not None and not 0.001 <= shift <= 1:
            raise ValueError(f"a frame shift of {shift} s")
        cut_id = _kaldi_key(_name(cut.id))
        if not spoken:
            columns.skipped.append(Skip(cut_id, NO_TRANSCRIPT, where))
        for said, begin in spoken:
            given = _name((cut if len(spoken) == 1 else said).id)
            key = _kaldi_key(given)
            start, duration = seconds(said.start) + begin, seconds(said.duration)
            if said.text is None:
                columns.skipped.append(Skip(key, NO_TRANSCRIPT, where))
                continue
            speech = hash((said.id, said.recording_id, said.text, duration))
            if start < -0.01 or start + duration > length + MAX_OVERSHOOT_SECONDS:
                skip = _without_speech(key, _OUTSIDE, where, said.text, said.speaker)
                columns.outside.append((speech, skip))
                continue
            start = max(start, 0)
            duration = min(duration, length - start)
            if duration <= 0:
                skip = _without_speech(key, "no duration", where, said.text, said.speaker)
                columns.skipped.append(skip)
                continue
            if duration > MAX_UTTERANCE_SECONDS:
                raise InputError(
                    f"{key} lasts {duration:.0f} s, and the limit is {MAX_UTTERANCE_SECONDS} s. "
                    "Divide it into segments."
                )
            # Everything that can fail comes first, so that the columns stay in step.
            text = " ".join(_name(said.text).split())
            speaker = _name(said.speaker or key)
            part = describe(entry, start, duration, _channels(said, cut))
            columns.num_frames.append(round(duration / shift) if shift else 0)
            columns.ids.append(key)
            columns.renamed += key != given
            columns.texts.append(text)
            columns.speakers.append(speaker)
            columns.origins.append(where)
            columns.parts.append(part)
            columns.cut_ids.append(cut_id)
            columns.speech.append(speech)
            columns.windows.append(hash((start, length)))
            if not all(track.has_recording for track, _ in tracks):
                columns.no_audio = columns.no_audio or where
            columns.no_features = columns.no_features or (None if shift else where)


def _split(name: str, columns: Columns, problems: Problems) -> Split:
    if columns.renamed:
        logger.warning(
            "%s: %d ids hold spaces, which Kaldi's formats cannot. They become underscores.",
            name,
            columns.renamed,
        )
    if columns.no_audio and columns.no_features:
        problems.error(
            f"{columns.no_audio} has no recording, and {columns.no_features} has no features. "
            "Give every cut the one, or every cut the other."
        )
    unwanted = _settle_repeats(name, columns, problems)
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
    return split.take(np.delete(np.arange(len(split)), unwanted)) if unwanted else split


def _settle_repeats(name: str, columns: Columns, problems: Problems) -> list[int]:
    """Give each utterance an id of its own, and return the rows to leave out.

    Overlapping cuts share a supervision, which is used once. Repeating or augmenting cuts
    renames them but not their supervisions, whose copies are named after their cuts too.
    """
    groups = defaultdict(list)
    for row, first in columns.ids.repeats():
        groups[first].append(row)
    shared, renamed = set(), {}
    for first, others in groups.items():
        rows = [first, *others]
        longest = sorted(rows, key=lambda row: -json.loads(columns.parts[row])[2])
        windows: dict[int, int] = {}
        for row in longest:
            windows.setdefault(columns.speech[row], columns.windows[row])
        cut_ids: set[str] = set()
        for row in rows:
            if (cut_id := columns.cut_ids[row]) in cut_ids:
                shared.discard(row)  # A true duplicate, which is reported below.
            elif windows[columns.speech[row]] != columns.windows[row]:
                shared.add(row)
            elif any(other not in shared for other in rows if other < row):
                renamed[row] = f"{cut_id}-{columns.ids[row]}"
            cut_ids.add(cut_id)
    if not groups:
        return []
    if shared:
        logger.info("%s: %d supervisions are used once, though cuts share them.", name, len(shared))
    columns.ids = Strings(renamed.get(row, key) for row, key in enumerate(columns.ids))
    firsts: dict[str, int] = {}
    duplicates = []
    for row in sorted({row for pair in columns.ids.repeats() for row in pair} - shared):
        if (first := firsts.setdefault(columns.ids[row], row)) != row:
            duplicates.append(row)
            where, first_where = columns.origins[row], columns.origins[first]
            problems.error(duplicate_id(columns.ids[row], where, first_where))
    return sorted([*shared, *duplicates])


def _without_speech(key: str, reason: str, where: str, text: Any, speaker: Any) -> Skip:
    if text is None:
        return Skip(key, reason, where)
    return Skip(key, reason, where, " ".join(_name(text).split()), _name(speaker or key))


def _stored(split: Split, parts: Strings, row: int) -> Matrix:
    try:
        return load_stored(parts[row])
    except InputError as error:
        raise split.utterance_error(row, error) from None


def _update_old_types(cut: Entry) -> None:
    """Before Lhotse 0.8 a MonoCut was a Cut, and only a track named its cut's type."""
    if cut["type"] == "Cut":
        cut["type"] = "MonoCut"
    for track in cut.get("tracks") or ():
        track["cut"].setdefault("type", track.get("type"))
        _update_old_types(track["cut"])


def _channels(supervision: Any, cut: Any) -> Channels:
    """The channels that the supervision is spoken on, or None for all of the cut's."""
    channels = supervision.channel
    if isinstance(channels, list) and len(channels) >= cut.num_channels:
        return None
    return channels


def _kaldi_key(name: str) -> str:
    """Lhotse names a recording after its file, whose name may hold spaces."""
    if not name:
        raise ValueError("its id is empty")
    return without_spaces(name)


def _name(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not text")
    # JSON can spell half a surrogate pair, which could not be written out again.
    str(value).encode()
    return str(value)
