"""The posterior of each score column at each frame of one utterance, whatever its text.

For CTC that is the softmax of the scores. LF-MMI scores mean nothing frame by frame, so there it
is the column's occupancy in the denominator, by the forward-backward algorithm. Each state of a
denominator is entered by one column, and may loop on another (see `lang.topology`). With e a
frame's exponentiated scores, and W the probabilities of the entering arcs:

    a          = alpha / sum(alpha) + LEAK / states
    alpha'[j]  = (a W)[j] * e[entering column of j] + a[j] * loop[j] * e[loop column of j]

The two terms of alpha'[j], times beta'[j], are in proportion to the two columns' occupancies.
The leak keeps every state possible, so float32 cannot lose the only path.

Training has its own kernels for batches of tensors. This one needs no torch.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.support.arrays import as_array
from lfmmi.support.jit import CACHE_LINE, helper, kernel
from lfmmi.support.jit.vector_math import flush_denormals, fma, restore_denormals
from lfmmi.support.jit.vectors import lane, scalars, vectors, zeros

Float32s = NDArray[np.float32]
Indices = NDArray[np.uint32]

LEAK = 1e-5
_MAX_SCORE = 30.0  # Training clips the scores likewise.
_MAX_ALPHAS = 1 << 24  # With more than this, the forward pass is run again in spans of frames.
_WIDTH = 8
_VECTOR = (np.float32(0),) * _WIDTH


class _Denominator(NamedTuple):
    """W is stored by source state, in blocks of `_WIDTH` neighbouring target states.

    Attributes:
        offsets: (states + 1,) where each state's blocks begin.
        sources, targets: (blocks,) each one's source, and its first target over `_WIDTH`.
        weights: (blocks, _WIDTH)
        entering_column, loop_column, loop_weight, initial, final: (states,)
    """

    offsets: Indices
    sources: Indices
    targets: Indices
    weights: Float32s
    entering_column: Indices
    loop_column: Indices
    loop_weight: Float32s
    initial: Float32s
    final: Float32s


def checked_scores(lang: Lang, scores: Any) -> Float32s:
    """One utterance's (frames, classes) scores, an array or a tensor, as float32."""
    values = np.ascontiguousarray(as_array(scores), np.float32)
    if values.ndim != 2 or values.shape[1] != lang.num_classes:
        raise InputError(f"Scores must be (frames, {lang.num_classes}), not {values.shape}.")
    if not (values < np.inf).all():
        raise InputError("The scores hold NaN or +inf. Check the audio and the model.")
    return values


def column_posteriors(lang: Lang, scores: Any) -> Float32s:
    """(frames, classes) probabilities, from one utterance's (frames, classes) scores."""
    values = checked_scores(lang, scores)
    if lang.mmi:
        values = values.clip(-_MAX_SCORE, _MAX_SCORE)
    values = values.clip(min=np.finfo(np.float32).min)
    emissions = np.exp(values - values.max(1, keepdims=True))
    shares = _occupancies(_arranged(lang), emissions) if lang.mmi else emissions
    return shares / shares.sum(1, keepdims=True).clip(min=np.finfo(np.float32).tiny)


def token_posteriors(lang: Lang, posteriors: Float32s) -> Float32s:
    """(frames, tokens) from the (frames, classes) posteriors of the columns."""
    column_tokens = lang.hmm.column_tokens
    if len(column_tokens) == len(lang.tokens) and lang.topology == "ctc":
        return posteriors
    by_token = np.zeros((len(posteriors), len(lang.tokens)), np.float32)
    order = np.argsort(column_tokens, kind="stable")
    tokens, starts = np.unique(column_tokens[order], return_index=True)
    by_token[:, tokens] = np.add.reduceat(posteriors[:, order], starts, axis=1)
    return by_token


