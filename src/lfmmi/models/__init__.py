"""Networks and their objectives, as plain modules."""

from lfmmi.batch import Batch
from lfmmi.models.base import Model, Outputs, scorable_targets
from lfmmi.models.chain import ChainModel
from lfmmi.models.ctc import CtcModel
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.table import register_encoder, register_model
from lfmmi.models.totals import TotalObjective, total_objective

__all__ = [
    "Batch",
    "ChainModel",
    "CtcModel",
    "Encoder",
    "Model",
    "Outputs",
    "TotalObjective",
    "register_encoder",
    "register_model",
    "scorable_targets",
    "total_objective",
]
