"""Aligning a whole data set, into files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lhotse.supervision import AlignmentItem, SupervisionSegment, SupervisionSet

from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.names import file_name, tsv
from lfmmi.progress import progress
from lfmmi.recognizer.recognizer import Recognizer
from lfmmi.recognizer.results import Alignment, Interval
from lfmmi.recognizer.times import ctm_lines, textgrid

logger = logging.getLogger(__name__)


def align_split(recognizer: Recognizer, split: Split, out_dir: Path) -> int:
    """Write the alignments, with times from each utterance's start. Return how many failed."""
    if split.audio is None:
        raise InputError(
            f"The {split.name} set has no audio. Give one with a wav.scp or recordings."
        )
    if not split.transcribed:
        raise InputError(
            f"The {split.name} set has no transcripts. Add a text file, or use `lfmmi transcribe`."
        )
    aligned: dict[int, Alignment] = {}
    with progress("Aligning", len(split), "utterances") as advance:
        for row, audio in enumerate(split.audio):
            try:
                samples, rate = audio.load()
                aligned[row] = recognizer.align(samples, split.texts[row], sample_rate=rate)
            except InputError as error:
                logger.error("Utterance %s is not aligned: %s", split.ids[row], error)
            advance(1)
    by_id = {split.ids[row]: alignment for row, alignment in aligned.items()}
    for tier in ("words", "phones"):
        lines = (
            line for key, each in by_id.items() for line in ctm_lines(key, getattr(each, tier))
        )
        write_text(out_dir / f"{tier}.ctm", "".join(lines))
    _write_textgrids(split.ids, by_id, out_dir / "textgrids")
    write_text(out_dir / "scores.tsv", _worst_first(by_id))
    with atomic_path(out_dir / "supervisions.jsonl.gz") as partial:
        segments = [_supervision(split, row, alignment) for row, alignment in aligned.items()]
        SupervisionSet.from_segments(segments).to_file(partial)
    logger.info("Aligned %d of %d utterances into %s", len(aligned), len(split), out_dir)
    return len(split) - len(aligned)


def _write_textgrids(ids: Sequence[str], alignments: dict[str, Alignment], folder: Path) -> None:
    with progress("Writing TextGrids", len(ids), "utterances") as advance:
        for key in ids:
            path = folder / f"{file_name(key)}.TextGrid"
            if key in alignments:
                write_text(path, textgrid(alignments[key]))
            else:
                path.unlink(missing_ok=True)  # An earlier run's would pass for this one's.
            advance(1)


def _worst_first(alignments: dict[str, Alignment]) -> str:
    worst = [
        (*min((word.score or 0.0, word.label, word.start) for word in alignment.words), key)
        for key, alignment in alignments.items()
        if alignment.words
    ]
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
