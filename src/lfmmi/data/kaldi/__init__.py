"""Kaldi's data directories, graphs and alignments, read as they are."""

from lfmmi.data.kaldi.dataset import ScpDataset
from lfmmi.data.kaldi.load import load_kaldi as load_kaldi

__all__ = ["ScpDataset"]
