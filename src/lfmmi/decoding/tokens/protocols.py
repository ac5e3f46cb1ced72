"""What a model provides in order to be searched, or fused into a search.

Its arrays are either all tensors or all numpy arrays, and the searches hand it the same kind.
"""

from typing import Any, Protocol

from lfmmi.decoding.tokens.arrays import Array

# Each array has one row a hypothesis, on its first axis, and keeps its shape from step to step.
# The searches copy and reorder rows, and know nothing else about them.
State = tuple[Array, ...]


class TokenReader(Protocol):
    """A model that reads one token at a time. The first is always the blank, as a start symbol."""

    def initial_state(self, count: int, device: Any) -> State:
        """Return the state of `count` hypotheses that have read nothing, not even the start.

        `device` is that of the scores being searched: a `torch.device`, or "cpu" for numpy.
        """

    def step(self, tokens: Array, state: State) -> tuple[Array, State]:
        """Read `tokens` (rows,) and return an output (rows, ...) and the new state."""


class TokenLm(TokenReader, Protocol):
    """A language model over the search's own classes.

    The output of `step` is the (rows, classes) log-probabilities of the next token. The blank's
    column stands for the end of the sentence.
    """


class TransducerScorer(TokenReader, Protocol):
    """An RNN-T's predictor, which `step` runs, and its joint network."""

    def join(self, encoded: Array, prediction: Array) -> Array:
        """Return (rows, classes) log-probabilities.

        Args:
            encoded: (rows, dims) the encoder's output at each hypothesis's frame.
            prediction: (rows, ...) the output of `step` for its latest label.
        """
