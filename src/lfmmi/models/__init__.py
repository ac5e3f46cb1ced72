"""Networks and their objectives, as plain modules."""

from lfmmi.models.encoders.base import Encoder
from lfmmi.models.table import register_encoder
from lfmmi.models.totals import TotalObjective, total_objective

__all__ = ["Encoder", "TotalObjective", "register_encoder", "total_objective"]
