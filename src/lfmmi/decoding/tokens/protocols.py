"""What a model provides in order to be searched, or fused into a search."""

from typing import Protocol

import torch
from torch import Tensor

# Each tensor has one row a hypothesis, on its first axis, and keeps its shape from step to step.
# The searches copy and reorder rows, and know nothing else about them.
State = tuple[Tensor, ...]


class TokenReader(Protocol):
    """A model that reads one token at a time. The first is always the blank, as a start symbol."""

    def initial_state(self, count: int, device: torch.device) -> State:
        """Return the state of `count` hypotheses that have read nothing, not even the start."""

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read `tokens` (rows,) and return an output (rows, ...) and the new state."""


class TokenLm(TokenReader, Protocol):
    """A language model over the search's own classes.

    The output of `step` is the (rows, classes) log-probabilities of the next token. The blank's
    column stands for the end of the sentence.
    """


class TransducerScorer(TokenReader, Protocol):
    """An RNN-T's predictor, which `step` runs, and its joint network."""

    def join(self, encoded: Tensor, prediction: Tensor) -> Tensor:
        """Return (rows, classes) log-probabilities.

        Args:
            encoded: (rows, dims) the encoder's output at each hypothesis's frame.
            prediction: (rows, ...) the output of `step` for its latest label.
        """
