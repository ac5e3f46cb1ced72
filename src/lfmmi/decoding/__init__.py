"""Searches over CTC and transducer scores, decoding through graphs, and alignment."""

from lfmmi.decoding.greedy import ctc_greedy_search
from lfmmi.decoding.hypothesis import Hypothesis
from lfmmi.decoding.protocols import TokenLm, TransducerScorer

__all__ = ["Hypothesis", "TokenLm", "TransducerScorer", "ctc_greedy_search"]
