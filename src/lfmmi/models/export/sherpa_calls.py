"""Calling the models that are written for sherpa-onnx as it does, in order to check them.

Each function takes one utterance's filterbanks (frames, dims) to scores (output frames, classes).
"""

from pathlib import Path

import numpy as np
import onnx

from lfmmi.models.onnx_network import OnnxSession
from lfmmi.support.arrays import Floats


def offline_scores(path: Path, filterbanks: Floats) -> Floats:
    scores, lengths = OnnxSession(path)(filterbanks[None], np.array([len(filterbanks)]))
    return scores[0, : lengths[0]]


def streamed_scores(path: Path, filterbanks: Floats) -> Floats:
    """The last frames, which fill no whole window, get none."""
    model, session = onnx.load(path), OnnxSession(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    window, shift = int(metadata["T"]), int(metadata["decode_chunk_len"])
    states, chunks = [_zeros(value) for value in model.graph.input[1:]], []
    for start in range(0, len(filterbanks) - window + 1, shift):
        scores, *states = session(filterbanks[None, start : start + window], *states)
        chunks.append(scores[0])
    return np.concatenate(chunks)


def _zeros(value: onnx.ValueInfoProto) -> np.ndarray:
    """For a batch of one."""
    tensor = value.type.tensor_type
    shape = [size.dim_value or 1 for size in tensor.shape.dim]
    return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
