"""The transducer's recursion, in wide float64 numbers. `reference_transducer` has the formulas.

Points that no path reaches are skipped, so a narrow band costs little.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfmmi.kernels.cpu.buffers import Array
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.schedule import balance, in_threads, thread_count
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import minimum, normalise, power_of_two, wide_add, wide_exp
from lfmmi.support.jit.vectors import scalars

# A smaller occupancy than 2 to this power counts as 0. It would only fill the gradient with
# denormals, which slow down the layers that follow.
_NEGLIGIBLE_EXPONENT = -70.0


def transducer_sums(
    arcs: Tensor, lengths: Tensor, target_lengths: Tensor, *, occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    scores = arcs.detach().contiguous().numpy()
    frames, sizes = lengths.tolist(), target_lengths.tolist()
    totals = np.empty(len(frames))
    counts = np.zeros(scores.shape, scores.dtype) if occupancy else None

    def work(share: list[int]) -> None:
        for index in share:
            alpha_m, alpha_e = aligned((2, frames[index] + 1, sizes[index] + 1), np.float64)
            lattice = scores[0, index], scores[1, index], alpha_m, alpha_e
            is_intact = _forward(*lattice)
            total = math.log(alpha_m[-1, -1]) + alpha_e[-1, -1] * math.log(2)
            totals[index] = total if is_intact else math.nan
            if counts is not None and math.isfinite(totals[index]):
                _backward(*lattice, counts[0, index], counts[1, index])

    costs = [(length + 1) * (size + 1) for length, size in zip(frames, sizes, strict=True)]
    in_threads(work, balance(costs, thread_count(2 * sum(costs))))
    return torch.from_numpy(totals), None if counts is None else torch.from_numpy(counts)


@helper
def _times_exp(mantissa: float, exponent: float, score: Any) -> tuple[float, float]:
    score_m, score_e = wide_exp(np.float64(score))
    return mantissa * score_m, exponent + score_e


@kernel
def _forward(blanks: Array, tokens: Array, alpha_m: Array, alpha_e: Array) -> bool:
    """Fill in alpha, (length + 1, size + 1). Return whether no arc is NaN or +inf."""
    length, size = alpha_m.shape[0] - 1, alpha_m.shape[1] - 1
    for u in range(size + 1):
        alpha_m[0, u], alpha_e[0, u] = 1.0, -np.inf
    alpha_e[0, 0] = 0.0
    is_intact = True
    for t in range(length):
        blank, token = scalars(blanks, t), scalars(tokens, t)
        # This frame's row holds what has arrived by a blank, and (m, e) what arrives by a token.
        now_m, now_e = scalars(alpha_m, t), scalars(alpha_e, t)
        next_m, next_e = scalars(alpha_m, t + 1), scalars(alpha_e, t + 1)
        m, e = 1.0, -np.inf
        for u in range(size + 1):
            is_intact &= (blank[u] < np.inf) & ((token[u] < np.inf) | (u == size))
            if e == -np.inf and now_e[u] == -np.inf:
                next_m[u], next_e[u] = 1.0, -np.inf
                continue
            m, e = wide_add(m, e, now_m[u], now_e[u])
            m, e = normalise(m, e)
            now_m[u], now_e[u] = m, e
            next_m[u], next_e[u] = _times_exp(m, e, blank[u])
            m, e = _times_exp(m, e, token[u])
    return is_intact


@helper
def _occupancy(mantissa: float, exponent: float) -> float:
    if exponent < _NEGLIGIBLE_EXPONENT:
        return 0.0
    # Only scores so large that their sums are rounded can exceed these limits.
    return minimum(mantissa * power_of_two(minimum(exponent, 8.0)), 1.0)


@kernel
def _backward(
    blanks: Array,
    tokens: Array,
    alpha_m: Array,
    alpha_e: Array,
    blank_counts: Array,
    token_counts: Array,
) -> None:
    """Write the occupancies over zeros. Alpha's last row is reused for beta / total."""
    length, size = alpha_m.shape[0] - 1, alpha_m.shape[1] - 1
    beta_m, beta_e = scalars(alpha_m, length), scalars(alpha_e, length)
    for u in range(size):
        beta_m[u], beta_e[u] = 1.0, -np.inf
    beta_m[size], beta_e[size] = 1 / beta_m[size], -beta_e[size]
    for t in range(length - 1, -1, -1):
        blank, token = scalars(blanks, t), scalars(tokens, t)
        blank_count, token_count = scalars(blank_counts, t), scalars(token_counts, t)
        now_m, now_e = scalars(alpha_m, t), scalars(alpha_e, t)
        m, e = 1.0, -np.inf  # The beta of (t, u + 1).
        for u in range(size, -1, -1):
            if now_e[u] == -np.inf:
                m, e = 1.0, -np.inf
            else:
                blank_m, blank_e = _times_exp(beta_m[u], beta_e[u], blank[u])
                blank_count[u] = _occupancy(now_m[u] * blank_m, now_e[u] + blank_e)
                if u < size:
                    m, e = _times_exp(m, e, token[u])
                    token_count[u] = _occupancy(now_m[u] * m, now_e[u] + e)
                m, e = wide_add(m, e, blank_m, blank_e)
                m, e = normalise(m, e)
            beta_m[u], beta_e[u] = m, e
