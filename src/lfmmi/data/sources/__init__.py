"""Readers of corpora. Each gives a `Corpus` of `Split`s."""
