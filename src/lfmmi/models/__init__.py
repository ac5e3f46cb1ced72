"""Networks and their objectives, as plain modules."""

from typing import TYPE_CHECKING

from lfmmi.support.lazy import lazy_exports

if TYPE_CHECKING:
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

__getattr__ = lazy_exports(
    __name__,
    {
        "Batch": "lfmmi.batch",
        "ChainModel": "lfmmi.models.chain",
        "CtcModel": "lfmmi.models.ctc",
        "Encoder": "lfmmi.models.encoders.base",
        "Model": "lfmmi.models.base",
        "Outputs": "lfmmi.models.base",
        "TotalObjective": "lfmmi.models.totals",
        "register_encoder": "lfmmi.models.table",
        "register_model": "lfmmi.models.table",
        "scorable_targets": "lfmmi.models.base",
        "total_objective": "lfmmi.models.totals",
    },
)
