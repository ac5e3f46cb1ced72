"""When a sentence of a stream is over, after the rules of Kaldi's `online-endpoint.h`."""

from __future__ import annotations

from dataclasses import dataclass

from lfmmi.support.settings import check_number

# How far the best complete sentence may be behind the best path of all, in nats.
_LIKELY_END_COST = 2.0
_POSSIBLE_END_COST = 8.0
# Late in a sentence any brief pause ends it, which is better than the cut at `max_sentence`.
_LATE_SHARE = 0.75
_BRIEF_PAUSE = 0.3
_MAX_SECONDS = 600


@dataclass(frozen=True)
class Endpoints:
    """When a stream decides that a sentence has ended. All times are in seconds.

    The language model (LM) helps: a shorter silence is enough where it expects a sentence to end.

    Attributes:
        pause: the silence after words where the LM allows a sentence to end. A search with no word
            LM, and a model that needs whole utterances, always wait this long.
        short_pause: the silence where the LM expects the end. By default, half of `pause`.
        long_pause: the silence after any words. By default, twice `pause`.
        no_speech: the silence with no words after which the search starts afresh.
        max_sentence: the longest sentence, which bounds a stream's memory.
    """

    pause: float = 1.0
    short_pause: float | None = None
    long_pause: float | None = None
    no_speech: float = 5.0
    max_sentence: float = 20.0

    def __post_init__(self) -> None:
        for name in ("pause", "short_pause", "long_pause"):
            if name == "pause" or getattr(self, name) is not None:
                check_number(f"The endpoints' {name}", getattr(self, name), 0.01, _MAX_SECONDS)
        for name in ("no_speech", "max_sentence"):
            check_number(f"The endpoints' {name}", getattr(self, name), 1, _MAX_SECONDS)

    def pause_needed(self, seconds: float, end_cost: float | None) -> float:
        """The silence that ends a sentence which has words and has lasted `seconds`.

        Args:
            end_cost: what the best path would lose by ending here, or None with no LM to say.
        """
        long_pause = self.long_pause or 2 * self.pause
        pauses = [long_pause]
        if end_cost is None or end_cost <= _POSSIBLE_END_COST:
            pauses.append(self.pause)
            if seconds >= _LATE_SHARE * self.max_sentence:
                pauses.append(_BRIEF_PAUSE)
        if end_cost is not None and end_cost <= _LIKELY_END_COST:
            pauses.append(self.short_pause or self.pause / 2)
        return min(pauses)
