"""A network as the runtime sees it: a function from features to scores. It needs no torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from lfmmi import decoding
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.decoding import Hypothesis, TransducerScorer
    from lfmmi.decoding.alignment.forced import Segment
    from lfmmi.lang.lang import Lang
    from lfmmi.support.arrays import Floats

ScoreFunction = Callable[["Floats"], "Floats"]
ContinuedScoreFunction = Callable[["Floats", "Floats | None"], tuple["Floats", "Floats | None"]]


class ScoreBatch(NamedTuple):
    """What a search reads: both arrays, or both tensors, as in a model's `Outputs`."""

    scores: Any  # (batch, frames, dims)
    lengths: Any  # (batch,)


class Network:
    """Scores features, and searches and aligns those scores in the way that suits them.

    `TorchNetwork` is the subclass for a torch `Model`, which may have its own ways.

    Args:
        function: from one utterance's features (frames, dims) to its scores (frames, classes).
        transducer: its predictor and joint network, if it has them. `function` then returns the
            joint's input.
    """

    def __init__(self, function: ScoreFunction, transducer: TransducerScorer | None = None) -> None:
        self._function = function
        self._transducer = transducer

    @property
    def device(self) -> Any:
        """Where a neural LM that decodes with it should run: a `torch.device`, or its name."""
        return "cpu"

    @property
    def threads(self) -> int:
        """How many a search may use for a batch."""
        return 1

    @property
    def model(self) -> Any:
        raise InputError("This needs the torch model. Load the checkpoint instead.")

    @property
    def transducer(self) -> TransducerScorer | None:
        return self._transducer

    def as_native(self, scores: Any) -> Any:
        """Scores as the kind of array that `transducer` takes."""
        return scores

    def scores(self, features: Floats) -> Floats:
        """(frames, dims) to (output frames, classes)."""
        return self._function(features)

    def continued_scores(
        self, features: Floats, state: Floats | None
    ) -> tuple[Floats, Floats | None]:
        """`scores`, and a state if the network has one that can stand in for the left context.

        The call that is given the state must start at the first output frame that lacked part of
        its right context here.
        """
        return self.scores(features), None

    def greedy_search(self, scores: Any, lengths: Any) -> list[Hypothesis]:
        """Search `scores` (batch, frames, dims) up to `lengths` (batch,)."""
        return greedy_search(self._transducer, scores, lengths)

    def beam_search(self, scores: Any, lengths: Any, **options: Any) -> list[list[Hypothesis]]:
        """Like `greedy_search`, with the options of `ctc_beam_search` and `beam_settings`."""
        return beam_search(self._transducer, scores, lengths, **options)

    def align_text(
        self, lang: Lang, scores: Floats, text: str
    ) -> tuple[list[Segment], list[Segment]]:
        """The words and the tokens of `text` in one utterance's `scores` (frames, dims)."""
        return align_text(self._transducer, lang, scores, text)

    def text_log_prob(self, lang: Lang, features: Floats, text: str) -> float:
        """log P(text | features), which takes the training criterion."""
        raise InputError("Scoring a text needs the torch model. Load the checkpoint instead.")


# What follows is the default both here and in `Model`, whose subclasses may override it.


def greedy_search(
    transducer: TransducerScorer | None, scores: Any, lengths: Any
) -> list[Hypothesis]:
    if transducer is None:
        return decoding.ctc_greedy_search(scores, lengths)
    return decoding.transducer_greedy_search(transducer, scores, lengths)


def beam_search(
    transducer: TransducerScorer | None, scores: Any, lengths: Any, **options: Any
) -> list[list[Hypothesis]]:
    if transducer is None:
        return decoding.ctc_beam_search(scores, lengths, **options)
    if "force_final_blank" in options:
        options["force_last_chunk_eoc_in_top_k"] = options.pop("force_final_blank")
    return decoding.transducer_beam_search(transducer, scores, lengths, **options)


def align_text(
    transducer: TransducerScorer | None, lang: Lang, scores: Any, text: str
) -> tuple[list[Segment], list[Segment]]:
    # Transcribing starts sooner without these.
    from lfmmi.decoding.alignment.forced import align
    from lfmmi.decoding.alignment.transducer import align_transducer

    if transducer is not None:
        return align_transducer(transducer, lang, scores, text)
    found = align(lang, scores, text)
    return found.words, found.phones
