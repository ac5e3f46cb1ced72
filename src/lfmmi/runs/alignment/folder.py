"""The files that aligning a data set leaves in its folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from lhotse.supervision import AlignmentItem, SupervisionSegment, SupervisionSet

from lfmmi.decoding.alignment.confidence import MIN_SCORE
from lfmmi.files.atomic import atomic_path
from lfmmi.files.names import file_name, tsv
from lfmmi.files.outputs import Outputs
from lfmmi.formats import subtitles
from lfmmi.formats.results import Interval
from lfmmi.formats.times import ctm_lines, sorted_ctm, textgrid, tiers_textgrid
from lfmmi.runs.alignment.training_cuts import training_cuts
from lfmmi.runs.alignment.utterances import TIERS, Aligned, Utterance
from lfmmi.support.progress import progress

_SUBTITLE_FORMATS = {"srt": subtitles.srt, "vtt": subtitles.vtt}


class AlignmentFolder:
    """Knows every file that it may write before any utterance is aligned.

    Args:
        subfolders: the ids are relative paths, for the results to follow.
        cuts_min_score: if given, also cut utterances to train on. See `training_spans`.
    """

    def __init__(
        self,
        path: Path,
        utterances: Sequence[Utterance],
        outputs: Outputs,
        *,
        subfolders: bool,
        cuts_min_score: float | None,
    ) -> None:
        self.path, self.utterances = path, utterances
        self.mismatches, self.scores = path / "mismatches.tsv", path / "scores.tsv"
        self._supervisions, self._cuts = path / "supervisions.jsonl.gz", path / "cuts.jsonl.gz"
        self._outputs, self._cuts_min_score = outputs, cuts_min_score
        self._name = str if subfolders else file_name
        self._has_parts = any(utterance.is_part for utterance in utterances)
        self._written: set[Path] = set()

    def check(self) -> None:
        """Refuse if any of the files may not be replaced."""
        self._outputs.check(*self._files())

    def write(self, results: Sequence[Aligned]) -> None:
        for tier in TIERS:
            lines = (
                line
                for result in results
                for line in ctm_lines(result.utterance.id, getattr(result.alignment, tier))
            )
            self._write(self.path / f"{tier}.ctm", sorted_ctm(lines))
        self._write(self.scores, _worst_first(results))
        self._write_manifest(
            self._supervisions, SupervisionSet.from_segments(map(_supervision, results))
        )
        results = sorted(results, key=lambda r: (r.utterance.recording, r.utterance.offset))
        self._write(self.mismatches, tsv(_mismatch_rows(results)))
        timed = [result for result in results if result.fits or result.alignment.words]
        with progress("Writing TextGrids", len(timed), "utterances") as advance:
            for result in timed:
                self._write(self._textgrid(result.utterance.id), textgrid(result.alignment))
                advance(1)
        self._write_recordings(timed)
        if self._cuts_min_score is not None:
            self._write_manifest(self._cuts, training_cuts(results, self._cuts_min_score))
        for path in self._files():
            if path not in self._written:  # An earlier run's would pass for this one's.
                self._outputs.remove(path)

    def _files(self) -> Iterator[Path]:
        yield from (self._supervisions, self.scores, self.mismatches)
        yield from (self.path / f"{tier}.ctm" for tier in TIERS)
        if self._cuts_min_score is not None:
            yield self._cuts
        yield from (self._textgrid(utterance.id) for utterance in self.utterances)
        for recording in dict.fromkeys(utterance.recording for utterance in self.utterances):
            yield from (self._subtitles(recording, suffix) for suffix in _SUBTITLE_FORMATS)
            if self._has_parts:
                yield self._textgrid(recording, "recordings")
        if self._has_parts:
            yield from (self.path / "recordings" / f"{tier}.ctm" for tier in TIERS)

    def _textgrid(self, key: str, folder: str = "") -> Path:
        return self.path / folder / "textgrids" / f"{self._name(key)}.TextGrid"

    def _subtitles(self, recording: str, suffix: str) -> Path:
        return self.path / "subtitles" / f"{self._name(recording)}.{suffix}"

    def _write_recordings(self, results: list[Aligned]) -> None:
        """Write subtitles, and where utterances are parts of recordings, their times in those."""
        by_recording = defaultdict(list)
        for result in results:
            by_recording[result.utterance.recording].append(result)
        for recording, parts in by_recording.items():
            tracks = _tracks(parts)
            cues = [cue for track in tracks.values() for cue in _cues(track)]
            cues.sort(key=lambda cue: cue.start)
            for suffix, formatted in _SUBTITLE_FORMATS.items():
                self._write(self._subtitles(recording, suffix), formatted(cues))
            if self._has_parts:
                tiers = {
                    prefix + tier: [interval for part in track for interval in part.tier(tier)]
                    for prefix, track in tracks.items()
                    for tier in TIERS
                }
                text = tiers_textgrid(tiers, max(part.end for part in parts))
                self._write(self._textgrid(recording, "recordings"), text)
        if self._has_parts:
            for tier in TIERS:
                lines: list[str] = []
                for result in results:
                    utterance = result.utterance
                    lines += ctm_lines(utterance.recording, result.tier(tier), utterance.channel)
                self._write(self.path / "recordings" / f"{tier}.ctm", sorted_ctm(lines))

    def _write(self, path: Path, text: str) -> None:
        self._outputs.write_text(path, text)
        self._written.add(path)

    def _write_manifest(self, path: Path, manifest: Any) -> None:
        with self._outputs.writing(path), atomic_path(path) as partial:
            manifest.to_file(partial)
        self._written.add(path)


def _tracks(parts: list[Aligned]) -> dict[str, list[Aligned]]:
    """All in one track, or if any overlap, in one for each speaker, by its tiers' prefix."""
    overlap = any(part.end > following.utterance.time(0.01) for part, following in pairwise(parts))
    tracks = defaultdict(list)
    for part in parts:
        tracks[f"{part.utterance.speaker} - " if overlap else ""].append(part)
    return tracks


