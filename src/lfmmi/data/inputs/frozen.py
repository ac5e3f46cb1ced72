"""The outputs of an encoder's frozen layers, cached in place of the features that they take."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lfmmi.audio.features import FeatureConfig, Matrix
from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.cached import Features, speed_percents
from lfmmi.data.inputs.on_the_fly import OnTheFlySource
from lfmmi.data.shards import Record, Records

_HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class FrozenLayers:
    """Layers that never change.

    Attributes:
        hash: of their weights and settings.
        forward: one utterance's (frames, dims) features to (frames, outputs).
        bf16: whether this CPU is quicker in bfloat16.
        on_host: whether they are on the CPU now. A forked process cannot use a GPU.
    """

    hash: str
    forward: Callable[[Tensor], Tensor] = field(compare=False)
    bf16: bool = False
    on_host: Callable[[], bool] = field(compare=False, kw_only=True)


class FrozenSource(OnTheFlySource):
    def __init__(
        self,
        split: Split,
        config: FeatureConfig,
        cache_dir: Path,
        jobs: int | None,
        layers: FrozenLayers,
    ) -> None:
        super().__init__(split, config, cache_dir, jobs)
        self._layers = layers

    def at_speed(self, speeds: ArrayLike = 1.0, *, compact: bool = False) -> Features:
        """`compact` computes in half precision too. Evaluation gets what transcription would."""
        split, percents = self._split, speed_percents(speeds, len(self._split))
        recipe = json.dumps([asdict(self._config), compact, self._layers.hash], sort_keys=True)
        records = Records(
            self._shards.bounds,
            self._shards.paths(self._folder, recipe, percents),
            _Computation(super().at_speed(speeds), self._layers, compact),
            jobs=self._jobs if self._layers.on_host() else 1,
            description=f"Encoding {split.name} at speed {percents.mean() / 100:.2g}",
        )
        return Features(Lazy(len(split), _Reader(records)), records.lengths)


@dataclass(frozen=True)
class _Computation:
    features: Features
    layers: FrozenLayers
    compact: bool

    def __call__(self, row: int) -> Record:
        features = torch.from_numpy(self.features.matrices[row])
        if not len(features):
            return Record(b"", 0)
        with torch.autocast("cpu", torch.bfloat16, self.compact and self.layers.bf16):
            outputs = self.layers.forward(features).float().cpu()
        half = self.compact and bool(outputs.abs().max() < _HALF_MAX)
        return Record((outputs.half() if half else outputs).numpy().tobytes(), len(outputs), half)


@dataclass(frozen=True)
class _Reader:
    records: Records

    def __call__(self, row: int) -> Matrix:
        records = self.records
        stored = np.frombuffer(records.read(row), np.float16 if records.flags[row] else np.float32)
        # torch converts half precision many times faster than numpy.
        matrix = torch.from_numpy(stored.copy()).float().numpy()
        return matrix.reshape(records.lengths[row], -1 if len(matrix) else 0)
