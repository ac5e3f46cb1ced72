"""The audio that a report plays, as MP3, which every browser does."""

import io
import logging
from collections.abc import Sequence

from lfmmi.audio.resampling import resample
from lfmmi.audio.samples import Samples
from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.evaluation.records import Record
from lfmmi.evaluation.report.page import CLIP_SECONDS, worst_records

logger = logging.getLogger(__name__)

_RATE = 16_000


def worst_clips(records: Sequence[Record], split: Split) -> dict[str, bytes]:
    """By id, the start of each utterance that the report lists among the worst."""
    if split.audio is None or all(record.hypothesis is None for record in records):
        return {}
    wanted = {record.id for record in worst_records(records) if record.no_audio is None}
    clips = {}
    for row, key in enumerate(split.ids):
        if key in wanted:
            try:
                clips[key] = _mp3(*split.audio[row].load())
            except InputError as error:  # The features may be stored, or cached.
                logger.warning("The report will lack audio: %s", error)
                break
    return clips


def _mp3(samples: Samples, rate: int) -> bytes:
    import soundfile

    file = io.BytesIO()
    samples = resample(samples[: CLIP_SECONDS * rate], rate, _RATE).clip(-1, 1)
    soundfile.write(file, samples, _RATE, format="MP3")
    return file.getvalue()
