"""Writing a model's ONNX files, each checked against torch."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from lfmmi.audio.features import Extractor
from lfmmi.errors import InputError
from lfmmi.models.checkpoint import System
from lfmmi.models.export.check import check_network
from lfmmi.models.export.quantize import quantize
from lfmmi.models.export.tracing import trace_model
from lfmmi.models.onnx_network import OnnxNetwork

logger = logging.getLogger(__name__)

_MAX_EMBEDDED_BYTES = 1_900_000_000  # An ONNX file holds at most 2 GB.


def write_networks(
    system: System, folder: Path, *, int8: bool, with_state: bool = True
) -> dict[str, ir.Model]:
    """Write NAME.onnx for each graph of `trace_model`, and return the graphs."""
    extractor = Extractor(system.features)  # It refuses a model that cannot take audio.
    if extractor.config.kind not in ("fbank", "mfcc", "waveform"):
        raise InputError(
            f"features.kind={extractor.config.kind} is code of your own, and an export holds no "
            "code. Use the checkpoint, or train with fbank, mfcc or waveform."
        )
    logger.info("Converting the network to ONNX.")
    with_state = with_state and extractor.can_stream
    graphs = trace_model(system.model, extractor.dims, with_state=with_state)
    error = check_network(system, _saved(system, graphs, folder))
    logger.info("Checked: its outputs match PyTorch's, to a relative error of %.0e.", error)
    if int8:
        for graph in graphs.values():
            quantize(graph)
        error = check_network(system, _saved(system, graphs, folder), int8=True)
        logger.info("With 8-bit weights, the relative error is %.1f%%.", 100 * error)
    return graphs


def initial_state(system: System) -> list[np.ndarray]:
    """A transducer's, for one hypothesis. Other models have none."""
    scorer = system.model.transducer_scorer()
    state = () if scorer is None else scorer.initial_state(1, torch.device("cpu"))
    return [part.detach().numpy() for part in state]


def _saved(system: System, graphs: Mapping[str, ir.Model], folder: Path) -> OnnxNetwork:
    paths = {name: folder / f"{name}.onnx" for name in graphs}
    for name, graph in graphs.items():
        weights = [value.const_value for value in graph.graph.initializers.values()]
        is_large = (
            sum(tensor.nbytes for tensor in weights if tensor is not None) > _MAX_EMBEDDED_BYTES
        )
        beside = f"{name}.onnx.data"
        (folder / beside).unlink(missing_ok=True)
        ir.save(graph, paths[name], external_data=beside if is_large else None)
    return OnnxNetwork(paths, initial_state(system))
