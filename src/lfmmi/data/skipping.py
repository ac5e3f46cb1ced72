"""Which utterances are left out, and how many may be. `lfmmi check` applies these rules too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.supervision import NO_PATH
from lfmmi.errors import InputError

TOO_SHORT = "too short for one frame"
UNKNOWN_WORDS = "out-of-vocabulary (OOV) words"
RULED_OUT = "no path in its numerator, as when an unsmoothed phone LM rules it out"
IMPOSSIBLE = "too short for its transcript"
TOO_LONG = "longer than loader.max_frames or loader.allowed_lengths allow"
NOT_FINITE = "features that are empty, or hold NaN or infinity"

_REMEDIES = {
    TOO_SHORT: "Check that the recordings are not empty.",
    UNKNOWN_WORDS: (
        "Add the words to the lexicon, or pass lang.g2p=true to guess their pronunciations. "
        "data.normalize_text=true removes case and punctuation."
    ),
    RULED_OUT: "Pass lang.phone_lm_smoothing=true, or make imported numerators again.",
    IMPOSSIBLE: (
        "Check that the transcripts are those of the recordings, or use larger units or less "
        "subsampling."
    ),
    TOO_LONG: (
        "Cut the recordings into utterances with `lfmmi align cuts=true`, or raise "
        "loader.max_frames."
    ),
    NOT_FINITE: "Compute the features again.",
    NO_AUDIO: "Check that the transcripts and the recordings have the same ids.",
    NO_TRANSCRIPT: "Check that the transcripts and the recordings have the same ids.",
}


def frames_needed(min_output_frames: Integers, inputs: ModelInputs) -> Integers:
    """(utterances,) the fewest input frames that give so many output frames."""
    if not inputs.min_frames or inputs.features.kind == "none":
        return np.ones_like(min_output_frames)
    return np.maximum((min_output_frames - 1) * inputs.subsampling + 1, 1)


def training_faults(
    lengths: Integers,
    in_vocabulary: NDArray[np.bool_],
    min_output_frames: Integers,
    inputs: ModelInputs,
    loader: LoaderConfig,
) -> dict[str, NDArray[np.bool_]]:
    """For each reason, the utterances that training skips for it. Each has one reason at most.

    Args:
        lengths: (utterances,) input frames at the original speed, or tokens.
        in_vocabulary: (utterances,) whether the units can spell the transcript.
        min_output_frames: (utterances,) the length of the transcript's shortest path.
    """
    faults = {
        UNKNOWN_WORDS: ~in_vocabulary,
        TOO_SHORT: lengths == 0,
        RULED_OUT: min_output_frames == NO_PATH,
        IMPOSSIBLE: lengths < frames_needed(min_output_frames, inputs),
        TOO_LONG: lengths > loader.longest_training_utterance(inputs.subsampling),
    }
    kept = np.ones(len(lengths), bool)
    for faulty in faults.values():
        faulty &= kept
        kept &= ~faulty
    return faults


def skipped_audio_share(used_frames: int, all_frames: int, inputs: ModelInputs) -> float:
    if inputs.features.kind == "none" or not all_frames:
        return 0.0
    return 1 - used_frames / all_frames


def check_enough_is_left(
    reasons: Sequence[str],
    used: int,
    max_skipped: float,
    audio_share: float = 0.0,
    what: str = "training utterances",
) -> None:
    """Refuse to train if more than `max_skipped` of the utterances, or of the audio, is skipped.

    Args:
        reasons: one for each utterance that is skipped.
        used: how many utterances are left.
        audio_share: the share of the frames that is skipped.
    """
    total = used + len(reasons)
    if used and max(len(reasons) / total, audio_share) <= max_skipped:
        return
    counts = Counter(reasons).most_common()
    amount = f"{len(reasons)} of {total} {what}"
    if used and audio_share > max_skipped:
        amount += f", with {audio_share:.0%} of the audio,"
    causes = "; ".join(f"{reason}: {count}" for reason, count in counts)
    remedies = dict.fromkeys(_REMEDIES[reason] for reason, _ in counts if reason in _REMEDIES)
    sentences = [f"{amount} cannot be used ({causes}).", *remedies, "`lfmmi check` lists them."]
    if used:
        sentences.append(
            f"At most {max_skipped:.0%} may be skipped; loader.max_skipped=1 trains on the rest."
        )
    raise InputError(" ".join(sentences))
