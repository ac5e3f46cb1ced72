"""What every search does."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from lfmmi.errors import InputError
from lfmmi.formats.results import Interval, Transcription
from lfmmi.models.description import Description
from lfmmi.models.network import Network, ScoreBatch
from lfmmi.support.arrays import Floats, Ints, as_array
from lfmmi.support.settings import check_integer

if TYPE_CHECKING:
    from lfmmi.models.base import Outputs
    from lfmmi.recognizer.searches.sentence import Sentence


@dataclass(frozen=True)
class SearchConfig:
    """The settings of one search, checked. This class itself is those of the search "none"."""

    name: ClassVar[str] = "none"  # Its value of `decode.method`.
    nbest: int | None = None

    def __post_init__(self) -> None:
        if self.nbest is not None:
            check_integer("decode.nbest", self.nbest, 1)

    def active_keys(self, description: Description) -> list[str]:
        """The settings that have an effect on this model, given the values of the others."""
        return []

    def describe(self, description: Description) -> str:
        keys = ", ".join(self.active_keys(description)) or "no settings"
        return f"This model's search is decode.method={self.name}, with {keys}."


Config = TypeVar("Config", bound=SearchConfig)


class Search(Generic[Config]):
    """From a network's scores to words. Threads may share one.

    This class itself is the search "none", of a model that cannot give words: a language model, or
    one trained on imported graphs that has not been given a decoding graph.
    """

    def __init__(self, description: Description, network: Network, config: Config) -> None:
        self.description = description
        self.network = network
        self.config = config

    @property
    def method(self) -> str:
        return self.config.name

    @property
    def case(self) -> str | None:
        """Is "upper" or "lower" if the search writes only that case."""
        return self.description.lang.case if self.description.lang else None

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect on this search."""
        keys = self.config.active_keys(self.description)
        return {"method": self.method} | {key: getattr(self.config, key) for key in keys}

    def describe(self) -> str:
        return self.config.describe(self.description)

    def unknown_words(self, words: Iterable[str]) -> set[str]:
        """Those of `words`, which are in the search's case, that it can never write."""
        return set()

    def varied(self, **settings: float) -> Self:
        """The same graph and LM, searched with other numbers."""
        if idle := settings.keys() - self.settings().keys():
            raise InputError(f"sweep.{min(idle)} does not affect the result. {self.describe()}")
        other = copy.copy(self)
        other.config = replace(self.config, **settings)  # type: ignore[arg-type]
        return other

    def for_call(self, phrases: Sequence[str] | None, vocabulary: Sequence[str] | None) -> Self:
        """A search that favours `phrases`, or writes only `vocabulary`. This one is unchanged."""
        raise InputError(
            f"phrases and vocabulary need graph decoding, and this search is {self.method}. "
            'Load a chain or CTC model with method="graph".'
        )

    def with_nbest(self, nbest: int) -> Self:
        """The same search, giving so many alternatives."""
        other = copy.copy(self)
        other.config = replace(self.config, nbest=nbest)
        return other

    def words_only(self) -> Self:
        """A search with the same words, which may be quicker for giving nothing else."""
        return self

    def __call__(self, outputs: ScoreBatch | Outputs) -> list[Transcription]:
        """Decode each utterance, with times from its start. Scores that hold NaN give no words."""
        return self._decode(outputs.scores, finite_lengths(outputs))

    def decode_one(self, scores: Floats) -> Transcription:
        """Decode one utterance's (frames, dims)."""
        (result,) = self(ScoreBatch(scores[None], np.array([len(scores)])))
        return result

    def start_sentence(self, *, is_first: bool) -> Sentence:
        """A search of a stream's first sentence, or a later one, whose scores are yet to come."""
        raise InputError("decode.method is none, which gives no words. Choose a search.")

    def sweep(
        self, outputs: ScoreBatch | Outputs, grid: Sequence[Mapping[str, float]]
    ) -> list[list[str]]:
        """Each utterance's text, for each of several sets of numbers."""
        search = self.words_only()
        return [[result.text for result in search.varied(**point)(outputs)] for point in grid]

    def _decode(self, scores: Any, lengths: Ints) -> list[Transcription]:
        """Search `scores` (batch, frames, dims), an array or a tensor, up to `lengths` (batch,)."""
        raise InputError("decode.method is none, which gives no words. Choose a search.")

    def _intervals(self, words: list[str], spans: list[tuple[int, int]]) -> list[Interval]:
        """`spans` are each word's output frames, end exclusive."""
        seconds = self.description.frame_seconds
        return [
            Interval(word, first * seconds, end * seconds)
            for word, (first, end) in zip(words, spans, strict=True)
        ]


def finite_lengths(outputs: ScoreBatch | Outputs) -> Ints:
    """(batch,) the lengths, with 0 for an utterance whose scores hold NaN or +inf."""
    lengths = as_array(outputs.lengths)
    is_finite = as_array((outputs.scores < np.inf).all(2))  # NaN compares as false.
    is_padding = np.arange(is_finite.shape[1]) >= lengths[:, None]
    return np.where((is_finite | is_padding).all(1), lengths, 0)
