"""Adapting a model to one speaker, by training it on its own hypotheses."""
