"""`data=lhotse`: CutSets, or recordings and supervisions.

Each supervision is one utterance, trimmed from its cut. Entries are kept as JSON, and become
Lhotse objects only when they are loaded: 300,000 of those would take a minute and gigabytes.
"""

from __future__ import annotations

import json
import logging
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.data.audio import MAX_OVERSHOOT_SECONDS
from lfmmi.data.columns import Lazy, Mapped
from lfmmi.data.corpus import (
    Corpus,
    Problems,
    Request,
    SetOptions,
    Skip,
    Split,
    log_audio_preferred,
    set_key,
)
from lfmmi.data.features import Matrix
from lfmmi.data.sources.lhotse.cuts import CutPart, Entry, load_stored, vet_cut
from lfmmi.data.sources.lhotse.manifest_files import manifest_entries
from lfmmi.errors import InputError
from lfmmi.files.scp import resolve_path
from lfmmi.files.strings import Strings
from lfmmi.progress import Advance, progress
from lfmmi.settings import configured

logger = logging.getLogger(__name__)

# Limits on what a manifest can make us allocate.
MAX_UTTERANCE_SECONDS = 3600
_MAX_SECONDS = 1e7

_DUPLICATE = "{}: duplicate id {}, first at {}. Remove or rename one of them."


@dataclass(frozen=True)
class LhotseOptions(SetOptions):
    allow_pipes: bool = False


