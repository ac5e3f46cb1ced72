"""From a manifest's entries to columns, with a row for each supervision."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lfmmi.audio.ffmpeg import MAX_OVERSHOOT_SECONDS
from lfmmi.data.corpus import (
    NO_TRANSCRIPT,
    Problems,
    Skip,
    without_spaces,
)
from lfmmi.data.sources.lhotse.columns import Columns
from lfmmi.data.sources.lhotse.cuts import Channels, describe
from lfmmi.data.sources.lhotse.entries import (
    MAX_UTTERANCE_SECONDS,
    Entry,
    audible_tracks,
    checked,
    nested,
    seconds,
    vet,
    whole_cut,
)
from lfmmi.data.sources.lhotse.outlines import CutParser
from lfmmi.data.sources.nemo import AUDIO_KEYS
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.support.progress import Advance

_OUTSIDE = "a transcript that reaches beyond its cut"


class _Cut(NamedTuple):
    """What the supervisions of one cut share.

    Attributes:
        entry: without its supervisions, so that a new transcript leaves cached features valid.
        parsed: Lhotse's object, or an outline of it.
        length: in seconds.
        frame_shift: of its stored features, or None if a track has none.
    """

    entry: Entry
    parsed: Any
    id: str
    where: str
    length: float
    frame_shift: float | None
    has_audio: bool


class _WholeCut(NamedTuple):
    """Stands in for the supervision of a cut that has none."""

    id: str
    recording_id: str
    duration: float
    start: float = 0.0
    text: str = ""
    speaker: None = None
    channel: None = None


class ManifestReader:
    """Fills `columns`.

    Args:
        pipe_refusal: the message for an entry that is a command, or None if those are allowed.
        with_text: if False, every text is empty, and a cut or recording that has no supervision
            is an utterance itself, of any length.
    """

    def __init__(self, problems: Problems, pipe_refusal: str | None, *, with_text: bool) -> None:
        self._with_text = with_text
        self._problems, self._pipe_refusal = problems, pipe_refusal
        self.columns = Columns()
        self._parser = CutParser()
        # Recordings and supervisions wait to be joined as JSON: dictionaries take ten times the
        # memory. A recording is kept by its id, with its `file:line`.
        self._recordings: dict[str, tuple[str, str]] = {}
        self._supervisions, self._supervision_origins = Strings(), Strings()

    def read(self, entries: Iterable[tuple[Path, str, Any]], advance: Advance) -> None:
        for path, where, entry in entries:
            with checked(where, self._problems):
                entry.pop("custom", None)
                if not self._with_text:
                    _blank_texts(entry)
                if "recording_id" in entry and "storage_type" not in entry:
                    entry.pop("alignment", None)
                    self._supervisions.append(json.dumps(entry))
                    self._supervision_origins.append(where)
                else:
                    advance(1)
                    self._add_cut_or_recording(entry, path, where)
        self._join_supervisions(advance)

    def _add_cut_or_recording(self, entry: Entry, manifest: Path, where: str) -> None:
        if "supervisions" not in entry and any(key in entry for key in AUDIO_KEYS):
            raise InputError("this entry is NeMo's. Use data=auto, with one entry on each line.")
        vet(entry, manifest, self._pipe_refusal, self.columns.resolve)
        if "sources" not in entry:
            self._add_cut(entry, where)
            return
        key = _name(entry["id"])
        if key in self._recordings:
            first, _ = self._recordings[key]
            raise InputError(f"duplicate id {key}, first at {first}. Remove or rename one of them.")
        self._recordings[key] = where, json.dumps(entry)

    def _join_supervisions(self, advance: Advance) -> None:
        """Make a cut of each supervision and its recording."""
        skipped, unused = self.columns.skipped, set(self._recordings)
        for where, line in zip(self._supervision_origins, self._supervisions, strict=True):
            advance(1)
            with checked(where, self._problems):
                supervision = json.loads(line)
                recording_id = _name(supervision["recording_id"])
                if recording_id not in self._recordings:
                    key = _kaldi_key(_name(supervision["id"]))
                    text, speaker = supervision.get("text"), supervision.get("speaker")
                    skipped.append(_without_speech(key, "no recording", where, text, speaker))
                    continue
                unused.discard(recording_id)
                recording = json.loads(self._recordings[recording_id][1])
                cut = whole_cut(recording, supervision["id"], supervision.get("channel", 0))
                self._add_cut(cut | {"supervisions": [supervision]}, where, offset=0)
        for key in sorted(unused):
            where, line = self._recordings[key]
            if self._with_text:
                skipped.append(Skip(key, NO_TRANSCRIPT, where))
                continue
            with checked(where, self._problems):
                recording = json.loads(line)
                channels = [c for source in recording["sources"] for c in source["channels"]]
                channel = channels if len(channels) > 1 else channels[0]
                self._add_cut(whole_cut(recording, key, channel), where)

    def _add_cut(self, entry: Entry, where: str, offset: float = 0.0) -> None:
        _update_old_types(entry)
        parts = nested(entry)
        parsed = self._parser.parse(entry, parts)
        for inner in parts:
            if "supervisions" in inner:
                inner["supervisions"] = []
        # Not Lhotse's `duration` and `supervisions`, whose rounding could move a frame's edge, and
        # with it the batches of a run that is resumed.
        tracks = list(audible_tracks(parsed, offset))
        length = max(begin + seconds(track.duration) for track, begin in tracks)
        spoken = [(said, begin) for track, begin in tracks for said in track.supervisions]
        if "tracks" not in entry:
            length = parsed.duration
        elif length > MAX_UTTERANCE_SECONDS:
            raise ValueError(f"a mix of {length:.0f} s, over the limit of {MAX_UTTERANCE_SECONDS}")
        shifts = [track.frame_shift for track, _ in tracks]
        shift = shifts[0] if all(shifts) else None
        if shift is not None and not 0.001 <= shift <= 1:
            raise ValueError(f"a frame shift of {shift} s")
        has_audio = all(track.has_recording for track, _ in tracks)
        cut = _Cut(entry, parsed, _kaldi_key(_name(parsed.id)), where, length, shift, has_audio)
        if not spoken and self._with_text:
            self.columns.skipped.append(Skip(cut.id, NO_TRANSCRIPT, where))
        elif not spoken:
            spoken = [(_WholeCut(cut.id, cut.id, length), 0.0)]
        for supervision, begin in spoken:
            name = _name(parsed.id if len(spoken) == 1 else supervision.id)
            self._add_utterance(cut, name, supervision, seconds(supervision.start) + begin)

    def _add_utterance(self, cut: _Cut, name: str, supervision: Any, start: float) -> None:
        columns, key, where = self.columns, _kaldi_key(name), cut.where
        duration = seconds(supervision.duration)
        if supervision.text is None:
            columns.skipped.append(Skip(key, NO_TRANSCRIPT, where))
            return
        text = " ".join(_name(supervision.text).split())
        speaker = _name(supervision.speaker or key)
        speech = hash((supervision.id, supervision.recording_id, supervision.text, duration))
        if start < -0.01 or start + duration > cut.length + MAX_OVERSHOOT_SECONDS:
            columns.outside.append((speech, Skip(key, _OUTSIDE, where, text, speaker)))
            return
        start = max(start, 0)
        duration = min(duration, cut.length - start)
        if duration <= 0:
            columns.skipped.append(Skip(key, "no duration", where, text, speaker))
            return
        if duration > MAX_UTTERANCE_SECONDS and self._with_text:
            raise InputError(
                f"{key} lasts {duration:.0f} s, and the limit is {MAX_UTTERANCE_SECONDS} s. "
                "Divide it into segments."
            )
        part = describe(cut.entry, start, duration, _channels(supervision, cut.parsed))
        # Everything that can fail has been done, so the columns stay in step.
        columns.num_frames.append(round(duration / cut.frame_shift) if cut.frame_shift else 0)
        columns.ids.append(key)
        columns.texts.append(text)
        columns.speakers.append(speaker)
        columns.origins.append(where)
        columns.parts.append(part)
        columns.cut_ids.append(cut.id)
        columns.speech.append(speech)
        columns.windows.append(hash((start, cut.length)))
        if key != name:
            columns.renamed += 1
        if not cut.has_audio:
            columns.no_audio = columns.no_audio or where
        if not cut.frame_shift:
            columns.no_features = columns.no_features or where


def _blank_texts(entry: Entry) -> None:
    """Those of a supervision, or of all the supervisions within a cut."""
    if "recording_id" in entry and "storage_type" not in entry:
        entry["text"] = ""
    for inner in nested(entry):
        for supervision in inner.get("supervisions") or ():
            supervision["text"] = ""


def _without_speech(key: str, reason: str, where: str, text: Any, speaker: Any) -> Skip:
    if text is None:
        return Skip(key, reason, where)
    return Skip(key, reason, where, " ".join(_name(text).split()), _name(speaker or key))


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
