"""The checks between a caller and the kernels, which index without looking.

Lengths and labels are checked on the host, so that a GPU is never waited for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.graphs.graph import Graph
from lfmmi.support.wording import counted

Lengths = Tensor | Sequence[int]
Graphs = Graph | Sequence[Graph] | GraphBatch

# A graph that is passed again and again keeps the layouts that the backends made of it.
_SHARED: WeakKeyDictionary[Graph, GraphBatch] = WeakKeyDictionary()


def check_scores(scores: Tensor, lengths: Lengths) -> Tensor:
    """Check (batch, frames, classes) scores, and return their (batch,) lengths on the host."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        kind = scores.dtype if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(f"scores must be a floating-point tensor, not {kind}.")
    if scores.dim() != 3 or not scores.shape[0] or not scores.shape[2]:
        raise InputError(
            "scores must be (batch, frames, classes), with at least one utterance and one class, "
            f"not {tuple(scores.shape)}."
        )
    batch, frames, _ = scores.shape
    try:
        sizes = torch.as_tensor(lengths, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"lengths must be a tensor or a list of integers: {error}") from error
    if sizes.shape != (batch,):
        raise InputError(
            f"The scores hold {counted(batch, 'utterance')}, but the lengths have shape "
            f"{tuple(sizes.shape)}. Give one length for each, and check the order of the axes."
        )
    if sizes.is_floating_point() or sizes.dtype == torch.bool:
        raise InputError(f"lengths must be integer numbers of frames, not {sizes.dtype}.")
    # A copy, since a backend may look at the lengths again in the backward pass.
    sizes = sizes.to(torch.int64, copy=True)
    for utterance, size in enumerate(sizes.tolist()):
        if not 0 <= size <= frames:
            raise InputError(
                f"Utterance {utterance} has length {size}, but the scores have {frames} frames. "
                "Lengths count the frames of the scores, after any subsampling."
            )
    return sizes


def check_graphs(graphs: Graphs, scores: Tensor) -> GraphBatch:
    """Pack the graphs, and check that they fit the (batch, frames, classes) scores."""
    batch, _, classes = scores.shape
    packed = _as_batch(graphs)
    if not packed.shared and len(packed) != batch:
        raise InputError(
            f"Got {counted(len(packed), 'graph or target', 'graphs or targets')} for "
            f"{counted(batch, 'utterance')}. Give one for each, or a single Graph that they all "
            "share."
        )
    if packed.num_classes <= classes:
        return packed
    if isinstance(packed, CtcGraphs):
        if packed.blank >= classes:
            raise InputError(f"blank is {packed.blank}, but the scores have {classes} classes.")
        utterance, position = np.argwhere(packed.targets >= classes)[0]
        raise InputError(
            f"The CTC target of utterance {utterance} holds {packed.targets[utterance, position]} "
            f"at position {position}, but the scores have only {classes} classes, the blank "
            "included. Labels count from 0."
        )
    for index in range(len(packed)):
        name = "The graph" if packed.shared else f"The graph of utterance {index}"
        check_labels(packed[index], classes, name)
    raise AssertionError("One of the graphs has the largest label.")


def check_labels(graph: Graph, classes: int, name: str) -> None:
    if graph.num_classes > classes:
        raise InputError(
            f"{name} reads score column {graph.num_classes - 1} (FST label {graph.num_classes}), "
            f"but the scores have only {classes} classes. Widen the model's output; or, if the "
            "graph's labels are transition ids, convert them to pdf + 1."
        )


def check_coefficient(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise InputError(f"{name} is {value}. It must be a finite number, 0 or more.")
    return float(value)


def check_shape(name: str, tensor: Tensor, shape: Sequence[int], axes: str) -> None:
    if tuple(tensor.shape) != tuple(shape):
        raise InputError(f"{name} must be {axes} = {tuple(shape)}, not {tuple(tensor.shape)}.")


def _as_batch(graphs: Graphs) -> GraphBatch:
    if isinstance(graphs, GraphBatch):
        return graphs
    if isinstance(graphs, Graph):
        if graphs not in _SHARED:
            _SHARED[graphs] = GraphBatch(graphs)
        return _SHARED[graphs]
    return GraphBatch(graphs)
