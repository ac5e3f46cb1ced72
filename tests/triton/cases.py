"""Seeded graphs and awkward inputs, small enough for the interpreter. GPU tests use them too."""

from dataclasses import replace
from math import inf, nan

import numpy as np
import torch

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.graphs.graph import Graph
from lfmmi.kernels.interface import LeakyHmm
from tests.losses.transducer_cases import COUNTS, LENGTHS, padded_logits


def random_scores(lengths, classes, scale=2.0, seed=0):
    """Return scores with NaN for padding, and the lengths as a tensor."""
    lengths = torch.tensor(lengths)
    shape = (len(lengths), int(lengths.max()) + 1, classes)
    scores = scale * torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    scores[torch.arange(shape[1]) >= lengths[:, None]] = nan
    return scores, lengths


def _only(state, states):
    return np.where(np.arange(states) == state, 0.0, -inf)


def arbitrary_graph(states, arcs, classes, seed=0):
    """Parallel arcs, several loops and labels a state, an arc of weight -inf, several starts."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(states, size=(2, arcs))
    weight, (initial, final) = rng.normal(size=arcs), rng.normal(size=(2, states))
    weight[0] = initial[0] = final[-1] = -inf
    return Graph(src, dst, rng.integers(classes, size=arcs), weight, initial, final)


def chain_denominator(states, arcs, classes, seed=0):
    """As Kaldi's: one label enters a state, another is on its loop, and some states are hubs."""
    rng = np.random.default_rng(seed)
    state, extra = np.arange(states), arcs - 2 * states
    src = np.concatenate([state, rng.integers(states, size=extra)])
    dst = np.concatenate([(state + 1) % states, (states * rng.random(extra) ** 2).astype(int)])
    src, dst = src[src != dst], dst[src != dst]
    entering = 2 * rng.integers(classes // 2, size=states)
    weight = np.log(rng.uniform(0.2, 1, len(src)) / np.bincount(src)[src])
    return Graph(
        np.concatenate([src, state]),
        np.concatenate([dst, state]),
        np.concatenate([entering[dst], entering + 1]),
        np.concatenate([weight, np.full(states, np.log(0.5))]),
        _only(1, states),
        rng.normal(size=states) - 2,
    )


def left_to_right(states, classes, seed=0, loops=True):
    """Without loops it has exactly one path."""
    rng = np.random.default_rng(seed)
    src = np.tile(np.arange(states - 1), 1 + loops)
    dst = src + (np.arange(len(src)) < states - 1)
    label, weight = rng.integers(classes, size=len(src)), -rng.random(len(src))
    return Graph(src, dst, label, weight, _only(0, states), _only(states - 1, states))


def hub_graph(spokes, classes, seed=0):
    """State 0 leads to every spoke and each spoke back. State 1 does so for some of them."""
    rng = np.random.default_rng(seed)
    spoke = np.concatenate([2 + np.arange(spokes), 2 + np.arange(spokes // 12)])
    hub = (np.arange(len(spoke)) >= spokes).astype(int)
    src, dst = np.concatenate([hub, spoke]), np.concatenate([spoke, hub])
    label, weight = rng.integers(classes, size=spokes + 2)[dst], rng.normal(size=len(src)) - 2
    return Graph(src, dst, label, weight, _only(0, spokes + 2), np.zeros(spokes + 2))


def _faults(scores, read, unread):
    """Give the first four utterances NaN, +inf, a harmless NaN, and a frame of -inf."""
    scores[0, 1, read], scores[1, 0, read], scores[2, :, unread], scores[3, 1] = nan, inf, nan, -inf


def graph_case(name):
    """Return scores, lengths and graphs."""
    match name:
        case "arbitrary":
            graphs = [arbitrary_graph(3 + 4 * seed, 9 + 20 * seed, 7, seed) for seed in range(3)]
            return *random_scores([3, 5, 0], 8), GraphBatch(graphs)
        case "shared":
            return *random_scores([2, 3], 300), GraphBatch(arbitrary_graph(1100, 2500, 300))
        case "hubs":
            return *random_scores([4], 6), GraphBatch([hub_graph(530, 6)])
        case "one path or none":
            line = left_to_right(4, 5, loops=False)
            scores, lengths = random_scores([3, 2, 2, 0], 5, scale=100)
            return scores, lengths, GraphBatch([line, line, Graph.empty(), Graph.empty()])
        case "no arcs":
            return *random_scores([1, 0], 2), GraphBatch(left_to_right(1, 2))
        case "faults":
            graph = arbitrary_graph(4, 30, 4)
            scores, lengths = random_scores([2] * 5, 5)
            _faults(scores, graph.label[1], 4)
            scores[4, :, 2] = -inf
            return scores, lengths, GraphBatch(graph)
        case "standard" | "simplified":
            targets = [[1, 1, 4, 1], [], [3, 3], [4], []]
            graphs = ctc_graphs(targets, topology=name, blank=2)
            return *random_scores([7, 2, 2, 0, 0], 5), graphs
        case "ctc faults":
            scores, lengths = random_scores([3] * 5, 4)
            _faults(scores, 1, 3)
            scores[4, 0, 0] = scores[4, 2, 1] = -inf
            return scores, lengths, ctc_graphs([[1, 2]] * 5)
        case "ctc against the transcript":
            scores, lengths = random_scores([20], 4)
            scores[:, :, 0] += 300
            return scores.log_softmax(2), lengths, ctc_graphs([[1, 2, 2, 3, 1, 3]])
        case "ctc confident":
            scores, lengths = random_scores([12], 4, scale=0.5)
            scores[0, range(12), [0, 1, 1, 0, 0, 2, 0, 2, 3, 3, 0, 0]] += 12
            return scores.log_softmax(2), lengths, ctc_graphs([[1, 2, 2, 3]])
    raise KeyError(name)


GRAPH_CASES = ["arbitrary", "shared", "hubs", "one path or none", "no arcs", "faults"]
CTC_CASES = ["standard", "simplified", "ctc faults", "ctc against the transcript", "ctc confident"]


def denominator_case(name):
    """Return scores, lengths and a LeakyHmm."""
    hmm = LeakyHmm(chain_denominator(12, 50, 8), 0.1, "stationary", 30.0)
    match name:
        case "two blocks":
            return *random_scores([1, 3, 0, 2] * 8 + [4, 1], 9), hmm
        case "several parts":
            hmm = replace(hmm, graph=chain_denominator(70, 500, 70), leak=1e-5, boundary="graph")
            return *random_scores([3, 0, 2], 70), hmm
        case "arbitrary":
            hmm = replace(hmm, graph=arbitrary_graph(6, 30, 5), leak=2.0, boundary="graph")
            return *random_scores([4, 2], 5), replace(hmm, clamp=None)
        case "hubs":
            return *random_scores([3, 2], 6), replace(hmm, graph=hub_graph(150, 6))
        case "unreachable state":
            graph = Graph([0, 1, 1, 2], [1, 1, 1, 1], [0, 1, 2, 3], [0.0] * 4, _only(0, 3), [0] * 3)
            return *random_scores([3], 4), replace(hmm, graph=graph)
        case "clamped":
            scores, lengths = random_scores([4, 3], 8, scale=6)
            scores[1, :, 3] = -inf
            return scores, lengths, replace(hmm, clamp=4.0)
        case "unclamped":
            scores, lengths = random_scores([4, 3], 8)
            scores[0] += 500
            scores[1, :, 2] = -inf
            return scores, lengths, replace(hmm, clamp=None)
        case "no leak":
            return *random_scores([5, 0, 2], 8, scale=60), replace(hmm, leak=0.0, boundary="graph")
        case "tiny leak":
            return *random_scores([3, 2], 8, scale=60), replace(hmm, leak=1e-30)
        case "beyond the leak":
            hmm = replace(hmm, graph=left_to_right(110, 4), boundary="graph")
            return *random_scores([2], 4), replace(hmm, graph=_all_final(hmm.graph))
        case "underflow":
            # Only an arc of weight -150 reads the class that utterance 1 favours by 120.
            weight = [-1, -1, -1, -1, -150]
            graph = Graph([0, 0, 1, 1, 0], [0, 1, 0, 1, 1], range(5), weight, _only(0, 2), [0, 0])
            scores, lengths = random_scores([3, 4], 5)
            scores[1, 2, 4] += 120
            return scores, lengths, replace(hmm, graph=graph, clamp=None)
        case "faults":
            scores, lengths = random_scores([2] * 5, 9)
            _faults(scores, hmm.graph.label[0], 8)
            return scores, lengths, replace(hmm, clamp=None)
        case "faults, clamped":
            return *denominator_case("faults")[:2], hmm
        case "empty graph":
            return *random_scores([2, 0], 3), replace(hmm, graph=Graph.empty())
    raise KeyError(name)


def _all_final(graph):
    return replace(graph, final=np.zeros(graph.num_states))


SCALED_CASES = [
    "two blocks",
    "several parts",
    "arbitrary",
    "hubs",
    "unreachable state",
    "clamped",
    "unclamped",
]
LOG_CASES = ["no leak", "tiny leak", "beyond the leak", "empty graph"]
MIXED_CASES = ["underflow", "faults", "faults, clamped"]


def transducer_case(name):
    """Return logits with NaN for padding, targets, and the numbers of frames and of tokens."""
    lengths, counts, classes, scale = LENGTHS, COUNTS, 5, 2.0
    match name:
        case "several tiles of tokens":
            lengths, counts = [2, 1], [130, 128]
        case "several tiles of classes" | "masked":
            lengths, counts, classes = [3], [2], 1100
        case "wide scores":
            scale = 60.0
        case "faults":
            lengths, counts = [2, 2, 2, 2, 0, 0], [1, 1, 1, 1, 0, 1]
    logits = padded_logits(classes, lengths, counts, scale=scale)
    targets = torch.tensor(np.random.default_rng(0).integers(1, 5, (len(counts), max(counts))))
    if name == "masked":
        targets += 1000
        logits[0, 0, 0, :600] = logits[0, 2, 1, 1024:] = -inf
    if name == "faults":
        logits[0, 1, 0, 3], logits[1, 0, 1, 4], logits[2, :, :, targets[2, 0]] = nan, inf, -inf
    return logits, targets, lengths, counts


TRANSDUCER_CASES = [
    "awkward sizes",
    "several tiles of tokens",
    "several tiles of classes",
    "masked",
    "wide scores",
    "faults",
]
