"""The `decode.*` settings of graph decoding. `conf/decode/default.yaml` explains them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from lfmmi.errors import InputError
from lfmmi.lm.load import has_arpa_name
from lfmmi.models.description import Description
from lfmmi.recognizer.searches.base import SearchConfig
from lfmmi.support.settings import check_finite, check_integer, check_number

BEAMS = ("beam", "max_active", "min_active", "lattice_beam")
WIDENED_BEAMS = ("beam", "min_active", "lattice_beam")


@dataclass(frozen=True)
class GraphConfig(SearchConfig):
    name: ClassVar[str] = "graph"
    lm: str | None = None
    lm_order: int = 3
    graph: str | None = None
    transition_model: str | None = None
    words: str | None = None
    beam: float = 15.0
    max_active: int = 2000
    min_active: int = 200
    lm_weight: float = 1.0
    insertion_penalty: float = 0.0
    silence_penalty: float = 0.0
    lattice_beam: float = 8.0
    widen_beams: bool = False
    confidence_scale: float = 0.8
    rescore_lm: str | None = None
    rescore_weight: float = 0.6
    phrases: str | list[str] | None = None  # A file, or its lines, as a checkpoint holds them.
    phrase_weight: float = 5.0
    spelling_cost: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.beam > 0:
            raise InputError(f"decode.beam is {self.beam}. Give a number above 0.")
        check_integer("decode.max_active", self.max_active, 2, 2**31 - 1)
        check_integer("decode.min_active", self.min_active, 0)
        check_finite("decode.lm_weight", self.lm_weight, 0)
        check_finite("decode.insertion_penalty", self.insertion_penalty)
        check_number("decode.silence_penalty", self.silence_penalty, -1000, 1000)
        check_finite("decode.lattice_beam", self.lattice_beam, 0)
        if not 0 < self.confidence_scale <= 100:
            raise InputError(f"decode.confidence_scale is {self.confidence_scale}. Try 0.5 to 1.")
        check_number("decode.rescore_weight", self.rescore_weight, 0, 1)
        check_number("decode.phrase_weight", self.phrase_weight, -1000, 1000)
        if self.spelling_cost is not None:
            check_finite("decode.spelling_cost", self.spelling_cost, 0)
        if self.graph is not None and self.lm is not None:
            raise InputError("decode.graph has its own LM. Drop decode.lm, or decode.graph.")

    def widened(self) -> Self:
        """With the default beams, as `widen_beams` asks for when a path's rivals matter."""
        defaults = {key: getattr(GraphConfig, key) for key in WIDENED_BEAMS}
        return replace(self, widen_beams=False, **defaults)

    def active_keys(self, description: Description) -> list[str]:
        files = ["lm", "graph"]
        if self.lm and not has_arpa_name(self.lm):
            files.append("lm_order")
        if self.graph and self.transition_model:
            files += ["transition_model", "words"]
        keys = [key for key in files if getattr(self, key)]
        keys += [*BEAMS, "lm_weight", "insertion_penalty", "confidence_scale"]
        if _has_pauses(description) and not self.transition_model:
            keys.append("silence_penalty")
        if self.rescore_lm:
            keys += ["rescore_lm", "rescore_weight"]
        if self.phrases:
            keys += ["phrases", "phrase_weight"]
        keys += [key for key in ("spelling_cost", "nbest") if getattr(self, key) is not None]
        return keys


def _has_pauses(description: Description) -> bool:
    """Whether the model has a silence of its own, which does not also separate words."""
    lang = description.lang
    if lang is None or lang.topology != "chain":
        return False
    return lang.units.silence is not None and not lang.units.separator
