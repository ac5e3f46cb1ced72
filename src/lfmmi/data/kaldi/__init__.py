"""Kaldi's data directories, graphs and alignments, read as they are."""

from lfmmi.data.kaldi.load import load_kaldi as load_kaldi
