"""Runs of a model over data, on Lightning: training, validation and the evaluation pass."""
