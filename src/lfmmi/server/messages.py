"""The text messages of Vosk's protocol: what clients send, and what they expect back."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from typing import Any

from lfmmi.errors import InputError
from lfmmi.formats.results import Interval, Transcription
from lfmmi.server.phrase_list import checked_phrases

MAX_TEXT_CHARACTERS = 2**17
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 8000, 192_000
MAX_ALTERNATIVES = 20


@dataclass(frozen=True)
class Config:
    """A client's settings, with the names and defaults that Vosk gives them."""

    sample_rate: int = 8000
    phrase_list: tuple[str, ...] = ()
    words: bool = True
    max_alternatives: int = 0

    def updated(self, settings: Any) -> Config:
        """Apply a `config` message. As in Vosk, a key that is not known is ignored."""
        if not isinstance(settings, dict):
            raise InputError('config must be an object, as in {"config": {"sample_rate": 16000}}.')
        if "model" in settings:
            raise InputError("A client cannot choose the model. Leave `model` out of the config.")
        config = self
        if "sample_rate" in settings:
            rate = _number(settings["sample_rate"])
            if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
                raise InputError(
                    f"sample_rate must be a number from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}."
                )
            config = replace(config, sample_rate=round(rate))
        if "max_alternatives" in settings:
            count = _number(settings["max_alternatives"])
            if not count >= 0:
                raise InputError("max_alternatives must be a number, 0 or more.")
            config = replace(config, max_alternatives=int(min(count, MAX_ALTERNATIVES)))
        if "phrase_list" in settings:
            config = replace(config, phrase_list=checked_phrases(settings["phrase_list"]))
        if "words" in settings:
            config = replace(config, words=bool(settings["words"]))
        return config


def _number(value: Any) -> float:
    """Clients write 16000, 16000.0 or "16000". Anything else is NaN."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def read_command(text: str) -> dict[str, Any]:
    """A text message, which has at least one of `config`, `eof` and `reset`."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"A text message may have at most {MAX_TEXT_CHARACTERS} characters.")
    try:
        command = json.loads(text)
    except (ValueError, RecursionError):
        command = None
    if isinstance(command, dict) and (
        "config" in command or command.get("eof") or command.get("reset")
    ):
        return command
    raise InputError(
        'Expected JSON: {"config": {...}}, {"eof": 1} or {"reset": 1}. Send audio as binary.'
    )


def partial_reply(text: str) -> str:
    return _as_json({"partial": text})


def result_reply(sentence: Transcription, config: Config) -> str:
    best: dict[str, Any] = {}
    if config.words and sentence.words:
        best["result"] = [_timed_word(word) for word in sentence.words]
    best["text"] = sentence.text
    if not config.max_alternatives:
        return _as_json(best)
    scores: dict[str, float] = {}
    for text, score in sentence.alternatives:
        scores.setdefault(text, round(float(score), 6))
    alternatives = [{"confidence": scores.pop(sentence.text, 1.0), **best}]
    alternatives += [{"confidence": score, "text": text} for text, score in scores.items()]
    return _as_json({"alternatives": alternatives[: config.max_alternatives]})


def _timed_word(word: Interval) -> dict[str, Any]:
    confidence = 1.0 if word.score is None else round(math.exp(word.score), 6)
    return {"conf": confidence, "end": word.end, "start": word.start, "word": word.label}


def _as_json(reply: dict[str, Any]) -> str:
    # With Vosk's spaces around a colon, since some clients search the text instead of parsing it.
    return json.dumps(reply, ensure_ascii=False, separators=(", ", " : "))