def _occupancies(graph: _Denominator, emissions: Float32s) -> Float32s:
    """(frames, classes), each frame up to a factor."""
    states = len(graph.initial)
    span = min(max(_MAX_ALPHAS // states, 64), max(len(emissions), 1))
    spans = [slice(first, first + span) for first in range(0, len(emissions), span)]
    alphas = _aligned_rows(span + 1, states)
    scratch = _aligned_rows(2, states)
    first_alphas = [graph.initial]
    for frames in spans[:-1]:
        alphas[0] = first_alphas[-1]
        _forward(graph, emissions[frames], alphas, scratch)
        first_alphas.append(alphas[-1].copy())
    beta, occupancies = graph.final.copy(), np.zeros_like(emissions)
    for frames in reversed(spans):
        alphas[0] = first_alphas.pop()
        _forward(graph, emissions[frames], alphas, scratch)
        _backward(graph, emissions[frames], alphas, beta, scratch, occupancies[frames])
    return occupancies


@lru_cache(maxsize=1)
def _arranged(lang: Lang) -> _Denominator:
    graph = lang.denominator()
    size = -(-graph.num_states // _WIDTH) * _WIDTH
    # A token's first column is the lower of its two.
    entering_column = np.full(size, lang.num_classes - 1)
    np.minimum.at(entering_column, graph.dst, graph.label)
    enters = graph.label == entering_column[graph.dst]
    assert (graph.src == graph.dst)[~enters].all()
    probability = np.exp(graph.weight.astype(np.float64))
    loop_column = entering_column.copy()
    loop_column[graph.dst[~enters]] = graph.label[~enters]
    loop_weight = np.bincount(graph.dst[~enters], probability[~enters], size)

    # States that follow the same token become neighbours, so that their arcs fill the blocks.
    src, dst = graph.src[enters], graph.dst[enters]
    previous_column = np.zeros(size, np.int64)
    np.maximum.at(previous_column, dst, entering_column[src])
    order = np.lexsort((-np.bincount(dst, minlength=size), previous_column))
    position = np.argsort(order)
    blocks, block = np.unique(position[src] * size + position[dst] // _WIDTH, return_inverse=True)
    places = block * _WIDTH + position[dst] % _WIDTH
    weights = _aligned_rows(len(blocks), _WIDTH)
    weights[:] = np.bincount(places, probability[enters], weights.size).reshape(weights.shape)

    def boundary(log_weights: Float32s) -> Float32s:
        return np.pad(np.exp(log_weights - log_weights.max()), (0, size - graph.num_states))[order]

    return _Denominator(
        offsets=np.searchsorted(blocks // size, np.arange(size + 1)).astype(np.uint32),
        sources=(blocks // size).astype(np.uint32),
        targets=(blocks % size).astype(np.uint32),
        weights=weights,
        entering_column=entering_column[order].astype(np.uint32),
        loop_column=loop_column[order].astype(np.uint32),
        loop_weight=loop_weight[order].astype(np.float32),
        initial=boundary(graph.initial),
        final=boundary(graph.final),
    )


def _aligned_rows(rows: int, width: int) -> Float32s:
    """An empty array that starts on a cache line, so that no vector of it straddles two."""
    memory = np.empty(rows * width + CACHE_LINE, np.float32)
    first = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[first : first + rows * width].reshape(rows, width)


@helper
def _sum_of_lanes(vector: Any) -> Any:
    low = (lane(vector, 0) + lane(vector, 1)) + (lane(vector, 2) + lane(vector, 3))
    return low + (lane(vector, 4) + lane(vector, 5)) + (lane(vector, 6) + lane(vector, 7))


@helper
def _normalise_and_leak(values: Any, out: Any, states: int) -> None:
    """The `a` of the formula, from a pointer to alphas. The same serves for betas."""
    total = zeros(_VECTOR)
    source, target = vectors(values, 0, total), vectors(out, 0, total)
    for index in range(states // _WIDTH):
        total += source[index]
    scale = np.float32(1 / max(_sum_of_lanes(total), 1e-36))
    for index in range(states // _WIDTH):
        target[index] = source[index] * scale + np.float32(LEAK / states)


@kernel
def _forward(graph: _Denominator, emissions: Float32s, alphas: Float32s, scratch: Float32s) -> None:
    """Fill in `alphas[1 : frames + 1]` from `alphas[0]`."""
    mode, zero, states = flush_denormals(), zeros(_VECTOR), len(graph.initial)
    weights, leaked = vectors(graph.weights, 0, zero), scalars(scratch, 0)
    sources, targets = scalars(graph.sources, 0), scalars(graph.targets, 0)
    for frame in range(len(emissions)):
        _normalise_and_leak(scalars(alphas, frame), leaked, states)
        entered = vectors(alphas, frame + 1, zero)
        for index in range(states // _WIDTH):
            entered[index] = zero
        for block in range(len(graph.targets)):
            target = targets[block]
            entered[target] = fma(weights[block], leaked[sources[block]], entered[target])
        alpha, emission = scalars(alphas, frame + 1), scalars(emissions, frame)
        for state in range(states):
            stays = leaked[state] * graph.loop_weight[state] * emission[graph.loop_column[state]]
            alpha[state] = alpha[state] * emission[graph.entering_column[state]] + stays
    restore_denormals(mode)


@kernel
def _backward(
    graph: _Denominator,
    emissions: Float32s,
    alphas: Float32s,
    beta: Float32s,
    scratch: Float32s,
    occupancies: Float32s,
) -> None:
    """Add to `occupancies`, and take `beta` from the end of these frames to their start."""
    mode, zero, states = flush_denormals(), zeros(_VECTOR), len(graph.initial)
    weights, leaked = vectors(graph.weights, 0, zero), scalars(scratch, 0)
    entering, entering_blocks = scalars(scratch, 1), vectors(scratch, 1, zero)
    targets = scalars(graph.targets, 0)
    for frame in range(len(emissions) - 1, -1, -1):
        _normalise_and_leak(scalars(alphas, frame), leaked, states)
        _normalise_and_leak(scalars(beta, 0), scalars(beta, 0), states)
        alpha, emission = scalars(alphas, frame + 1), scalars(emissions, frame)
        occupancy = scalars(occupancies, frame)
        for state in range(states):
            entering_column, loop_column = graph.entering_column[state], graph.loop_column[state]
            looping = graph.loop_weight[state] * emission[loop_column]
            stays = leaked[state] * looping
            occupancy[loop_column] += stays * beta[state]
            occupancy[entering_column] += max(alpha[state] - stays, np.float32(0)) * beta[state]
            entering[state] = beta[state] * emission[entering_column]
            beta[state] *= looping
        for state in range(states):
            total = zero
            for block in range(graph.offsets[state], graph.offsets[state + 1]):
                total = fma(weights[block], entering_blocks[targets[block]], total)
            beta[state] += _sum_of_lanes(total)
    restore_denormals(mode)
