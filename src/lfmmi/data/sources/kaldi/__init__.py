"""Kaldi's data directories, graphs and alignments, read as they are."""
