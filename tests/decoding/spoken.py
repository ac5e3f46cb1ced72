"""Scores that say given tokens at given frames."""

import numpy as np


def say(lang, segments, loudness=8.0):
    """(frames, classes) log-probabilities for "token:frames ..."; "-" is the CTC blank."""
    columns, left = [], 0
    for segment in segments.split():
        name, frames = segment.split(":")
        unit = 0
        if name != "-":
            token = lang.tokens.index(name)
            unit, left = lang.hmm.unit(left, token), token
        first, later = (2 * unit - 2, 2 * unit - 1) if lang.topology == "chain" else (unit, unit)
        columns += [first] + [later] * (int(frames) - 1)
    scores = loudness * np.eye(lang.num_classes)[columns]
    return scores - np.log(np.exp(scores).sum(1, keepdims=True))
