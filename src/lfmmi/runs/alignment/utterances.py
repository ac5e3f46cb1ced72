"""Where each utterance of a data set lies in its recording, and its alignment there."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from lfmmi.audio.reading import Audio, AudioFile, AudioPipe
from lfmmi.data.corpus import Split
from lfmmi.data.sources.lhotse.cuts import CutPart
from lfmmi.formats.results import Alignment, Interval

TIERS = ("words", "phones")


@dataclass(frozen=True)
class Utterance:
    """Its audio lies in `recording`, from `offset` seconds on."""

    id: str
    speaker: str
    text: str
    audio: Audio
    recording: str
    offset: float
    channel: int | None

    @classmethod
    def of(cls, split: Split, row: int) -> Utterance:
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
            if isinstance(cut.get("channel"), int):
                channel = cut["channel"]
        channel = channel if isinstance(channel, int) else None
        text = " ".join(split.texts[row].split())
        return cls(key, split.speakers[row], text, audio, recording, offset, channel)

    @property
    def is_part(self) -> bool:
        """Whether it is not simply a whole recording."""
        return self.recording != self.id or bool(self.offset)

    def time(self, seconds: float) -> float:
        """From the utterance's own time to the recording's."""
        return round(self.offset + seconds, 3)


@dataclass(frozen=True)
class Aligned:
    """`fits` is False if the text as a whole does not seem to belong to the audio."""

    utterance: Utterance
    alignment: Alignment
    fits: bool

    @property
    def end(self) -> float:
        return self.utterance.time(self.alignment.duration)

    def tier(self, name: str) -> list[Interval]:
        """The words or the phones, in the recording's time."""
        time = self.utterance.time
        return [
            replace(interval, start=time(interval.start), end=time(interval.end))
            for interval in getattr(self.alignment, name)
        ]
