"""What the denominator's forward and backward sweeps share.

They work in scaled probabilities, with an utterance in each vector lane. Alphas are stored before
their leak, which is added as it is needed. With s their sum, and e a frame's emissions divided by
the largest and multiplied by MASS / s, a step is

    stay[j]   = (alpha[j] + leak * s * pi[j]) * loop[j] * e[loop label of j]
    alpha'[j] = stay[j] + (W alpha + leak * s * W pi)[j] * e[entering label of j]

The backward sweep runs first, and stores the betas, scaled by the largest. The forward sweep then
has both terms of alpha' at hand: times beta', they are the occupancies of the self-loop and of the
entering arcs, up to a factor for the frame.

A vector holds one row, or a tile of four so that even a few utterances fill it. Kernels learn their
types from two values: `zero` is a row of zeros, and `empty` is a vector of them. Either way, sums
are taken in the same order whatever the number of lanes.

A lane runs its utterances one after another. Each begins with an idle step, at whose end the lane
is overwritten with the start. That step is even, so a frame's sums have the same order in any lane.
Idle lanes compute on whatever they hold, and nothing reads them.
"""

from __future__ import annotations

from typing import NamedTuple

from lfmmi.kernels.cpu.buffers import Array

# The rows of `Block.trace[step]`. The first three are set beforehand, to 0 or 1.
BEGINS, ENDS, ACTIVE = 0, 1, 2
SUM = 3  # Of the alphas after the step.
SCALE = 4  # MASS / s.
TOP = 5  # The largest score, or NaN if one is invalid.
FINAL = 6  # leak(alpha) . end, where an utterance ends.
LEAKED = 7  # pi . beta, for the betas after the step.
BOUND = 8  # None of those betas is larger.
OCCUPIED = 9  # The frame's total occupancy, before it is normalised.
EXPECTED = 10  # What that would be if nothing had underflowed since the first frame.
TRACE_ROWS = 11


class Block(NamedTuple):
    """The memory of one set of lanes."""

    # Stored by the backward sweep, from its last step to its first.
    betas: Array  # (span + 1, rows, lanes) leaked and scaled, but for the last one written
    emissions: Array  # (span, slots, lanes)
    # Used at every step, so they stay in the cache.
    alpha: Array  # (2, rows, lanes) at even and odd steps
    beta: Array  # (2, rows, lanes) as they are, and times their entering emissions
    frame: Array  # (slots, lanes) emissions
    occupied: Array  # (slots, lanes) zero between steps
    column_slots: Array  # (classes,) `eighths` of a tile
    trace: Array  # (steps, TRACE_ROWS, lanes)


class Frames(NamedTuple):
    """Scores or occupancies."""

    flat: Array
    offsets: Array  # (steps, lanes) where each frame starts
