"""Corpora that lfmmi knows by name."""
