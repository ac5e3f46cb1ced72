"""Grapheme-to-phoneme conversion (G2P), learnt from a lexicon."""

from lfmmi.lang.g2p.model import G2p

__all__ = ["G2p"]
