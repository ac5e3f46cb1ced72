"""Check a backend's kernels against the reference, on the machine where they are to run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.graphs.graph import Graph
from lfmmi.kernels import get_backend, reference, resolve_backend
from lfmmi.kernels.interface import Backend, LeakyHmm

TOLERANCE = 1e-4  # Per frame for a total, and absolute for an occupancy.
_CLASSES = 42


@dataclass(frozen=True)
class Outcome:
    kernel: str
    error: float  # The largest difference from the reference; infinite after a crash.
    crash: str | None = None

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE

    def __str__(self) -> str:
        return self.crash or f"differs from the reference by {self.error:.1e}"


@dataclass(frozen=True)
class _Case:
    kernel: str
    scores: Tensor  # (batch, frames, classes)
    lengths: Tensor  # (batch,)
    graphs: GraphBatch | LeakyHmm
    best_path: bool = False


@dataclass(frozen=True)
class _TransducerCase:
    kernel: str
    logits: Tensor  # (batch, frames, tokens + 1, classes)
    labels: Tensor  # (batch, frames, tokens + 1)
    lengths: Tensor  # (batch,)
    target_lengths: Tensor  # (batch,)


def check_backend(name: str, device: torch.device | str) -> None:
    """Run the quick checks, and raise an InputError at the first kernel that fails."""
    name = resolve_backend(name, device)
    if name == "reference":
        return
    for outcome in run_checks(name, device, quick=True):
        if not outcome.passed:
            raise InputError(
                f"The {name} backend fails on {device}: {outcome.kernel}: {outcome}. Use the "
                'reference backend instead, which is slower: backend="reference", or in training '
                "model.backend=reference. `lfmmi doctor` gives the details to report."
            )


def run_checks(name: str, device: torch.device | str, *, quick: bool = False) -> Iterator[Outcome]:
    """Compare each kernel with the reference on the CPU. No global random state is touched."""
    backend = get_backend(name, device)
    for case in _cases(quick):
        expected = _results(reference, case, "cpu")
        try:
            found = _results(backend, case, device)
        except Exception as error:  # Compilers and drivers fail in ways of their own.
            reason = str(error).strip().rpartition("\n")[2]
            yield Outcome(case.kernel, torch.inf, f"{type(error).__name__}: {reason}")
        else:
            yield Outcome(case.kernel, max(map(_difference, found, expected)))


def _results(
    backend: Backend, case: _Case | _TransducerCase, device: torch.device | str
) -> list[Tensor]:
    """Return the score a frame, and the occupancy or what the best path reads."""
    if isinstance(case, _TransducerCase):
        return _transducer_results(backend, case, device)
    inputs = case.scores.to(device), case.lengths
    frames = case.lengths.clamp(min=1)
    if isinstance(case.graphs, LeakyHmm):
        total, occupancy = backend.denominator_sums(*inputs, case.graphs, occupancy=True)
    elif case.best_path:
        score, arcs = backend.viterbi(*inputs, case.graphs)
        # Paths may differ where they nearly tie, so a path is judged by the scores that it reads.
        packed, arcs = case.graphs.packed, arcs.cpu()
        labels = torch.tensor(packed.label)[arcs + torch.tensor(packed.arc_offsets[:-1, None])]
        read = case.scores.gather(2, labels.long()[:, :, None])[:, :, 0].masked_fill(arcs < 0, 0)
        return [score.cpu() / frames, read.sum(1) / frames]
    else:
        total, occupancy = backend.graph_sums(*inputs, case.graphs, occupancy=True)
    assert occupancy is not None
    scale = torch.linspace(-1, 1, len(frames), device=device)
    return [total.cpu() / frames, occupancy.scaled(scale).cpu()]


def _transducer_results(
    backend: Backend, case: _TransducerCase, device: torch.device | str
) -> list[Tensor]:
    """Return the score a frame, the occupancy, and the gradient of the logits."""
    points = case.logits.flatten(0, 2).to(device), case.labels.flatten().to(device), 0
    arcs, normalisers = backend.transducer_arcs(*points)
    total, occupancy = backend.transducer_sums(
        arcs.view(2, *case.labels.shape), case.lengths, case.target_lengths, occupancy=True
    )
    assert occupancy is not None
    gradient = backend.transducer_gradient(*points, normalisers, occupancy.flatten(1))
    # A gradient in half precision may be rounded either way.
    rounding = max(1, torch.finfo(gradient.dtype).eps / TOLERANCE)
    frames = case.lengths.clamp(min=1)
    return [total.cpu() / frames, occupancy.cpu(), gradient.cpu().double() / rounding]


def _difference(found: Tensor, expected: Tensor) -> float:
    same = (found == expected) | (found.isnan() & expected.isnan())
    gaps = (found.double() - expected).abs().masked_fill(same, 0)
    return gaps.nan_to_num(nan=torch.inf, posinf=torch.inf).max().item()


def _cases(quick: bool) -> Iterator[_Case | _TransducerCase]:
    # The full sizes span several blocks of lanes and of states, and fill none exactly.
    batch, frames, states = (5, 13, 150) if quick else (37, 61, 700)
    random = np.random.default_rng(0)
    lengths = torch.tensor([frames, 0, *random.integers(frames // 2, frames, batch - 2)])
    scores = torch.tensor(random.normal(0, 2, (batch, frames, _CLASSES)), dtype=torch.float32)
    scores[torch.arange(frames) >= lengths[:, None]] = torch.nan
    hmm = LeakyHmm(_random_graph(random, states), 0.1, "stationary", 30.0)
    sizes = random.integers(2, states // 2, batch)
    numerators = GraphBatch([_random_graph(random, size) for size in sizes])
    ctc = ctc_graphs([random.integers(1, 5, size).tolist() for size in (lengths // 2).tolist()])

    yield _Case("denominator", scores, lengths, hmm)
    yield _Case("numerator", scores, lengths, numerators)
    yield _Case("CTC", scores, lengths, ctc)
    yield _transducer_case("transducer", random, lengths[:3], tokens=9, classes=_CLASSES)
    if quick:
        return
    yield _Case("best path", scores, lengths, ctc, best_path=True)
    yield _Case("denominator, bfloat16", scores.bfloat16(), lengths, hmm)
    yield _Case("denominator, recomputed", scores, lengths, replace(hmm, memory_budget=1 << 20))
    exact = LeakyHmm(hmm.graph, 0.0, "graph", None)
    yield _Case("denominator, no leak, wide scores", scores[:5] * 30, lengths[:5], exact)
    yield _Case("numerator, wide scores", scores * 10, lengths, numerators)
    yield _Case("CTC, float16", scores.half(), lengths, ctc)
    wide = _transducer_case("transducer, bfloat16", random, lengths[:3] // 8, 140, classes=600)
    yield replace(wide, logits=wide.logits.bfloat16())


def _transducer_case(
    name: str, random: np.random.Generator, lengths: Tensor, tokens: int, classes: int
) -> _TransducerCase:
    shape = (len(lengths), int(lengths.max()), tokens + 1)
    target_lengths = torch.tensor([tokens, *random.integers(tokens, size=len(lengths) - 1)])
    logits = torch.tensor(random.normal(0, 2, (*shape, classes)), dtype=torch.float32)
    labels = torch.tensor(random.integers(1, classes, shape))
    past_frames = torch.arange(shape[1])[:, None] >= lengths[:, None, None]
    padding = past_frames | (torch.arange(shape[2]) > target_lengths[:, None, None])
    logits[padding], labels[padding] = torch.nan, -1
    return _TransducerCase(name, logits, labels, lengths, target_lengths)


def _random_graph(random: np.random.Generator, states: int) -> Graph:
    """As in Kaldi's graphs, a state has one label on its self-loop and one on its other arcs."""
    state = np.arange(states)
    src = np.repeat(state, 6)
    dst = (states * random.random(len(src)) ** 3).astype(int)  # The first states become hubs.
    phone = random.integers(_CLASSES // 2, size=states)
    return Graph(
        np.r_[src, state],
        np.r_[dst, state],
        np.r_[2 * phone[dst], 2 * phone + 1],
        random.normal(-2, 0.5, len(src) + states).astype(np.float32),
        np.where(state == 1, 0, -np.inf).astype(np.float32),
        np.where(state % 3 == 0, -1, -np.inf).astype(np.float32),
    )
