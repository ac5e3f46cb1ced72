"""Transcribing each recording with a model adapted to it: `lfmmi transcribe --adapt`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from lfmmi.audio.recording import Recording
from lfmmi.formats.results import AdaptedTranscription, Transcription
from lfmmi.models.loading import open_acoustic_model
from lfmmi.recognizer.recognizer import Recognizer
from lfmmi.recognizer.searches import Search
from lfmmi.training.adaptation.adapter import SpeakerAdapter, check_can_adapt

logger = logging.getLogger(__name__)


def load_adapting(checkpoint: str, device: str, decode: Mapping[str, Any]) -> AdaptingRecognizer:
    model = open_acoustic_model(checkpoint, device)
    check_can_adapt(model)
    return AdaptingRecognizer(model, model.network, decode)


class AdaptingRecognizer(Recognizer):
    """It takes each recording as one speaker. Threads may not share one."""

    def _transcribe(
        self, recording: Recording, search: Search[Any], progress_bar: bool
    ) -> Transcription:
        pieces = (self._extractor(samples, recording.rate) for _, samples in recording.pieces())
        adapter = SpeakerAdapter(self.description, search)
        with adapter.adapted_to(pieces) as is_adapted:
            result = super()._transcribe(recording, search, progress_bar)
        name = recording.name
        if recording.channel is not None:
            name += f", channel {recording.channel}"
        if not is_adapted:
            logger.warning("%s: not adapted, since %s.", name, adapter.why_not)
            return result
        logger.info("%s: adapted to its speaker.", name)
        return AdaptedTranscription(**vars(result))
