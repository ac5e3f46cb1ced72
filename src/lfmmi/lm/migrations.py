"""Opening the word LMs that earlier releases stored in checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lm.arpa import BOS, EOS
from lfmmi.lm.levels import Level

DAMAGED = "The stored word LM is damaged. Restore the file that holds it."


def levels_of_version_1(state: Mapping[str, Any]) -> tuple[list[str], list[Level]]:
    """Version 1 held the vocabulary as lines of text, and the three arrays of each `Level`."""
    vocabulary = state["vocabulary"].split("\n")
    levels = [Level(*map(np.ascontiguousarray, arrays)) for arrays in state["levels"]]
    if not (levels and len(levels[0].keys) == len(vocabulary) and {BOS, EOS} <= set(vocabulary)):
        raise InputError(DAMAGED)
    num_contexts = 1
    for keys, log_probs, backoffs in levels:
        steps = np.diff(keys, prepend=-1, append=num_contexts * len(vocabulary))
        if not (len(keys) == len(log_probs) == len(backoffs) and (steps > 0).all()):
            raise InputError(DAMAGED)
        num_contexts = len(keys)
    return vocabulary, levels