def _cues(track: list[Aligned]) -> list[Interval]:
    """Subtitles of the words as they were written."""
    shown = [
        (replace(word, label=written), space_before)
        for part in track
        for word, written, space_before in zip(
            part.tier("words"), part.alignment.written, part.alignment.space_before, strict=True
        )
    ]
    shown.sort(key=lambda pair: pair[0].start)
    return subtitles.cues([word for word, _ in shown], space_before=[space for _, space in shown])


def _mismatch_rows(results: list[Aligned]) -> Iterator[tuple[Any, ...]]:
    yield "recording", "utterance", "kind", "start", "end", "first_line", "last_line", "text"
    for result in results:
        utterance = result.utterance
        for mismatch in result.alignment.mismatches:
            times = utterance.time(mismatch.start), utterance.time(mismatch.end)
            lines = mismatch.first_line, mismatch.last_line
            yield utterance.recording, utterance.id, mismatch.kind, *times, *lines, mismatch.text


def _worst_first(results: Sequence[Aligned]) -> str:
    worst = []
    for result in results:
        scored = [(word.score or 0.0, word.label, word.start) for word in result.alignment.words]
        for mismatch in result.alignment.mismatches:
            label = mismatch.text.partition(" ")[0] or f"<{mismatch.kind}>"
            scored.append((MIN_SCORE, label, mismatch.start))
        if scored:
            worst.append((*min(scored), result.utterance.id))
    rows = [(key, word, start, round(score, 3)) for score, word, start, key in sorted(worst)]
    return tsv([("utterance", "worst_word", "start", "score"), *rows])


def _supervision(result: Aligned) -> SupervisionSegment:
    def items(intervals: list[Interval]) -> list[AlignmentItem]:
        return [
            AlignmentItem(item.label, item.start, round(item.end - item.start, 3), item.score)
            for item in intervals
        ]

    utterance, alignment = result.utterance, result.alignment
    return SupervisionSegment(
        id=utterance.id,
        recording_id=utterance.id,
        start=0.0,
        duration=alignment.duration,
        text=utterance.text,
        speaker=utterance.speaker,
        alignment={"word": items(alignment.words), "phone": items(alignment.phones)},
    )
