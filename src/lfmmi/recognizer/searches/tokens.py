"""The searches over tokens: their settings, and turning their tokens into words."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.token_scores import ctc_token_scores, transducer_token_scores
from lfmmi.formats.results import Transcription
from lfmmi.lang.lang import Lang
from lfmmi.models.description import Description
from lfmmi.recognizer.searches.base import Config, Search, SearchConfig
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.settings import check_finite, check_integer
from lfmmi.text.unspaced import split_unspaced

if TYPE_CHECKING:
    from lfmmi.recognizer.searches.sentence import Sentence

_NO_TOKENS = Hypothesis([], -np.inf, [], False)


@dataclass(frozen=True)
class GreedyConfig(SearchConfig):
    name: ClassVar[str] = "greedy"


@dataclass(frozen=True)
class BeamConfig(SearchConfig):
    """`conf/decode/default.yaml` explains these settings."""

    name: ClassVar[str] = "beam"
    beam_size: int = 8
    token_lm: str | None = None
    token_lm_use: Literal["fusion", "rescoring"] = "fusion"
    token_lm_weight: float = 0.3
    insertion_bonus: float = 0.0
    merge: bool = True
    force_final_blank: bool = True
    length_normalization: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("decode.beam_size", self.beam_size, 1)
        check_finite("decode.token_lm_weight", self.token_lm_weight, 0)
        check_finite("decode.insertion_bonus", self.insertion_bonus)
        check_finite("decode.length_normalization", self.length_normalization)

    def active_keys(self, description: Description) -> list[str]:
        keys = ["beam_size", "insertion_bonus"]
        if self.token_lm is not None:
            keys += ["token_lm", "token_lm_use", "token_lm_weight"]
        if self.nbest:
            keys.append("nbest")
        return [*keys, *description.traits.beam_settings]


class TokenSearch(Search[Config]):
    _gives_confidences = True

    @property
    def _lang(self) -> Lang:
        assert self.description.lang is not None
        return self.description.lang

    def unknown_words(self, words: Iterable[str]) -> set[str]:
        return unspellable_words(self._lang, words)

    def start_sentence(self, *, is_first: bool) -> Sentence:
        from lfmmi.recognizer.searches.token_sentence import TokenSentence

        return TokenSentence(self, self._lang)

    def words_only(self) -> Self:
        other = copy.copy(self)
        other._gives_confidences = False
        return other

    def _transcriptions(
        self, scores: Any, lengths: Ints, found: list[list[Hypothesis]]
    ) -> list[Transcription]:
        """`found` has each utterance's hypotheses in `scores` (batch, frames, dims), best first."""
        best = [hypotheses[0] if hypotheses else _NO_TOKENS for hypotheses in found]
        return list(map(self._transcription, found, self._token_scores(scores, lengths, best)))

    def _token_scores(
        self, scores: Any, lengths: Ints, best: list[Hypothesis]
    ) -> Sequence[Floats | None]:
        """Each utterance's (tokens,), or None where a model's own search leaves them unknown."""
        network = self.network
        if self._gives_confidences and (transducer := network.transducer) is not None:
            return transducer_token_scores(transducer, network.as_native(scores), lengths, best)
        if self._gives_confidences and self.description.traits.scores_classes:
            rows = zip(scores, lengths.tolist(), best, strict=True)
            return [ctc_token_scores(own[:length], hypothesis) for own, length, hypothesis in rows]
        return [None] * len(best)

    def _transcription(
        self, hypotheses: list[Hypothesis], token_scores: Floats | None
    ) -> Transcription:
        if not hypotheses:
            return Transcription("", [], [])
        lang, best = self._lang, hypotheses[0]
        scores: dict[str, float] = {}
        for hypothesis in hypotheses:  # Several sequences of pieces can spell one text.
            scores.setdefault(lang.decode(hypothesis.tokens), hypothesis.score)
        alternatives = list(scores.items())[: self.config.nbest]
        text = " ".join(lang.decode(best.tokens).split())
        spans = word_spans(lang, best.tokens, best.frames)
        words = self._intervals(_words(text), spans)
        if token_scores is not None:  # A word is as sure as its weakest token.
            for index, (first, end) in enumerate(np.searchsorted(best.frames, spans).tolist()):
                score = float(token_scores[first:end].min(initial=0.0))
                words[index] = replace(words[index], score=score)
        return Transcription(text, words, alternatives, best.finished)


class GreedySearch(TokenSearch[GreedyConfig]):
    """The likeliest token at each step."""

    def _decode(self, scores: Any, lengths: Ints) -> list[Transcription]:
        found = [[best] for best in self.network.greedy_search(scores, lengths)]
        return self._transcriptions(scores, lengths, found)


def unspellable_words(lang: Lang, words: Iterable[str]) -> set[str]:
    """Those that the units cannot spell, or spell only with the unknown token."""
    return {word for word in words if lang.unknown_words(word) or lang.replaced_words(word)}


def word_spans(lang: Lang, tokens: list[int], frames: list[int]) -> list[tuple[int, int]]:
    """Each word's frames, from its first token's to its last one's.

    Only the units know where words begin, so this watches the text grow, a token at a time. To
    stay linear, it spells only the latest two words.
    """
    spans: list[tuple[int, int]] = []
    window_start = word_start = 0
    before: list[str] = []
    for index, frame in enumerate(frames):
        after = _words(lang.decode(tokens[window_start : index + 1]))
        if len(after) > len(before):
            spans += [(frame, frame + 1)] * (len(after) - len(before))
            window_start, word_start = word_start, index
            after = _words(lang.decode(tokens[window_start : index + 1]))
        elif after != before:
            spans[-1] = (spans[-1][0], frame + 1)
        before = after
    # A later token can join two words again, as the last byte of a character may.
    count = len(_words(lang.decode(tokens)))
    return spans[:count] + spans[-1:] * (count - len(spans))


def _words(text: str) -> list[str]:
    """What gets a time. In a script with no spaces, that is each character."""
    return [part for word in text.split() for part in split_unspaced(word)]
