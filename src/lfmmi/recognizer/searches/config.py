"""The `decode.*` settings."""

from dataclasses import dataclass
from typing import Any, Literal

from lfmmi.checkpoint import System
from lfmmi.settings import configured

_GRAPH_FILES = ("graph", "transition_model", "words")
FILE_SETTINGS = ("lm", *_GRAPH_FILES, "token_lm")
SWEEPABLE = {
    "graph": ("beam", "max_active", "lm_weight", "insertion_penalty"),
    "beam": ("beam_size", "token_lm_weight", "insertion_bonus", "length_normalization"),
}


@dataclass(frozen=True)
class DecodeConfig:
    """The `decode.*` settings. `conf/decode/default.yaml` explains them."""

    method: Literal["auto", "graph", "greedy", "beam", "none"] = "auto"
    lm: str | None = None
    lm_order: int = 3
    graph: str | None = None
    transition_model: str | None = None
    words: str | None = None
    beam: float = 15.0
    max_active: int = 2000
    lm_weight: float = 1.0
    insertion_penalty: float = 0.0
    beam_size: int = 8
    token_lm: str | None = None
    token_lm_use: Literal["fusion", "rescoring"] = "fusion"
    token_lm_weight: float = 0.3
    insertion_bonus: float = 0.0
    merge: bool = True
    force_final_blank: bool = True
    length_normalization: float = 0.0


def decode_config(system: System, overrides: dict[str, Any]) -> DecodeConfig:
    """The system's own settings, with `overrides` on top."""
    settings = dict(system.decode)
    # An override that chooses a search, or its LM, replaces the files that the run was given.
    method = overrides.get("method")
    if overrides.keys() & {"lm", "graph"} or method in ("greedy", "beam"):
        settings |= dict.fromkeys(_GRAPH_FILES)
    if overrides.get("lm") or overrides.get("graph") or method in ("greedy", "graph"):
        settings |= {"method": "auto", "token_lm": None}
    if overrides.get("token_lm"):
        settings |= {"method": "auto", **dict.fromkeys(_GRAPH_FILES)}
    return configured(DecodeConfig, "decode", settings | overrides)
