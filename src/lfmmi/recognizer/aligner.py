"""Aligning written text with a recording, in seconds and in the user's own words."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice, pairwise
from statistics import fmean
from typing import Any

import numpy as np

from lfmmi.decoding.alignment.confidence import FILLER_SCORE, in_context
from lfmmi.decoding.alignment.forced import Segment
from lfmmi.decoding.alignment.long_text import LongAlignment, Placed, align_long
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.formats.results import Alignment, Interval, Mismatch
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.phone_sets import PhoneMatcher
from lfmmi.lang.units.base import UnknownWordError
from lfmmi.recognizer.written_text import TextReader, WrittenWord
from lfmmi.support.wording import counted
from lfmmi.text.unspaced import join_with

logger = logging.getLogger(__name__)

LONGEST_FORCED_SECONDS = 600
_MAX_UTTERANCE_SECONDS = 60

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
    entries = {}
    if lexicon is not None:
        entries = PhoneMatcher(lang.units, Lexicon.read(lexicon).entries, lexicon).entries()
    units = lang.units.extended(Counter(), LangConfig(g2p=g2p), entries)
    return Lang(units, lang.hmm, lang.grammar, lang.case)


def is_plain_utterance(reader: TextReader, text: str, duration: float) -> bool:
    """Whether to trust the text: the search for mismatches drops words that a weak model misses."""
    return duration <= _MAX_UTTERANCE_SECONDS and not any(
        word.model.filler or word.model.doubtful for word in reader.words(text, forced=True)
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
        pieces: the start and end in seconds, and the (frames, dims) scores, of mismatch part.
        force: places every word, in the one piece. Without it, mismatches are sought.
    """
    forced = force is not None
    lang, words = reader.lang, reader.words(text, forced)
    _report_oov(lang, words, forced)
    frame_times = [np.zeros((0, 2))]

    def scores() -> Iterable[Any]:
        for start, end, piece in pieces:
            times = np.minimum(start + frame_seconds * np.arange(len(piece) + 1), end)
            frame_times.append(np.stack([times[:-1], times[1:]], 1))
            yield piece

    if force is not None:
        (whole,) = scores()
        found = _forced(force, lang, whole, words)
    else:
        found = align_long(lang, scores(), [word.model for word in words], frame_seconds)
    frames = np.concatenate(frame_times)
    if words and not len(frames):
        raise InputError("The text needs speech, and the audio has none. Check the recording.")

    def seconds(start: int, end: int) -> tuple[float, float]:
        return round(float(frames[start, 0]), 3), round(float(frames[end - 1, 1]), 3)

    for number, placed in enumerate(found.words):
        if words[placed.index].is_unknown:  # Like a filler, the unknown word fits any speech.
            found.words[number] = replace(
                placed, score=min(placed.score, FILLER_SCORE), reading=None
            )
    indices = [placed.index for placed in found.words]
    placed_words = [words[index] for index in indices]
    confidences = in_context([placed.score for placed in found.words])
    timed = [
        Interval(word.label, *seconds(placed.start, placed.end), score)
        for word, placed, score in zip(placed_words, found.words, confidences, strict=True)
    ]
    phones = [
        Interval(phone.label, *seconds(phone.start, phone.end), phone.score)
        for phone in found.phones
    ]
    extra = [seconds(*span) for span in found.extra_speech]
    return Alignment(
        words=timed,
        phones=phones,
        duration=duration,
        mismatches=[] if forced else _mismatches(words, indices, timed, extra, duration),
        written=[word.with_marks for word in placed_words],
        spoken=[
            "" if placed.reading is None else words[placed.index].spoken[placed.reading]
            for placed in found.words
        ],
        space_before=[word.space_before for word in placed_words],
        joined=[word.joined for word in placed_words],
        forced=forced,
    )


def _report_oov(lang: Lang, words: list[WrittenWord], forced: bool) -> None:
    unknown = list(dict.fromkeys(word.label for word in words if not word.model.readings))
    if words and not any(word.model.readings for word in words):
        raise UnknownWordError(unknown[:10], lang.units.remedy)
    readings = (reading for word in words for reading in word.spoken)
    lang.units.log_guesses((word for reading in readings for word in reading.split()), "the text")
    if not unknown:
        return
    examples = " ".join(unknown if len(unknown) <= 10 else [*unknown[:10], "..."])
    if forced:
        logger.warning(
            "%s OOV, and left without times: %s",
            counted(len(unknown), "word is", "words are"),
            examples,
        )
    else:
        logger.info(
            "%s OOV, and aligned as a filler: %s",
            counted(len(unknown), "word is", "words are"),
            examples,
        )


def _forced(
    force: ForcedAligner, lang: Lang, scores: Any, words: list[WrittenWord]
) -> LongAlignment:
    """By the model's own alignment of mismatch word's first reading, in (frames, dims) scores."""
    if not len(scores):
        return LongAlignment([], [], [])
    known = {index: word for index, word in enumerate(words) if word.spoken}
    texts = [word.spoken[0] for word in known.values()]
    spaces = [not word.joined for word in known.values()]
    segments, phones = force(lang, scores, join_with(texts, spaces))
    sizes = [len(text.split()) for text in texts]
    if not all(spaces):  # The model's words are whole phrases, so ours are made of its letters.
        space = lang.units.name(lang.units.separator or 0)
        segments = [phone for phone in phones if phone.label != space]
        sizes = [sum(len(lang.encode(word)) for word in text.split()) for text in texts]
    placed, remaining = [], iter(segments)
    for index, size in zip(known, sizes, strict=True):
        own = list(islice(remaining, size))
        # A word beside one that has no spelling may hold that one's sound too.
        is_whole = all(word.spoken for word in words[max(index - 1, 0) : index + 2])
        score = fmean(segment.score for segment in own)
        placed.append(Placed(index, own[0].start, own[-1].end, score, 0 if is_whole else None))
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
            spaces = [word.space_before for word in unsaid]
            text = join_with([word.with_marks for word in unsaid], spaces)
            found.append(
                Mismatch("not_in_audio", start, end, unsaid[0].line, unsaid[-1].line, text)
            )
    gaps = np.searchsorted([word.start for word in timed], [start for start, _ in extra])
    lines = [1, *(words[index].line for index in indices), words[-1].line if words else 1]
    for gap, (start, end) in zip(gaps.tolist(), extra, strict=True):
        found.append(Mismatch("not_in_text", start, end, lines[gap], lines[gap + 1], ""))
    return sorted(found, key=lambda mismatch: mismatch.start)
