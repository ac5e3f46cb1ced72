"""Each utterance's total from the trace of the sweeps, and whether underflow can have spoilt it.

These are kernels because as many small numpy calls would take a sixth of a small batch's time.
"""

from __future__ import annotations

import math

import numpy as np

from lfmmi.kernels.cpu.buffers import Array
from lfmmi.kernels.cpu.hmm_block import EXPECTED, FINAL, OCCUPIED, SCALE, SUM, TOP
from lfmmi.kernels.cpu.hmm_layout import MASS, Constants
from lfmmi.support.jit import helper, kernel

LOST = 5e-6  # The share of the total that underflow may take.
_UNOCCUPIED = 5e-5  # How far from 1 a frame's occupancies may add up, rounding included.

# What is known of an utterance's results.
ACCEPTED = 0
UNPROVEN = 1  # They hold if a sweep that adds the floors gives the same total.
REJECTED = 2


@kernel
def check(
    constants: Constants,
    places: Array,
    trace: Array,
    counted: bool,
    totals: Array,
    verdicts: Array,
    floors: Array,
) -> None:
    """Fill in the last three arguments.

    Args:
        places: (utterances, 4) see `Timeline`.
        trace: (steps, TRACE_ROWS, lanes).
        counted: whether the sweeps gave occupancies.
        totals: (utterances,) NaN for an utterance with an invalid score, which is accepted.
        verdicts: (utterances,).
        floors: (steps, lanes) the most that underflow can take from one alpha at each step.
    """
    tiny, leak = constants.tiny, constants.leak
    for index in range(len(places)):
        lane, begin, end = places[index, 1], places[index, 2], places[index, 3]
        total, lost_share, invalid = constants.log_boundary, 0.0, False
        floors[begin, lane] = _most_lost(constants, 1.0)
        for step in range(begin + 1, end + 1):
            top, scale = np.float64(trace[step, TOP, lane]), np.float64(trace[step, SCALE, lane])
            total += top - math.log(scale) + constants.log_step
            invalid |= math.isnan(top)
            floors[step, lane] = lost = _most_lost(constants, scale)
            lost_share += lost / trace[step, SUM, lane]
        final = np.float64(trace[end, FINAL, lane])
        totals[index] = total + math.log(final)

        # End weights can underflow too.
        least_final = tiny / LOST * (trace[end, SUM, lane] * (2 + leak) + constants.size)
        sound = math.isfinite(totals[index]) and final > least_final
        if counted and not _is_fully_occupied(trace, lane, begin, end, tiny):
            sound = False
        # The leak gives state j leak * pi[j], which bounds what lost mass could have become.
        gain = constants.inverse_pi / leak + constants.size
        lost_share += tiny / MASS  # That of the start, whose sum is MASS.
        if invalid:
            totals[index], verdicts[index] = math.nan, ACCEPTED
        elif not sound:
            verdicts[index] = REJECTED
        elif leak > 0 and lost_share * gain < LOST:
            verdicts[index] = ACCEPTED
        else:
            verdicts[index] = UNPROVEN


@helper
def _most_lost(constants: Constants, scale: float) -> float:
    """A weight or an emission that underflows would have multiplied at most all the mass.

    A term of the product that underflows would then have been scaled up.
    """
    terms = 4 * (constants.max_degree + 2)
    return constants.tiny * (1 + constants.leak) ** 2 * (8 * MASS + terms * (1 + scale))


@helper
def _is_fully_occupied(trace: Array, lane: int, begin: int, end: int, tiny: float) -> bool:
    """Whether every frame's occupancies add up to the same, and that is the total."""
    if begin == end:
        return True
    for step in range(begin + 1, end + 1):
        found, expected = trace[step, OCCUPIED, lane], trace[step, EXPECTED, lane]
        if not (abs(found / expected - 1) < _UNOCCUPIED and found > tiny / LOST):
            return False
    total = trace[end, FINAL, lane] * MASS  # The last betas are the end weights, times MASS.
    return bool(abs(total / trace[end, EXPECTED, lane] - 1) < _UNOCCUPIED)
