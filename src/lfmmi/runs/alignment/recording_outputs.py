"""The results of aligning a data set that count time from the start of each recording."""

from __future__ import annotations

import json
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from lhotse import CutSet
from lhotse.cut.set import deserialize_cut

from lfmmi.audio.reading import Audio, AudioFile, AudioPipe, read_pipe
from lfmmi.audio.recording import Recording
from lfmmi.data.corpus import Split
from lfmmi.data.sources.lhotse.cuts import CutPart
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.names import tsv
from lfmmi.formats import subtitles
from lfmmi.formats.results import Alignment, Interval
from lfmmi.formats.times import ctm_lines, tiers_textgrid
from lfmmi.runs.alignment.training_cuts import training_spans

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Utterance:
    """An alignment, and where its audio lies in a recording: from `offset` seconds on."""

    id: str
    speaker: str
    alignment: Alignment
    audio: Audio
    recording: str
    offset: float
    channel: int | None

    @classmethod
    def of(cls, split: Split, row: int, alignment: Alignment) -> Utterance:
        assert split.audio is not None
        key, audio = split.ids[row], split.audio[row]
        recording, offset, channel = key, 0.0, None
        if isinstance(audio, AudioFile | AudioPipe):
            recording, offset, channel = audio.recording or key, audio.start, audio.channel
        elif isinstance(audio, CutPart):
            cut, offset, _, channel = json.loads(audio.description)
            # A mix has no one recording, so it stands for itself.
            recording = cut.get("recording", cut).get("id", key)
            offset += cut.get("start", 0)
            channel = cut["channel"] if isinstance(cut.get("channel"), int) else channel
        channel = channel if isinstance(channel, int) else None
        return cls(key, split.speakers[row], alignment, audio, recording, offset, channel)

    def tier(self, name: str) -> list[Interval]:
        return [
            replace(each, start=self.time(each.start), end=self.time(each.end))
            for each in getattr(self.alignment, name)
        ]

    def time(self, seconds: float) -> float:
        return round(self.offset + seconds, 3)


def write_recordings(
    utterances: list[Utterance], out_dir: Path, path_of: Callable[[str], str]
) -> None:
    """Write subtitles and mismatches, and where utterances are parts of recordings, their times."""
    utterances = sorted(utterances, key=lambda each: (each.recording, each.offset))
    write_text(out_dir / "mismatches.tsv", tsv(_mismatch_rows(utterances)))
    by_recording = defaultdict(list)
    for each in utterances:
        by_recording[each.recording].append(each)
    has_parts = any(each.recording != each.id or each.offset for each in utterances)
    for tier in ("words", "phones") if has_parts else ():
        lines = (ctm_lines(each.recording, each.tier(tier), each.channel) for each in utterances)
        write_text(out_dir / "recordings" / f"{tier}.ctm", "".join(map("".join, lines)))
    for recording, parts in by_recording.items():
        name, tracks = path_of(recording), _tracks(parts)
        cues = [cue for track in tracks.values() for cue in subtitles.cues(_shown(track))]
        cues.sort(key=lambda cue: cue.start)
        write_text(out_dir / "subtitles" / f"{name}.srt", subtitles.srt(cues))
        write_text(out_dir / "subtitles" / f"{name}.vtt", subtitles.vtt(cues))
        if has_parts:
            tiers = {
                prefix + tier: [interval for each in track for interval in each.tier(tier)]
                for prefix, track in tracks.items()
                for tier in ("words", "phones")
            }
            end = max(each.time(each.alignment.duration) for each in parts)
            path = out_dir / "recordings" / "textgrids" / f"{name}.TextGrid"
            write_text(path, tiers_textgrid(tiers, end))


def _tracks(parts: list[Utterance]) -> Mapping[str, list[Utterance]]:
    """All in one track, or if any overlap, in one for each speaker, by its tiers' prefix."""
    overlap = any(a.time(a.alignment.duration) > b.time(0.01) for a, b in pairwise(parts))
    tracks = defaultdict(list)
    for each in parts:
        tracks[f"{each.speaker} - " if overlap else ""].append(each)
    return tracks


def _shown(track: list[Utterance]) -> list[Interval]:
    pairs = (zip(each.tier("words"), each.alignment.written, strict=True) for each in track)
    words = [replace(word, label=text) for each in pairs for word, text in each]
    return sorted(words, key=lambda word: word.start)


def _mismatch_rows(utterances: list[Utterance]) -> Iterator[tuple[Any, ...]]:
    yield "recording", "utterance", "kind", "start", "end", "first_line", "last_line", "text"
    for each in utterances:
        for found in each.alignment.mismatches:
            times = each.time(found.start), each.time(found.end)
            lines = found.first_line, found.last_line
            yield each.recording, each.id, found.kind, *times, *lines, found.text


def write_cuts(utterances: list[Utterance], path: Path, min_score: float) -> None:
    """Write a Lhotse manifest of the utterances to train on, which point into the recordings."""
    cuts, recordings = [], {}
    for each in utterances:
        if each.recording not in recordings:
            recordings[each.recording] = _recording(each)
        recording, alignment = recordings[each.recording], each.alignment
        channels = recording["channel_ids"] if each.channel is None else [each.channel]
        channel = channels[0] if len(channels) == 1 else channels
        for number, (start, end, words) in enumerate(training_spans(alignment, min_score)):
            start, end = each.time(start), min(each.time(end), recording["duration"])
            common = {"id": f"{each.id}-{number:05}", "duration": round(end - start, 6)}
            common["channel"] = channel
            supervision = common | {
                "recording_id": recording["id"],
                "start": 0.0,
                "text": " ".join(alignment.spoken[words]),
                "speaker": each.speaker,
                "custom": {"written": " ".join(alignment.written[words])},
            }
            kind = "MonoCut" if len(channels) == 1 else "MultiCut"
            cut = {"start": start, "supervisions": [supervision], "recording": recording}
            cuts.append(deserialize_cut(json.loads(json.dumps(common | cut | {"type": kind}))))
    with atomic_path(path) as partial:
        CutSet(cuts).to_file(partial)
    kept, total = sum(cut.duration for cut in cuts), sum(u.alignment.duration for u in utterances)
    logger.info("%s: %d utterances, with %.0f of the %.0f s.", path, len(cuts), kept, total)


def _recording(utterance: Utterance) -> dict[str, Any]:
    audio = utterance.audio
    if isinstance(audio, AudioFile):
        source, whole = ("file", os.path.abspath(audio.path)), Recording(audio.path)
    elif isinstance(audio, AudioPipe):
        source, whole = ("command", audio.command), Recording(*read_pipe(audio.command, 0, None))
    else:
        cut = json.loads(audio.description)[0] if isinstance(audio, CutPart) else {}
        kinds = {each["type"] for each in cut.get("recording", {}).get("sources", ())}
        if not kinds or not kinds <= {"file", "command"}:
            raise InputError(
                f"{utterance.id}: a mix or a Shar member has no file to cut. Drop cuts=true, or "
                "save the audio as files."
            )
        channels = [channel for each in cut["recording"]["sources"] for channel in each["channels"]]
        return {"channel_ids": channels} | cut["recording"]
    channels = list(range(whole.channels))
    return {
        "id": utterance.recording,
        "sources": [{"type": source[0], "channels": channels, "source": source[1]}],
        "sampling_rate": whole.rate,
        "num_samples": whole.length,
        "duration": whole.duration,
        "channel_ids": channels,
    }
