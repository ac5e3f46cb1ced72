"""What the searches over tokens share: turning tokens into words."""

from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.formats.results import Transcription
from lfmmi.lang.lang import Lang
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.searches.config import DecodeConfig


class TokenSearch(Search):
    @classmethod
    def suits(cls, system: System, config: DecodeConfig) -> bool:
        lang = system.lang
        return lang is not None and lang.spells_words and lang.topology == "ctc"

    def _transcription(self, hypotheses: list[Hypothesis]) -> Transcription:
        if not hypotheses:
            return Transcription("", [], [])
        lang, best = self.system.lang, hypotheses[0]
        assert lang is not None
        alternatives: dict[str, float] = {}
        for each in hypotheses:  # Several sequences of pieces can spell one text.
            alternatives.setdefault(lang.decode(each.tokens), each.score)
        words = lang.decode(best.tokens).split()
        intervals = self._intervals(words, word_spans(lang, best.tokens, best.frames))
        others = list(alternatives.items())[: self.config.nbest]
        return Transcription(" ".join(words), intervals, others, best.finished)


def word_spans(lang: Lang, tokens: list[int], frames: list[int]) -> list[tuple[int, int]]:
    """Each word's frames, from its first token's to its last one's."""
    spans: list[tuple[int, int]] = []
    first, so_far = 0, ""
    for index, frame in enumerate(frames):
        # Only the units know where words begin, so watch the current word's spelling grow.
        words = lang.decode(tokens[first : index + 1]).split()
        if len(words) > bool(so_far):
            spans += [(frame, frame + 1)] * (len(words) - bool(so_far))
            first, so_far = index, words[-1]
        elif words and words[-1] != so_far:
            spans[-1], so_far = (spans[-1][0], frame + 1), words[-1]
    return spans
