"""Aligning a whole data set into files, as `lfmmi align` does."""
