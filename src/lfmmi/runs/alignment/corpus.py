"""Aligning a whole data set, into files."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any

from lfmmi.audio.reading import Audio, AudioFile
from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.formats.results import Alignment
from lfmmi.recognizer.recognizer import Recognizer
from lfmmi.runs.alignment.folder import AlignmentFolder
from lfmmi.runs.alignment.utterances import Aligned, Utterance
from lfmmi.support.progress import progress
from lfmmi.support.wording import counted
from lfmmi.text.unspaced import split_unspaced

logger = logging.getLogger(__name__)

# A text belongs to its audio if so many of the words that got times have this confidence.
_MIN_FITTING_SHARE = 0.25
_MIN_FITTING_SCORE = math.log(0.25)
_MIN_WORDS_TO_JUDGE = 5  # A weak model may doubt all of a few words that are right.


def utterances_to_align(split: Split) -> list[Utterance]:
    if split.audio is None:
        raise InputError(
            f"The {split.name} set has no audio. Give one with a wav.scp or recordings."
        )
    if not split.transcribed:
        raise InputError(
            f"The {split.name} set has no transcripts. Add a text file, or use `lfmmi transcribe`."
        )
    return [Utterance.of(split, row) for row in range(len(split))]


def align_into(
    folder: AlignmentFolder, recognizer: Recognizer, texts: Sequence[str], **options: Any
) -> int:
    """Align the folder's utterances, and write the results. Return how many failed.

    Args:
        texts: their transcripts, as written.
        options: those of `Recognizer.align`.
    """
    total, results = len(folder.utterances), []
    options["progress_bar"] = total == 1
    with progress("Aligning", total, "utterances") as advance:
        for row, utterance in enumerate(folder.utterances):
            try:
                alignment = _align(recognizer, utterance.audio, texts[row], options)
            except InputError as error:
                logger.error("Utterance %s is not aligned: %s", utterance.id, error)
            else:
                problem = _misfit(alignment)
                if problem:
                    logger.error("Utterance %s is not aligned: %s", utterance.id, problem)
                results.append(Aligned(utterance, alignment, fits=problem is None))
            advance(1)
    folder.write(results)
    aligned = sum(result.fits for result in results)
    logger.info("Aligned %d of %s into %s", aligned, counted(total, "utterance"), folder.path)
    if mismatches := [mismatch for result in results for mismatch in result.alignment.mismatches]:
        unsaid = [word for mismatch in mismatches for word in mismatch.text.split()]
        logger.warning(
            "The text lacks %.1f s of speech, and %s not said. See %s",
            sum(extra.end - extra.start for extra in mismatches if extra.kind == "not_in_text"),
            counted(
                sum(len(split_unspaced(word)) for word in unsaid),
                "of its words was",
                "of its words were",
            ),
            folder.mismatches,
        )
    return total - aligned


def _align(recognizer: Recognizer, audio: Audio, text: str, options: dict[str, Any]) -> Alignment:
    if (
        isinstance(audio, AudioFile)
        and not audio.start
        and audio.end is None
        and os.path.isfile(audio.path)
    ):
        # Given a path, it reads a long recording a piece at a time.
        return recognizer.align(audio.path, text, channel=audio.channel, **options)
    samples, rate = audio.load()
    return recognizer.align(samples, text, sample_rate=rate, **options)


def _misfit(alignment: Alignment) -> str | None:
    """Why the text does not seem to be this audio's, if it does not."""
    advice = "Check that the two belong together"
    if alignment.mismatches and not alignment.words:
        return f"No word of its text was found. {advice}."
    if alignment.forced or len(alignment.words) < _MIN_WORDS_TO_JUDGE:
        return None
    fitting = sum((word.score or 0.0) >= _MIN_FITTING_SCORE for word in alignment.words)
    if fitting >= _MIN_FITTING_SHARE * len(alignment.words):
        return None
    return (
        f"Only {fitting} of the {len(alignment.words)} words that got times fit the audio. "
        f"{advice}, and that the model can pronounce the words (lang.g2p, lang.lexicon)."
    )
