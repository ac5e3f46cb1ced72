"""Greedy and beam searches over the tokens of CTC models and transducers."""
