"""The `decode.*` settings."""

from dataclasses import dataclass
from typing import Any, Literal

from lfmmi.errors import InputError
from lfmmi.models.checkpoint import System
from lfmmi.models.hf_ctc import BEST_PATH
from lfmmi.support.settings import check_number, configured

_GRAPH_FILES = ("graph", "transition_model", "words")
LATTICE_OPTIONS = ("rescore_lm", "phrases", "spelling_cost")
FILE_SETTINGS = ("lm", *_GRAPH_FILES, "token_lm", "rescore_lm", "phrases")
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
    nbest: int | None = None
    lattice_beam: float = 8.0
    confidence_scale: float = 0.8
    rescore_lm: str | None = None
    rescore_weight: float = 0.6
    phrases: str | None = None
    phrase_weight: float = 5.0
    spelling_cost: float | None = None
    silence_penalty: float = 0.0
    min_active: int = 200

    def __post_init__(self) -> None:
        if self.nbest is not None and self.nbest < 1:
            raise InputError(f"decode.nbest is {self.nbest}. Give at least 1.")
        if not 0 < self.confidence_scale <= 100:
            raise InputError(f"decode.confidence_scale is {self.confidence_scale}. Try 0.5 to 1.")
        check_number("decode.silence_penalty", self.silence_penalty, -1000, 1000)
        if not 0 <= self.rescore_weight <= 1:
            raise InputError(f"decode.rescore_weight is {self.rescore_weight}. Give 0 to 1.")


def with_lattices(settings: dict[str, Any]) -> dict[str, Any]:
    """A system's own settings, without an `hf:` model's narrow search for the best path."""
    narrow = BEST_PATH.items() <= settings.items()
    return {key: value for key, value in settings.items() if not (narrow and key in BEST_PATH)}


def decode_config(system: System, overrides: dict[str, Any]) -> DecodeConfig:
    """The system's own settings, with `overrides` on top."""
    settings = dict(system.decode)
    # An override that chooses a search, or its LM, replaces the files that the run was given.
    method = overrides.get("method")
    if overrides.keys() & {"lm", "graph"} or method in ("greedy", "beam"):
        settings |= dict.fromkeys(_GRAPH_FILES)
    if overrides.get("lm") or overrides.get("graph") or method in ("greedy", "graph"):
        settings |= {"method": "auto", "token_lm": None}
    if any(overrides.get(key) is not None for key in LATTICE_OPTIONS):
        settings["method"] = "auto"
    if overrides.get("token_lm") or method in ("greedy", "beam"):
        settings |= dict.fromkeys(LATTICE_OPTIONS)
    if overrides.get("token_lm"):
        settings |= {"method": "auto", **dict.fromkeys(_GRAPH_FILES)}
    given = settings | overrides
    graph = given.get("lm") or given.get("graph") or given.get("method") == "graph"
    if given.get("rescore_lm") or given.get("phrases") or (graph and given.get("nbest")):
        settings = with_lattices(settings)
    return configured(DecodeConfig, "decode", settings | overrides)
