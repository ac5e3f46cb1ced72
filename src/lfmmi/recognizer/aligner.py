"""Aligning written text with a recording, in seconds and in the user's own words."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lfmmi.decoding.alignment.forced import Segment
from lfmmi.decoding.alignment.long_text import LongAlignment, Placed, align_long
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.formats.results import Alignment, Interval, Mismatch
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.units.base import UnknownWordError
from lfmmi.recognizer.written_text import TextReader, WrittenWord

logger = logging.getLogger(__name__)

LONGEST_FORCED_SECONDS = 600
_UTTERANCE_SECONDS = 60

# From a Lang, one utterance's (frames, dims) scores and its text, to the words and the tokens.
ForcedAligner = Callable[[Lang, Any, str], tuple[list[Segment], list[Segment]]]


def with_pronunciations(lang: Lang, lexicon: StrPath | None, g2p: bool) -> Lang:
    """The same columns, for more words."""
    if lexicon is None and not g2p:
        return lang
    if lang.kind != "phones":
        raise InputError(
            f"lang.lexicon and lang.g2p are for phones, and this model has {lang.kind}. Drop them."
        )
    entries = {} if lexicon is None else Lexicon.read(lexicon).entries
    units = lang.units.extended(Counter(), LangConfig(g2p=g2p), entries)
    if new := units.tokens[len(lang.tokens) :]:
        raise InputError(
            f"{lexicon}: the model lacks the phones {' '.join(new[:10])}. "
            f"Use its own: {' '.join(dict.fromkeys(map(lang.units.name, lang.units.ids.values())))}"
        )
    return Lang(units, lang.hmm, lang.grammar, lang.case)


def is_plain_utterance(reader: TextReader, text: str, duration: float) -> bool:
    """Whether to trust the text: the search for mismatches drops words that a weak model misses."""
    return duration <= _UTTERANCE_SECONDS and not any(
        word.model.filler for word in reader.words(text, forced=True)
    )


def align_text(
    reader: TextReader,
    text: str,
    pieces: Iterable[tuple[float, float, Any]],
    duration: float,
    frame_seconds: float,
    force: ForcedAligner | None,
) -> Alignment:
    """Align the text with a recording of `duration` seconds.

    Args:
        pieces: the start and end in seconds, and the (frames, dims) scores, of each part.
        force: places every word, in the one piece. Without it, mismatches are sought.
    """
    forced = force is not None
    lang, words = reader.lang, reader.words(text, forced)
    unknown = list(dict.fromkeys(word.label for word in words if not word.model.readings))
    if words and not any(word.model.readings for word in words):
        raise UnknownWordError(unknown[:10], lang.units.remedy)
    lang.units.log_guesses(
        (w for word in words for s in word.spoken for w in s.split()), "the text"
    )
    if unknown:
        logger.log(
            logging.WARNING if forced else logging.INFO,
            "%d words are OOV, and %s: %s",
            len(unknown),
            "get no times" if forced else "a filler stands for them",
            " ".join(unknown[:10]) + " ..." * (len(unknown) > 10),
        )
    edges = [np.zeros((0, 2))]

    def scores() -> Iterable[Any]:
        for start, end, piece in pieces:
            times = np.minimum(start + frame_seconds * np.arange(len(piece) + 1), end)
            edges.append(np.stack([times[:-1], times[1:]], 1))
            yield piece

    if force is not None:
        (whole,) = scores()
        found = _forced(force, lang, whole, words)
    else:
        found = align_long(lang, scores(), [word.model for word in words], frame_seconds)
    frames = np.concatenate(edges)
    if words and not len(frames):
        raise InputError("The text needs speech, and the audio has none. Check the recording.")

    def seconds(start: int, end: int) -> tuple[float, float]:
        return round(float(frames[start, 0]), 3), round(float(frames[end - 1, 1]), 3)

    pairs = [(words[each.index], each) for each in found.words]
    timed = [Interval(w.label, *seconds(p.start, p.end), p.score) for w, p in pairs]
    extra = [seconds(*span) for span in found.extra_speech]
    indices = [each.index for each in found.words]
    return Alignment(
        timed,
        [Interval(p.label, *seconds(p.start, p.end), p.score) for p in found.phones],
        duration,
        [] if forced else _mismatches(words, indices, timed, extra, duration),
        [word.with_marks for word, _ in pairs],
        [w.plain if p.reading is None else w.spoken[p.reading] for w, p in pairs],
    )


def _forced(
    force: ForcedAligner, lang: Lang, scores: Any, words: list[WrittenWord]
) -> LongAlignment:
    """By the model's own alignment of each word's first reading, in (frames, dims) scores."""
    if not len(scores):
        return LongAlignment([], [], [])
    known = {index: word.spoken[0] for index, word in enumerate(words) if word.spoken}
    segments, phones = force(lang, scores, " ".join(known.values()))
    placed, first = [], 0
    for index, spoken in known.items():
        own: Sequence[Segment] = segments[first : (first := first + len(spoken.split()))]
        score = sum(each.score for each in own) / len(own)
        placed.append(Placed(index, own[0].start, own[-1].end, score, 0))
    return LongAlignment(placed, phones, [])


def _mismatches(
    words: list[WrittenWord],
    indices: list[int],
    timed: list[Interval],
    extra: list[tuple[float, float]],
    duration: float,
) -> list[Mismatch]:
    """`timed` are the words at `indices`, and `extra` the times of speech that the text lacks."""
    found = []
    for gap, (before, after) in enumerate(pairwise([-1, *indices, len(words)])):
        if unsaid := words[before + 1 : after]:
            start = timed[gap - 1].end if gap else 0.0
            end = timed[gap].start if gap < len(timed) else duration
            text = " ".join(word.with_marks for word in unsaid)
            found.append(
                Mismatch("not_in_audio", start, end, unsaid[0].line, unsaid[-1].line, text)
            )
    gaps = np.searchsorted([word.start for word in timed], [start for start, _ in extra])
    lines = [1, *(words[index].line for index in indices), words[-1].line if words else 1]
    for gap, (start, end) in zip(gaps.tolist(), extra, strict=True):
        found.append(Mismatch("not_in_text", start, end, lines[gap], lines[gap + 1], ""))
    return sorted(found, key=lambda each: each.start)
