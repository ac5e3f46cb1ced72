"""Viterbi beam search over a decoding graph, with kaldi-decoder."""

from __future__ import annotations

import logging
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import kaldi_decoder
import kaldifst
import numpy as np
import torch
from numpy.typing import NDArray

from lfmmi.decoding.graph_store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.openfst_binary import write_const
from lfmmi.lang.automaton import Ints
from lfmmi.lang.topology import continues

logger = logging.getLogger(__name__)

_LEAST_SCORE = -1e6  # Stands for -inf, from which the search's beam arithmetic makes NaN.
# Each graph as the search last read it, with those weights. A large one takes seconds to load.
_LOADED: WeakKeyDictionary[DecodingGraph, tuple[tuple[float, float], Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Transcript:
    """The best path.

    Attributes:
        spans: each word's first output frame, and the frame after its last.
        graph_cost: minus the graph's weight, with the LM weight and insertion penalty applied.
        acoustic_cost: minus the sum of the scores.
        reached_final: False if no whole sentence survived the beam, and this is the best part.
    """

    words: list[str]
    spans: list[tuple[int, int]]
    graph_cost: float
    acoustic_cost: float
    reached_final: bool

    @property
    def text(self) -> str:
        return " ".join(self.words)


class GraphDecoder:
    """Finds the path of least `acoustic cost + lm_weight * LM cost + insertion_penalty * words`.

    Args:
        beam: how far a hypothesis may fall behind the best, in nats.
        max_active: the most hypotheses that a frame keeps, which bounds the time.
    """

    def __init__(
        self,
        graph: DecodingGraph,
        *,
        beam: float = 15.0,
        max_active: int = 2000,
        lm_weight: float = 1.0,
        insertion_penalty: float = 0.0,
    ) -> None:
        if not (beam > 0 and isinstance(max_active, int) and 1 < max_active < 2**31):
            raise InputError(
                f"beam is {beam} and max_active is {max_active}. "
                "Give a positive beam, and a whole number of at least 2."
            )
        if not (0 <= lm_weight < math.inf and math.isfinite(insertion_penalty)):
            raise InputError(
                f"lm_weight is {lm_weight} and insertion_penalty is {insertion_penalty}. "
                "Give finite numbers, and a weight of at least 0."
            )
        self.graph = graph
        self.beam = beam
        self.max_active = max_active
        self.lm_weight = lm_weight
        self.insertion_penalty = insertion_penalty

    def _fst(self) -> kaldifst.StdConstFst:
        settings = (self.lm_weight, self.insertion_penalty)
        loaded = _LOADED.get(self.graph)
        if loaded is None or loaded[0] != settings:
            fst = self.graph.fst
            cost = self._weighted(fst.cost)
            cost[fst.olabel > 0] += self.insertion_penalty
            weighted = replace(fst, cost=cost, final_cost=self._weighted(fst.final_cost))
            loaded = _LOADED[self.graph] = settings, _const_fst(weighted)
        return loaded[1]

    def _weighted(self, cost: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.multiply(cost, self.lm_weight, out=cost.copy(), where=cost < np.inf)

    def decode(self, scores: torch.Tensor | NDArray[Any]) -> Transcript:
        """Decode one utterance's (frames, classes) scores. With NaN in them, the costs are NaN."""
        if isinstance(scores, torch.Tensor):
            scores = scores.detach().to("cpu", torch.float32).numpy()
        if scores.ndim != 2:
            raise InputError(f"Scores must be (frames, classes), not {scores.shape}.")
        self.graph.check_model(scores.shape[1])
        if not (scores < np.inf).all():
            logger.warning("An utterance's scores hold NaN or +inf, so it has no words.")
            return Transcript([], [], math.nan, math.nan, False)
        matrix = np.ascontiguousarray(np.maximum(scores, _LEAST_SCORE, dtype=np.float32))

        options = kaldi_decoder.FasterDecoderOptions(beam=self.beam, max_active=self.max_active)
        options.min_active = min(200, self.max_active - 1)
        fst = self._fst()  # Named, since the search does not keep it alive.
        search = kaldi_decoder.FasterDecoder(fst, options)
        search.decode(kaldi_decoder.DecodableCtc(matrix))
        found, path = search.get_best_path()
        if not found:
            return Transcript([], [], math.inf, math.inf, False)
        columns, labels, frames, graph_cost = _read_path(path)
        return Transcript(
            [self.graph.words[label - 1] for label in labels],
            _spans(self.graph, columns, frames),
            graph_cost,
            -float(scores[np.arange(len(columns)), columns].sum(dtype=np.float64)),
            search.reached_final(),
        )


def _const_fst(fst: Fst) -> kaldifst.StdConstFst:
    """Hand the arcs over in a file, laid out as they will be in memory: no call for each arc."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.fst")
            with path.open("wb") as file:
                write_const(fst, file)
            loaded = kaldifst.StdConstFst.read(str(path))
    except OSError as error:
        raise InputError(
            f"The decoding graph cannot be written to the temporary folder ({error}). "
            "Free some space there, or set TMPDIR."
        ) from None
    assert loaded is not None
    return loaded


def _read_path(path: kaldifst.Lattice) -> tuple[Ints, list[int], list[int], float]:
    """Return each frame's column, the output labels, their frames, and the graph's cost."""
    # kaldifst gives a lattice's arcs only as text, with "graph cost,acoustic cost" last.
    lines = path.to_str(show_weight_one=True, fst_field_separator=" ").splitlines()
    rows = {state: rest for state, *rest in map(str.split, filter(None, lines))}
    columns: list[int] = []
    labels: list[int] = []
    frames: list[int] = []
    state, cost = str(path.start), 0.0
    while True:
        *arc, weight = rows[state]
        cost += float(weight.split(",")[0])
        if not arc:
            return np.array(columns, np.int64), labels, frames, cost
        state, ilabel, olabel = arc
        if olabel != "0":
            labels.append(int(olabel))
            frames.append(len(columns))
        if ilabel != "0":
            columns.append(int(ilabel) - 1)


def _spans(graph: DecodingGraph, columns: Ints, frames: list[int]) -> list[tuple[int, int]]:
    if graph.topology == "kaldi":
        return list(zip(frames, [*frames[1:], len(columns)], strict=False))
    prolongs = [*continues(graph.topology, columns).tolist(), False]
    filler = np.isin(columns, graph.fillers).tolist()
    spans, end = [], 0
    for last_token in frames:
        start, end = end, last_token + 1
        while start < last_token and filler[start]:
            start += 1
        while prolongs[end]:
            end += 1
        spans.append((start, end))
    return spans
