"""Aligning a whole data set, into files."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lhotse.supervision import AlignmentItem, SupervisionSegment, SupervisionSet

from lfmmi.audio.reading import Audio, AudioFile
from lfmmi.data.corpus import Split
from lfmmi.decoding.alignment.long_text import LEAST_SCORE
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.names import file_name, tsv
from lfmmi.formats.results import Alignment, Interval
from lfmmi.formats.times import ctm_lines, textgrid
from lfmmi.recognizer.recognizer import Recognizer
from lfmmi.runs.alignment.recording_outputs import Utterance, write_cuts, write_recordings
from lfmmi.support.progress import progress

logger = logging.getLogger(__name__)


def align_split(
    recognizer: Recognizer,
    split: Split,
    out_dir: Path,
    *,
    texts: Sequence[str] | None = None,
    subfolders: bool = False,
    cuts_min_score: float | None = None,
    **options: Any,
) -> int:
    """Write the alignments. Return how many failed.

    Args:
        texts: the transcripts with their line breaks, which the split's own lack.
        subfolders: the ids are relative paths, for the results to follow.
        cuts_min_score: if given, also cut utterances to train on. See `training_spans`.
        options: those of `Recognizer.align`.
    """
    if split.audio is None:
        raise InputError(
            f"The {split.name} set has no audio. Give one with a wav.scp or recordings."
        )
    if not split.transcribed:
        raise InputError(
            f"The {split.name} set has no transcripts. Add a text file, or use `lfmmi transcribe`."
        )
    aligned: dict[int, Alignment] = {}
    failures, options = 0, options | {"progress_bar": len(split) == 1}
    with progress("Aligning", len(split), "utterances") as advance:
        for row, audio in enumerate(split.audio):
            try:
                aligned[row] = _align(recognizer, audio, (texts or split.texts)[row], options)
                if aligned[row].mismatches and not aligned[row].words:
                    raise InputError(
                        "No word of its text was found. Check that the two belong together."
                    )
            except InputError as error:
                logger.error("Utterance %s is not aligned: %s", split.ids[row], error)
                failures += 1
            advance(1)

    def path_of(key: str) -> str:
        return key if subfolders else file_name(key)

    by_id = {split.ids[row]: alignment for row, alignment in aligned.items()}
    for tier in ("words", "phones"):
        lines = (
            line for key, each in by_id.items() for line in ctm_lines(key, getattr(each, tier))
        )
        write_text(out_dir / f"{tier}.ctm", "".join(lines))
    _write_textgrids(split.ids, by_id, out_dir, path_of)
    write_text(out_dir / "scores.tsv", _worst_first(by_id))
    with atomic_path(out_dir / "supervisions.jsonl.gz") as partial:
        segments = [_supervision(split, row, alignment) for row, alignment in aligned.items()]
        SupervisionSet.from_segments(segments).to_file(partial)
    utterances = [Utterance.of(split, row, alignment) for row, alignment in aligned.items()]
    write_recordings(utterances, out_dir, path_of)
    if cuts_min_score is not None:
        write_cuts(utterances, out_dir / "cuts.jsonl.gz", cuts_min_score)
    logger.info("Aligned %d of %d utterances into %s", len(split) - failures, len(split), out_dir)
    if mismatches := [each for alignment in aligned.values() for each in alignment.mismatches]:
        logger.warning(
            "The text lacks %.1f s of speech, and %d of its words were not said. See %s",
            sum(each.end - each.start for each in mismatches if each.kind == "not_in_text"),
            sum(len(each.text.split()) for each in mismatches),
            out_dir / "mismatches.tsv",
        )
    return failures


def _align(recognizer: Recognizer, audio: Audio, text: str, options: dict[str, Any]) -> Alignment:
    if (
        isinstance(audio, AudioFile)
        and not audio.start
        and audio.end is None
        and os.path.isfile(audio.path)
    ):
        return recognizer.align(audio.path, text, channel=audio.channel, **options)  # In pieces.
    samples, rate = audio.load()
    return recognizer.align(samples, text, sample_rate=rate, **options)


def _write_textgrids(
    ids: Sequence[str],
    alignments: dict[str, Alignment],
    out_dir: Path,
    path_of: Callable[[str], str],
) -> None:
    with progress("Writing TextGrids", len(ids), "utterances") as advance:
        for key in ids:
            name = path_of(key)
            path = out_dir / "textgrids" / f"{name}.TextGrid"
            if key in alignments:
                write_text(path, textgrid(alignments[key]))
            else:  # An earlier run's would pass for this one's.
                for each in (path, *(out_dir / "subtitles" / (name + s) for s in (".srt", ".vtt"))):
                    each.unlink(missing_ok=True)
            advance(1)


def _worst_first(alignments: dict[str, Alignment]) -> str:
    worst = []
    for key, alignment in alignments.items():
        scored = [(word.score or 0.0, word.label, word.start) for word in alignment.words]
        for each in alignment.mismatches:
            label = each.text.partition(" ")[0] or f"<{each.kind}>"
            scored.append((LEAST_SCORE, label, each.start))
        worst += [(*min(scored), key)] if scored else []
    rows = [(key, word, start, round(score, 3)) for score, word, start, key in sorted(worst)]
    return tsv([("utterance", "worst_word", "start", "score"), *rows])


def _supervision(split: Split, row: int, alignment: Alignment) -> SupervisionSegment:
    def items(intervals: list[Interval]) -> list[AlignmentItem]:
        return [
            AlignmentItem(i.label, i.start, round(i.end - i.start, 3), i.score) for i in intervals
        ]

    return SupervisionSegment(
        id=split.ids[row],
        recording_id=split.ids[row],
        start=0.0,
        duration=alignment.duration,
        text=split.texts[row],
        speaker=split.speakers[row],
        alignment={"word": items(alignment.words), "phone": items(alignment.phones)},
    )
