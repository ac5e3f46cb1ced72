"""The `decode.*` settings as users write them: those of every search, in one flat section."""

from dataclasses import dataclass, fields
from typing import Literal

from lfmmi.recognizer.searches.base import SearchConfig
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.recognizer.searches.tokens import BeamConfig, GreedyConfig

FILE_SETTINGS = ("lm", "graph", "transition_model", "words", "token_lm", "rescore_lm", "phrases")
SWEEPABLE = {
    "graph": (
        "beam",
        "max_active",
        "min_active",
        "lattice_beam",
        "lm_weight",
        "insertion_penalty",
        "rescore_weight",
        "silence_penalty",
    ),
    "beam": ("beam_size", "token_lm_weight", "insertion_bonus", "length_normalization"),
}
_CONFIGS = {cls.name: cls for cls in (GraphConfig, BeamConfig, GreedyConfig, SearchConfig)}


@dataclass(frozen=True)
class DecodeConfig(GraphConfig, BeamConfig):
    """It takes each setting's type, default and check from the search that has it."""

    method: Literal["auto", "graph", "greedy", "beam", "none"] = "auto"

    def of_search(self, method: str) -> SearchConfig:
        """The settings of one search alone."""
        cls = _CONFIGS[method]
        return cls(**{field.name: getattr(self, field.name) for field in fields(cls)})