def load_lhotse(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(LhotseOptions, "data", options)
    read = partial(read_manifests, problems=request.problems, allow_pipes=given.allow_pipes)
    places = given.requested(request)
    splits = {name: read(name, value) for name, value in places.items()}
    stored = [split.features is not None for split in splits.values()]
    if request.source == "auto" and any(stored) and all(map(_has_audio, splits.values())):
        log_audio_preferred()
        splits = {name: replace(s, features=None, num_frames=None) for name, s in splits.items()}
    return Corpus().with_splits(splits)


def _has_audio(split: Split) -> bool:
    """Whether its first utterance can be read. Features are often kept after the audio is gone."""
    if split.audio is None or not len(split):
        return False
    try:
        split.audio[0].load()
    except InputError:
        return False
    return True


def read_manifests(
    name: str, value: Any, problems: Problems, *, allow_pipes: bool = False
) -> Split:
    """One split from a manifest, a folder of them, a `CutSet`, or a list of these."""
    reader = _Reader(problems, allow_pipes)
    with progress(f"Reading {name}", None, "entries") as advance:
        reader.read(manifest_entries(value, set_key(name), problems), advance)
    return reader.split(name)


class _Reader:
    def __init__(self, problems: Problems, allow_pipes: bool) -> None:
        self._problems, self._allow_pipes = problems, allow_pipes
        self._ids, self._texts, self._speakers = Strings(), Strings(), Strings()
        self._origins, self._parts = Strings(), Strings()
        self._num_frames = array("q")
        self._skipped: list[Skip] = []
        self._renamed = 0
        # The first utterance that lacks each.
        self._no_audio: str | None = None
        self._no_features: str | None = None

    def read(self, entries: Iterable[tuple[Path, str, Any]], advance: Advance) -> None:
        # As JSON, since dictionaries take ten times the memory.
        recordings: dict[str, tuple[str, str]] = {}
        supervisions, places = Strings(), Strings()
        for path, where, entry in entries:
            with self._checked(where):
                if "recording_id" in entry and "storage_type" not in entry:
                    entry.pop("alignment", None)
                    supervisions.append(json.dumps(entry))
                    places.append(where)
                    continue
                advance(1)
                entry.pop("custom", None)
                vet = partial(vet_cut, resolve=partial(resolve_path, listed_in=path), where=where)
                if "sources" not in entry:
                    spoken = list(_take_supervisions(entry))
                    vet(entry, allow_pipes=self._allow_pipes)
                    self._add_cut(entry, spoken, where)
                elif (key := _name(entry["id"])) in recordings:
                    raise InputError(_DUPLICATE.format(where, key, recordings[key][0]))
                else:
                    vet(entry, allow_pipes=self._allow_pipes)
                    recordings[key] = where, json.dumps(entry)
        unused = set(recordings)
        for where, text in zip(places, supervisions, strict=True):
            advance(1)
            with self._checked(where):
                supervision = json.loads(text)
                key = _name(supervision["recording_id"])
                if key in recordings:
                    unused.discard(key)
                    cut = _whole_cut(json.loads(recordings[key][1]), supervision)
                    self._add_cut(cut, [supervision], where)
                else:
                    self._skipped.append(Skip(_name(supervision["id"]), "no recording", where))
        self._skipped += [Skip(key, "no transcript", recordings[key][0]) for key in sorted(unused)]

    def split(self, name: str) -> Split:
        if self._renamed:
            logger.warning(
                "%s: %d ids hold spaces, which Kaldi's formats cannot. They become underscores.",
                *(name, self._renamed),
            )
        if self._no_audio and self._no_features:
            self._problems.error(
                f"{self._no_audio} has no recording, and {self._no_features} has no features. "
                "Give every cut the one, or every cut the other."
            )
        only_features = self._no_audio and not self._no_features
        split = Split(
            name,
            self._ids,
            self._texts,
            self._speakers,
            audio=None if only_features else Mapped(CutPart, self._parts),
            origins=self._origins,
            skipped=self._skipped,
        )
        if not self._no_features:
            stored = Lazy(len(split), partial(_stored, split, self._parts))
            split = replace(split, features=stored, num_frames=np.array(self._num_frames))
        if repeats := self._ids.repeats():
            for row, first in repeats:
                where = self._origins[row]
                self._problems.error(_DUPLICATE.format(where, self._ids[row], self._origins[first]))
            split = split.take(np.delete(np.arange(len(split)), [row for row, _ in repeats]))
        return split

    def _add_cut(self, cut: Entry, supervisions: list[Entry], where: str) -> None:
        length, shift, has_audio = _describe(cut)
        if not supervisions:
            self._skipped.append(Skip(_name(cut["id"]), "no transcript", where))
        for supervision in supervisions:
            given = _name((cut if len(supervisions) == 1 else supervision)["id"])
            key = _kaldi_key(given)
            start, duration = _seconds(supervision["start"]), _seconds(supervision["duration"])
            if supervision.get("text") is None:
                self._skipped.append(Skip(key, "no transcript", where))
                continue
            if start < -0.01 or start + duration > length + MAX_OVERSHOOT_SECONDS:
                self._skipped.append(Skip(key, "a transcript that reaches beyond its cut", where))
                continue
            start = max(start, 0)
            duration = min(duration, length - start)
            if duration <= 0:
                self._skipped.append(Skip(key, "no duration", where))
                continue
            if duration > MAX_UTTERANCE_SECONDS:
                raise InputError(
                    f"{where}: {key} lasts {duration:.0f} s, and the limit is "
                    f"{MAX_UTTERANCE_SECONDS} s. Divide it into segments."
                )
            channel = supervision.get("channel")
            # Everything that can fail comes first, so that the columns stay in step.
            text = " ".join(_name(supervision["text"]).split())
            speaker = _name(supervision.get("speaker") or key)
            part = json.dumps([cut, start, duration, channel if isinstance(channel, int) else None])
            self._num_frames.append(round(duration / shift) if shift else 0)
            self._ids.append(key)
            self._renamed += key != given
            self._texts.append(text)
            self._speakers.append(speaker)
            self._origins.append(where)
            self._parts.append(part)
            self._no_audio = self._no_audio or (None if has_audio else where)
            self._no_features = self._no_features or (None if shift else where)

    @contextmanager
    def _checked(self, where: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._problems.error(str(error))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            said = f"it has no {error}" if isinstance(error, KeyError) else error
            self._problems.error(
                f"{where}: not a Lhotse cut, recording or supervision ({said}). "
                "Write the manifest again with Lhotse."
            )


def _stored(split: Split, parts: Strings, row: int) -> Matrix:
    try:
        return load_stored(parts[row])
    except InputError as error:
        raise split.utterance_error(row, error) from None


def _take_supervisions(cut: Entry, offset: float = 0.0) -> Iterator[Entry]:
    """Remove the cut's supervisions, so that a new transcript leaves its cached features valid."""
    if cut["type"] == "Cut":
        cut["type"] = "MonoCut"
    for track in cut.get("tracks") or ():
        inner = track["cut"]
        inner.setdefault("type", track.get("type"))
        yield from _take_supervisions(inner, offset + _seconds(track.get("offset", 0)))
    if "supervisions" in cut:
        supervisions, cut["supervisions"] = cut["supervisions"], []
        for each in supervisions:
            yield each | {"start": _seconds(each["start"]) + offset}


def _describe(cut: Entry) -> tuple[float, float | None, bool]:
    """Its seconds, the frame shift of its stored features, and whether it has audio."""
    if cut["type"] == "MixedCut":
        tracks = [
            (_seconds(each.get("offset", 0)), _describe(each["cut"])) for each in cut["tracks"]
        ]
        shifts = [shift for _, (_, shift, _) in tracks]
        length = max(offset + seconds for offset, (seconds, _, _) in tracks)
        if length > MAX_UTTERANCE_SECONDS:
            raise ValueError(f"a mix of {length:.0f} s, over the limit of {MAX_UTTERANCE_SECONDS}")
        return length, shifts[0] if all(shifts) else None, all(each[2] for _, each in tracks)
    if cut["type"] == "PaddingCut":
        shift, has_audio = cut.get("frame_shift"), cut.get("num_samples") is not None
    elif cut["type"] in ("MonoCut", "MultiCut"):
        _seconds(cut["start"])
        shift = (cut.get("features") or {}).get("frame_shift")
        has_audio = bool(cut.get("recording"))
    else:
        raise ValueError(f"its type is {cut['type']!r}")
    if shift is not None and not 0.001 <= shift <= 1:
        raise ValueError(f"a frame shift of {shift} s")
    return _seconds(cut["duration"]), shift, has_audio


def _whole_cut(recording: Entry, supervision: Entry) -> Entry:
    channel = supervision.get("channel", 0)
    return {
        "id": supervision["id"],
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
        "start": 0,
        "duration": recording["duration"],
        "channel": channel,
        "supervisions": [],
        "recording": recording,
    }


def _seconds(value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < _MAX_SECONDS:
        raise ValueError(f"{value!r} is not a time in seconds")
    return value


def _kaldi_key(name: str) -> str:
    """Lhotse names a recording after its file, but a space would end the id in `hyp.txt`."""
    if not name:
        raise ValueError("its id is empty")
    if name.isprintable():
        return name.replace(" ", "_")
    return "".join(each if each.isprintable() and each != " " else "_" for each in name)


def _name(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not text")
    # JSON can spell half a surrogate pair, which could not be written out again.
    str(value).encode()
    return str(value)
