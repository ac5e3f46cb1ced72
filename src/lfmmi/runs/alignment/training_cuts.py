"""Cutting an aligned recording into utterances to train on, without its doubtful parts."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.cut.set import deserialize_cut

from lfmmi.audio.reading import AudioFile, AudioPipe, read_pipe
from lfmmi.audio.recording import Recording
from lfmmi.data.sources.lhotse.cuts import CutPart
from lfmmi.errors import InputError
from lfmmi.formats.results import Alignment
from lfmmi.runs.alignment.utterances import Aligned, Utterance
from lfmmi.support.wording import counted
from lfmmi.text.unspaced import join_with

logger = logging.getLogger(__name__)

_MIN_SECONDS, _MAX_SECONDS = 1.0, 15.0
_PAUSE_SECONDS = 0.2  # It ends a phrase.
_LONG_PAUSE_SECONDS = 1.5  # It ends an utterance.
_PADDING_SECONDS = 0.25
_MEAN_TO_MIN_SCORE = 1 / 3


def training_cuts(results: Sequence[Aligned], min_score: float) -> CutSet:
    """The utterances to train on, as cuts that point into the recordings."""
    cuts, recordings = [], {}
    for result in results:
        if not result.fits:
            continue
        utterance, alignment = result.utterance, result.alignment
        if utterance.recording not in recordings:
            recordings[utterance.recording] = _recording(utterance)
        recording = recordings[utterance.recording]
        channels = recording["channel_ids"] if utterance.channel is None else [utterance.channel]
        for number, (start, end, words) in enumerate(training_spans(alignment, min_score)):
            start, end = utterance.time(start), min(utterance.time(end), recording["duration"])
            common = {
                "id": f"{utterance.id}-{number:05}",
                "duration": round(end - start, 6),
                "channel": channels[0] if len(channels) == 1 else channels,
            }
            spaces = [not joined for joined in alignment.joined[words]]
            written = join_with(alignment.written[words], alignment.space_before[words])
            supervision = common | {
                "recording_id": recording["id"],
                "start": 0.0,
                "text": join_with(alignment.spoken[words], spaces),
                "speaker": utterance.speaker,
                "custom": {"written": written},
            }
            cut = common | {
                "start": start,
                "supervisions": [supervision],
                "recording": recording,
                "type": "MonoCut" if len(channels) == 1 else "MultiCut",
            }
            cuts.append(deserialize_cut(json.loads(json.dumps(cut))))  # Lhotse alters its input.
    logger.info(
        "Cut %s to train on, with %.0f of the %.0f s.",
        counted(len(cuts), "utterance"),
        sum(cut.duration for cut in cuts),
        sum(result.alignment.duration for result in results),
    )
    return CutSet(cuts)


def training_spans(alignment: Alignment, min_score: float) -> Iterator[tuple[float, float, slice]]:
    """Yield each utterance's start and end, and which of the alignment's words it has.

    A phrase is what lies between two pauses. It is left out whole if it has a word that scores
    under `min_score` or whose reading is unknown, or if a mismatch is in it or runs into it.
    An utterance is left out if its words' mean score is under a third of `min_score`.
    """
    words = alignment.words
    if not words:
        return
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    scores = np.array([word.score or 0.0 for word in words])
    # For each gap between words, how far the silence after one word and before the next reaches.
    quiet_until, quiet_since = np.append(starts, alignment.duration), np.append(0.0, ends)
    is_clean = np.ones(len(words) + 1, bool)
    for mismatch in alignment.mismatches:
        gap = int(np.searchsorted(ends, mismatch.start, side="right"))
        is_clean[gap] = False
        if mismatch.kind == "not_in_text":
            quiet_until[gap] = min(quiet_until[gap], mismatch.start)
            quiet_since[gap] = max(quiet_since[gap], mismatch.end)
    after, before = quiet_until[1:] - ends, starts - quiet_since[:-1]
    pauses = np.minimum(after[:-1], before[1:])

    def short_enough(first: int, end: int) -> Iterator[tuple[int, int]]:
        """Divide these words at their longest pauses."""
        while end - first > 1 and ends[end - 1] - starts[first] > _MAX_SECONDS:
            reach = max(int(np.searchsorted(ends, starts[first] + _MAX_SECONDS)), first + 1)
            least = first + (reach - first) // 4
            cut = least + 1 + int(pauses[least:reach].argmax())
            yield first, cut
            first = cut
        yield first, end

    stretches: list[list[int]] = []
    for first, end in pairwise(
        [0, *(np.flatnonzero(pauses >= _PAUSE_SECONDS) + 1).tolist(), len(words)]
    ):
        if (
            is_clean[first + 1 : end].all()
            and (is_clean[first] or before[first] >= _PAUSE_SECONDS)
            and (is_clean[end] or after[end - 1] >= _PAUSE_SECONDS)
            and all(alignment.spoken[first:end])
            and scores[first:end].min() >= min_score
        ):
            goes_on = stretches and stretches[-1][1] == first and is_clean[first]
            if goes_on and before[first] < _LONG_PAUSE_SECONDS:
                stretches[-1][1] = end
            else:
                stretches.append([first, end])
    for first, end in (span for stretch in stretches for span in short_enough(*stretch)):
        start = starts[first] - min(_PADDING_SECONDS, before[first] / 2)
        finish = ends[end - 1] + min(_PADDING_SECONDS, after[end - 1] / 2)
        fits = scores[first:end].mean() >= _MEAN_TO_MIN_SCORE * min_score
        if fits and finish - start >= _MIN_SECONDS:
            yield round(float(start), 3), round(float(finish), 3), slice(first, end)


def _recording(utterance: Utterance) -> dict[str, Any]:
    audio = utterance.audio
    if isinstance(audio, AudioFile):
        kind, place, whole = "file", os.path.abspath(audio.path), Recording(audio.path)
    elif isinstance(audio, AudioPipe):
        kind, place = "command", audio.command
        whole = Recording(*read_pipe(audio.command, 0, None))
    else:
        cut = json.loads(audio.description)[0] if isinstance(audio, CutPart) else {}
        kinds = {source["type"] for source in cut.get("recording", {}).get("sources", ())}
        if not kinds or not kinds <= {"file", "command"}:
            raise InputError(
                f"{utterance.id}: a mix or a Shar member has no file to cut. Drop cuts=true, or "
                "save the audio as files."
            )
        sources = cut["recording"]["sources"]
        channels = [channel for source in sources for channel in source["channels"]]
        return {"channel_ids": channels} | cut["recording"]
    channels = list(range(whole.channels))
    return {
        "id": utterance.recording,
        "sources": [{"type": kind, "channels": channels, "source": place}],
        "sampling_rate": whole.rate,
        "num_samples": whole.length,
        "duration": whole.duration,
        "channel_ids": channels,
    }
