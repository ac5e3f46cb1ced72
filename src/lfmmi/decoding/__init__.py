"""Searches over CTC and transducer scores, decoding through graphs, and alignment."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
    from lfmmi.decoding.tokens.ctc_beam import ctc_beam_search
    from lfmmi.decoding.tokens.greedy import ctc_greedy_search, transducer_greedy_search
    from lfmmi.decoding.tokens.hypothesis import Hypothesis
    from lfmmi.decoding.tokens.protocols import TokenLm, TransducerScorer
    from lfmmi.decoding.tokens.transducer_beam import transducer_beam_search

__all__ = [
    "Hypothesis",
    "TokenLm",
    "TransducerScorer",
    "ctc_beam_search",
    "ctc_greedy_search",
    "transducer_beam_search",
    "transducer_greedy_search",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Hypothesis": "lfmmi.decoding.tokens.hypothesis",
        "TokenLm": "lfmmi.decoding.tokens.protocols",
        "TransducerScorer": "lfmmi.decoding.tokens.protocols",
        "ctc_beam_search": "lfmmi.decoding.tokens.ctc_beam",
        "ctc_greedy_search": "lfmmi.decoding.tokens.greedy",
        "transducer_beam_search": "lfmmi.decoding.tokens.transducer_beam",
        "transducer_greedy_search": "lfmmi.decoding.tokens.greedy",
    },
)
