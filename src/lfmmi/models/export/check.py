"""Comparing exported networks with the torch model, on synthetic audio of several lengths."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from lfmmi.audio.features import Extractor
from lfmmi.audio.samples import Samples
from lfmmi.errors import InputError
from lfmmi.models.checkpoint import System
from lfmmi.models.onnx_network import OnnxNetwork
from lfmmi.support.arrays import Floats, as_array
from lfmmi.support.wording import counted

# Limits on the error, as a share of the scores' own size. Both are root mean squares.
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.25
# The first few are a frame or two apart, to meet every remainder of the subsampling.
_SECONDS = (0.0251, 0.0351, 0.0451, 0.0551, 0.0651, 0.0951, 0.1751, 0.5033, 1.3117, 4.2109)
_SYLLABLES_PER_SECOND = 4


def check_network(system: System, network: OnnxNetwork, *, int8: bool = False) -> float:
    """Return the largest error, or refuse a network that fails or differs by too much."""
    tolerance = INT8_TOLERANCE if int8 else FLOAT_TOLERANCE
    worst = 0.0
    for what, expected, run in _cases(system, network):
        try:
            found = run()
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise _refusal(f"fails on {what}", int8, _plain_reason(error)) from error
        if found.shape != expected.shape:
            raise _refusal(
                f"gives shape {found.shape} for {what}, and torch {expected.shape}", int8
            )
        difference = relative_error(found, expected)
        if not difference <= tolerance:
            raise _refusal(f"differs from torch's by {difference:.1%} on {what}", int8)
        worst = max(worst, difference)
    return worst


def relative_error(found: Floats, expected: Floats) -> float:
    """Scores that are all near zero, as an untrained head's, count as being of size 1."""
    differs = found != expected  # A class may be impossible in both.
    errors = found[differs] - expected[differs]
    size = np.square(expected[np.isfinite(expected)]).sum()
    return float(np.sqrt(np.square(errors).sum() / max(size, expected.size, 1)))


def synthetic_audio(seconds: float, rate: int) -> Samples:
    """A buzz and a hiss that swell and fade as syllables do."""
    times = np.arange(round(seconds * rate)) / rate
    buzz = (120 * times + 8 * np.sin(5 * times)) % 1 - 0.5
    hiss = np.random.default_rng(0).standard_normal(len(times))
    swell = np.sin(np.pi * _SYLLABLES_PER_SECOND * times + 1) ** 2
    return (0.3 * swell * buzz + 0.01 * (1 - swell) * hiss).astype(np.float32)


def _cases(
    system: System, network: OnnxNetwork
) -> Iterator[tuple[str, Floats, Callable[[], Floats]]]:
    """Yield what is computed, torch's answer, and how to compute the export's."""
    extractor = Extractor(system.features)
    for seconds in _SECONDS:
        features = extractor(synthetic_audio(seconds, extractor.sample_rate), extractor.sample_rate)
        try:
            scores = system.network.scores(features)
        except RuntimeError:  # A user's encoder may need more frames than these.
            if seconds == _SECONDS[-1]:
                raise
            continue
        yield counted(len(features), "frame"), scores, partial(network.scores, features)
    # What follows uses the last case again, which is the longest.
    if network.has_state and (context := system.traits.context):
        run = partial(_in_two_calls, network, features, system.subsampling, context[1])
        yield "a stream", scores, run
    if (scorer := system.model.transducer_scorer()) is not None:
        for rows in (1, 3):
            tokens = np.random.default_rng(0).integers(system.num_classes, size=(4, rows))
            encoded = scores[np.arange(rows) % len(scores)]
            with torch.no_grad():
                expected = _join_after(scorer, torch.from_numpy(tokens), torch.from_numpy(encoded))
            run = partial(_join_after, network.transducer, tokens, encoded)
            yield counted(rows, "hypothesis", "hypotheses"), expected, run


def _in_two_calls(network: OnnxNetwork, features: Floats, subsampling: int, right: int) -> Floats:
    """The scores of (frames, dims), with the second half's from the first half's state."""
    cut = max(len(features) - right, 0) // subsampling // 2
    first, state = network.continued_scores(features[: cut * subsampling + right], None)
    second, _ = network.continued_scores(features[cut * subsampling :], state)
    return np.concatenate([first[:cut], second])


def _join_after(scorer: Any, tokens: Any, encoded: Any) -> Floats:
    """(rows, classes) for `encoded` (rows, dims), after reading `tokens` (steps, rows)."""
    state = scorer.initial_state(len(encoded), torch.device("cpu"))
    for step in tokens:
        prediction, state = scorer.step(step, state)
    return as_array(scorer.join(encoded, prediction))


def _plain_reason(error: Exception) -> str:
    """ONNX Runtime's message, less the C++ source and failed condition that it begins with."""
    message = " ".join(str(error).split())
    return re.split(r"Status Message: | was false\. ", message)[-1][:300]


def _refusal(problem: str, int8: bool, reason: str | None = None) -> InputError:
    if int8:  # The same network has passed with float weights.
        remedy = "Its 8-bit weights are the cause, so drop --int8."
    else:
        remedy = (
            "An export follows the path that the code takes at one length. So an encoder of your "
            "own must not branch on the length, loop over it, or turn it into a Python int."
        )
    message = f"The exported network {problem}, so nothing was written. {remedy}"
    return InputError(f"{message} ONNX Runtime says: {reason}" if reason else message)
