"""Audio with no transcript, to augment with: noises and room impulse responses."""

from __future__ import annotations

import json
import os
from array import array
from pathlib import Path
from typing import Any

from lfmmi.audio.resampling import resample
from lfmmi.audio.samples import Samples
from lfmmi.data.corpus import Problems
from lfmmi.data.sources.lhotse.cuts import describe, load_audio
from lfmmi.data.sources.lhotse.cutsets import fixed_seed
from lfmmi.data.sources.lhotse.entries import checked, nested, seconds, to_cut, vet, whole_cut
from lfmmi.data.sources.lhotse.manifest_files import manifest_entries
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings

_PIPE_REFUSAL = "this entry is a shell command, which augmentation never runs. Save it as a file."


class Clips:
    """The first channel of each cut or recording in a `CutSet`, a manifest or a Shar folder.

    Attributes:
        durations: each clip's seconds.
    """

    def __init__(self, value: Any, key: str, cache_dir: Path) -> None:
        self._parts, self._origins, self.durations = Strings(), Strings(), array("d")
        problems = Problems()
        with fixed_seed(key):
            for path, where, entry in manifest_entries(value, key, cache_dir, problems):
                with checked(where, problems):
                    if "recording_id" not in entry:
                        vet(entry, path, _PIPE_REFUSAL)
                        self._add(entry, where)
        if not self.durations:
            raise InputError(f"{key} holds no audio. Give a manifest of cuts or of recordings.")

    def __len__(self) -> int:
        return len(self.durations)

    def load(self, index: int, start: float, duration: float, rate: int) -> Samples:
        entry, _, length, channel = json.loads(self._parts[index])
        try:
            samples, own_rate = load_audio(entry, start, min(duration, length - start), channel)
        except InputError as error:
            raise InputError(f"{self._origins[index]}: {error}") from None
        return resample(samples, own_rate, rate)

    def _add(self, entry: dict[str, Any], where: str) -> None:
        if "sources" in entry:
            channels = entry.get("channel_ids") or entry["sources"][0]["channels"]
            entry = whole_cut(entry, entry["id"], channels)
        cut = to_cut(entry)
        if not cut.has_recording or seconds(cut.duration) <= 0:
            raise InputError("this cut has no audio. Remove it.")
        # Now, and not hours into training, when it happens to be drawn.
        for inner in nested(entry):
            if inner.get("type") == "file" and not os.path.isfile(inner["source"]):
                raise InputError(f"{inner['source']}: no such file. Check the path.")
        first = min(cut.channel) if isinstance(getattr(cut, "channel", 0), list) else None
        self._parts.append(describe(entry, 0, cut.duration, first))
        self._origins.append(where)
        self.durations.append(cut.duration)
