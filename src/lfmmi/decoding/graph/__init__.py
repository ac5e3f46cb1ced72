"""Decoding through a graph of the lexicon and a word LM."""
