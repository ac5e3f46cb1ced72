"""Train and evaluate speech recognisers with lattice-free MMI and CTC."""

import importlib
from typing import TYPE_CHECKING, Any

from lfmmi.support import forks

if TYPE_CHECKING:
    from lfmmi.errors import InputError
    from lfmmi.graphs.batch import GraphBatch
    from lfmmi.graphs.ctc import ctc_graphs
    from lfmmi.graphs.graph import Graph
    from lfmmi.graphs.openfst import read_graphs
    from lfmmi.losses.chain import ChainLoss
    from lfmmi.losses.ctc import CtcLoss, ctc_loss
    from lfmmi.losses.denominator import Denominator
    from lfmmi.losses.likelihood import best_path, log_likelihood
    from lfmmi.losses.objective import Objective
    from lfmmi.losses.transducer.pruned import PrunedTransducerLoss
    from lfmmi.losses.transducer.rnnt import rnnt_loss
    from lfmmi.recognizer.recognizer import Recognizer, load
    from lfmmi.recognizer.stream.endpoints import Endpoints

__all__ = [
    "ChainLoss",
    "CtcLoss",
    "Denominator",
    "Endpoints",
    "Graph",
    "GraphBatch",
    "InputError",
    "Objective",
    "PrunedTransducerLoss",
    "Recognizer",
    "best_path",
    "ctc_graphs",
    "ctc_loss",
    "load",
    "log_likelihood",
    "read_graphs",
    "rnnt_loss",
]

# Names are imported on first use, so that `lfmmi --help` need not wait for torch, nor a loss for
# Lightning.
_HOMES = {
    "ChainLoss": "losses.chain",
    "CtcLoss": "losses.ctc",
    "Denominator": "losses.denominator",
    "Endpoints": "recognizer.stream.endpoints",
    "Graph": "graphs.graph",
    "GraphBatch": "graphs.batch",
    "InputError": "errors",
    "Objective": "losses.objective",
    "PrunedTransducerLoss": "losses.transducer.pruned",
    "Recognizer": "recognizer.recognizer",
    "best_path": "losses.likelihood",
    "ctc_graphs": "graphs.ctc",
    "ctc_loss": "losses.ctc",
    "load": "recognizer.recognizer",
    "log_likelihood": "losses.likelihood",
    "read_graphs": "graphs.openfst",
    "rnnt_loss": "losses.transducer.rnnt",
}
_PUBLIC_PACKAGES = ("data", "decoding", "lang", "metrics", "models", "training")

forks.watch_forks()


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_PACKAGES:
        return importlib.import_module(f"lfmmi.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'lfmmi' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"lfmmi.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_PUBLIC_PACKAGES])
