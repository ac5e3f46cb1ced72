"""Training graphs made from Kaldi's transition models, graphs and alignments."""
