"""Searches over CTC and transducer scores, decoding through graphs, and alignment."""

from lfmmi.decoding.ctc_beam import ctc_beam_search
from lfmmi.decoding.greedy import ctc_greedy_search, transducer_greedy_search
from lfmmi.decoding.hypothesis import Hypothesis
from lfmmi.decoding.protocols import TokenLm, TransducerScorer
from lfmmi.decoding.transducer_beam import transducer_beam_search

__all__ = [
    "Hypothesis",
    "TokenLm",
    "TransducerScorer",
    "ctc_beam_search",
    "ctc_greedy_search",
    "transducer_beam_search",
    "transducer_greedy_search",
]
