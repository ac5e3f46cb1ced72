"""Perplexities per token and per word, from a summed log-probability and its counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lfmmi.evaluation.records import Header, Record, Result

_LARGEST_EXPONENT = 709.0


@dataclass(frozen=True)
class Totals:
    """The sums over the sentences that were scored.

    Attributes:
        log_prob: L, in nats.
        words: W, before tokenisation.
        sentences: S.
        tokens: M, without end symbols; None if there is no single count.
        unknown: tokens (words, if `tokens` is None) scored as the unknown one; None if not known.
        end_scored: whether L includes the sentences' ends. If not, they are not counted either.
    """

    log_prob: float
    words: int
    sentences: int
    tokens: int | None = None
    unknown: int | None = None
    end_scored: bool = True

    @classmethod
    def of(cls, records: Sequence[Record]) -> Totals:
        scored = [record for record in records if record.exact_log_prob is not None]
        if not scored:
            return cls(0.0, 0, 0, 0, 0)
        counted = all(record.tokens is not None for record in scored)
        return cls(
            log_prob=math.fsum(record.exact_log_prob or 0.0 for record in scored),
            words=sum(record.words for record in scored),
            sentences=len(scored),
            tokens=sum(record.tokens or 0 for record in scored) if counted else None,
            unknown=sum(record.unknown_tokens for record in scored),
        )

    def perplexities(self) -> dict[str, float | None]:
        ends = self.sentences if self.end_scored else 0
        return {
            "token_ppl": None if self.tokens is None else self._per(self.tokens + ends),
            "word_ppl": self._per(self.words + ends),
            "word_ppl1": self._per(self.words),
        }

    def counts(self) -> dict[str, float | None]:
        """The sums behind the perplexities, and the unknown rate in per cent."""
        units = self.words if self.tokens is None else self.tokens
        known = self.unknown is not None and units > 0
        return {
            "total_log_prob": self.log_prob,
            "scored_sentences": self.sentences,
            "scored_words": self.words,
            "scored_tokens": self.tokens,
            "unknown": self.unknown,
            "unknown_rate": 100 * (self.unknown or 0) / units if known else None,
        }

    def _per(self, count: int) -> float | None:
        if count == 0 or -self.log_prob / count > _LARGEST_EXPONENT:
            return None
        return math.exp(-self.log_prob / count)


def why_no_perplexity(result: Result) -> str | None:
    if result.header.model is None:
        return "hypotheses in a text file have no probabilities"
    if result.header.no_perplexity:
        return result.header.no_perplexity
    totals = Totals.of(result.records)
    if not totals.sentences:
        return "no utterance could be scored"
    if totals.perplexities()["word_ppl"] is None:
        return "it is too large for a floating-point number"
    return None


def caveat(header: Header) -> str:
    """What a reader must know about the perplexity of this kind of model."""
    if not header.takes_audio:
        return "With subwords, word perplexity is an upper bound: one segmentation is scored."
    given_audio = "The perplexity is given the audio, so never compare it with a language model's."
    if header.units == "phones":
        return f"{given_audio} Homophones each get the whole mass, so it is optimistic."
    return given_audio
