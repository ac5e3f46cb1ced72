"""Exported networks, run by ONNX Runtime, as the runtime's `Network`. It needs no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.decoding.tokens.protocols import State
from lfmmi.errors import InputError
from lfmmi.models.network import Network
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.onnx_extra import import_onnxruntime

_ONLY_FATAL_ERRORS = 4  # Any other is raised too.


class OnnxSession:
    """One ONNX file, called with its inputs in order. Threads may share it.

    A call runs on its caller's thread alone. Streaming makes many short calls, for which a pool of
    threads would cost more than it saves, and a pool would not survive a fork.
    """

    def __init__(self, path: Path) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # These keep memory for every length that they have seen, behind a lock that threads share.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.log_severity_level = _ONLY_FATAL_ERRORS
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            reason = " ".join(str(error).split())[-200:]
            raise InputError(
                f"{path}: onnxruntime {onnxruntime.__version__} cannot load it ({reason}). "
                "Upgrade onnxruntime, or export the model again."
            ) from None
        self._inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.output_dim: int = self._session.get_outputs()[0].shape[-1]

    def __call__(self, *inputs: np.ndarray, **optional: np.ndarray) -> list[Any]:
        named = dict(zip(self._inputs, inputs, strict=True))
        return self._session.run(self.outputs, named | optional)


class OnnxTransducer:
    """A `TransducerScorer` of arrays. `start` is the initial state of one hypothesis."""

    def __init__(
        self, predictor: OnnxSession, joiner: OnnxSession, start: Sequence[np.ndarray]
    ) -> None:
        self._predictor, self._joiner, self._start = predictor, joiner, start

    def initial_state(self, count: int, device: Any) -> State:
        return tuple(part.repeat(count, axis=0) for part in self._start)

    def step(self, tokens: Ints, state: State) -> tuple[Floats, State]:
        prediction, *new_state = self._predictor(tokens.astype(np.int64, copy=False), *state)
        return prediction, tuple(new_state)

    def join(self, encoded: Floats, prediction: Floats) -> Floats:
        return self._joiner(encoded, prediction)[0]


class OnnxNetwork(Network):
    """An export's networks, with the default searches.

    Args:
        files: the "network", and for a transducer its "predictor" and "joiner".
        start: a transducer's initial state, for one hypothesis.
    """

    def __init__(self, files: Mapping[str, Path], start: Sequence[np.ndarray] = ()) -> None:
        self._session = OnnxSession(files["network"])
        self.has_state = "new_state" in self._session.outputs
        transducer = None
        if "predictor" in files:
            predictor, joiner = OnnxSession(files["predictor"]), OnnxSession(files["joiner"])
            transducer = OnnxTransducer(predictor, joiner, start)
        super().__init__(self._run, transducer)

    def continued_scores(
        self, features: Floats, state: Floats | None
    ) -> tuple[Floats, Floats | None]:
        if not self.has_state:
            return super().continued_scores(features, state)
        given = {} if state is None else {"state": state}
        scores, state = self._session(features.astype(np.float32, copy=False), **given)
        return scores, state

    def _run(self, features: Floats) -> Floats:
        if not len(features):
            return np.zeros((0, self._session.output_dim), np.float32)
        return self._session(features.astype(np.float32, copy=False))[0]
