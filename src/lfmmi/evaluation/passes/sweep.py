"""Choosing a search's numbers on the validation data, in one pass of the network."""

from __future__ import annotations

import itertools
import json
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.step import ScoredBatch
from lfmmi.evaluation.tables import print_cells
from lfmmi.files.outputs import Outputs
from lfmmi.metrics.edits import Errors
from lfmmi.recognizer.searches import SWEEPABLE, DecodeConfig, Search
from lfmmi.support.distributed import gathered
from lfmmi.support.settings import as_list, configured, suggestion
from lfmmi.text.words import recase_reference, word_keys

logger = logging.getLogger(__name__)

Point = dict[str, float]


def make_grid(sweep: Mapping[str, Any]) -> list[Point]:
    """Every combination of the `sweep.*` settings' values."""
    known = {key for keys in SWEEPABLE.values() for key in keys}
    for key, values in sweep.items():
        if key not in known:
            raise InputError(f"sweep.{key} cannot be swept. {suggestion(key, known, 'sweep.')}")
        for value in as_list(values) or [None]:
            configured(DecodeConfig, "sweep", {key: value})
    points = itertools.product(*map(as_list, sweep.values())) if sweep else ()
    return [dict(zip(sweep, point, strict=True)) for point in points]


class Sweep:
    """Decodes the batches' outputs at each point.

    Args:
        without_audio: references that no step will bring, whose words are deletions.
    """

    def __init__(
        self, search: Search, grid: list[Point], without_audio: Sequence[str] = ()
    ) -> None:
        self._search, self._grid = search, grid
        self._searches = [search.varied(**point) for point in grid]
        words = sum(len(word_keys(reference)) for reference in without_audio)
        self._errors = [Errors(deletions=words, length=words)] * len(grid)
        self._wers: list[float] = []

    def add(self, batch: Batch, scored: ScoredBatch) -> None:
        for point, texts in enumerate(self._search.sweep(scored.outputs, self._grid)):
            for written, text in zip(batch.texts, texts, strict=True):
                reference = recase_reference(written, text, self._search.case)
                self._errors[point] += Errors.between(word_keys(reference), word_keys(text))

    def gather(self) -> None:
        """Add up the errors of all ranks, each of which must call it."""
        by_point = zip(*gathered([self._errors]), strict=True)
        rates = [sum(errors, Errors()).rate for errors in by_point]
        self._wers = [math.nan if rate is None else rate for rate in rates]

    def best(self) -> Search:
        return self._searches[self._best_index()]

    def report(self, path: Path, outputs: Outputs) -> None:
        rows = [point | {"wer": wer} for point, wer in zip(self._grid, self._wers, strict=True)]
        best = self._best_index()
        cells = [[f"{value:.4g}" for value in row.values()] for row in rows]
        print_cells([list(rows[0]), *cells])
        logger.info("Best on the validation data: %s", self._grid[best])
        outputs.write_text(path, json.dumps({"best": rows[best], "points": rows}, indent=2))

    def _best_index(self) -> int:
        """Of points that tie, the one nearest to the current settings."""
        moves = [
            sum(abs(value - getattr(self._search.config, key)) for key, value in point.items())
            for point in self._grid
        ]
        return min(range(len(moves)), key=lambda index: (self._wers[index], moves[index]))
