"""The likeliest token at each step."""

from torch import Tensor

from lfmmi.formats.results import Transcription
from lfmmi.recognizer.searches.tokens import TokenSearch


class GreedySearch(TokenSearch):
    method = "greedy"

    def _decode(self, scores: Tensor, lengths: Tensor) -> list[Transcription]:
        found = self.system.model.greedy_search(scores, lengths)
        return [self._transcription([best]) for best in found]
